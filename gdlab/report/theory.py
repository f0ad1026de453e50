"""The convergence bound that theory gives for plain gradient descent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gdlab.results import labels
from gdlab.results.conventions import penalty_keys

# Any other key, such as momentum or a line search, changes the method that the theorems are about.
HARMLESS = (
    "use",
    "learning_rate",
    "steps",
    "epochs",
    "passes",
    "tolerance",
    "record",
    "init",
    "dtype",
)


def gd_bound(
    written: Mapping[str, Any], runs: pd.DataFrame, start_gap: float, steps: np.ndarray
) -> np.ndarray | None:
    """An upper bound on the gap of these runs of gd after each of `steps`, or None if none applies.

    With R the distance from the start to the minimiser, a constant rate below 2/L has
    1/gap >= 1/gap0 + t rate (2 - rate L) / (2 R^2). Up to 1/L, also gap <= R^2 / (2 rate t).
    With no intercept, l2 makes the objective strongly convex, and every step multiplies the gap
    by at most 1 - l2 rate (2 - rate L).
    """
    needed = ["learning_rate", "L", "optimum_distance", "mu"]
    plain = all(
        key.split(".")[0] in HARMLESS or labels.is_problem_key(key) or key == "sampling"
        for key, value in written.items()
        if value
    )
    if not plain:
        return None
    if written.get("l1") or penalty_keys(written) or written.get("objective"):
        return None
    if written.get("loss", "cross_entropy") != "cross_entropy":
        return None
    rate, smoothness, distance, mu = runs[needed].drop_duplicates().to_numpy(float).T[:, :, None]
    progress = rate * (2 - rate * smoothness)
    if not (start_gap > 0 and np.all((progress > 0) & (distance > 0) & np.isfinite(distance))):
        return None
    bound = 1 / (1 / start_gap + steps * progress / (2 * distance**2))
    short = (rate * smoothness <= 1 + 1e-12) & (steps > 0)
    bound = np.where(short, np.fmin(bound, distance**2 / (2 * rate * steps.clip(1))), bound)
    if not written.get("intercept", True):
        bound = np.fmin(bound, start_gap * (1 - mu * progress).clip(0) ** steps)
    return bound.max(axis=0)
