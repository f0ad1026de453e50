"""Stored weights as arrays: a run's path, and the scores that its weights give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gdlab.model import layers
from gdlab.results.conventions import NETWORK_KEY
from gdlab.results.store import Stored

# A figure shows this many; to choose them from more, it needs each feature's spread.
MAX_WEIGHTS = 15


def path_of(stored: Stored, run_id: str) -> tuple[np.ndarray, np.ndarray]:
    """A run's recorded steps, and a row of weights for each."""
    rows = stored.rows("iterates", [run_id]).sort_values("step", kind="stable")
    steps = rows["step"].unique()
    width = len(rows) // max(len(steps), 1)
    return steps, rows["weight"].to_numpy(float).reshape(len(steps), width)


def class_scores(X: Any, table: pd.DataFrame, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """A score for each row of X and class, from weights in the order of one run's rows of `table`.

    Of two classes the first scores 0, so that a tie goes to it.
    """
    if n_classes <= 2:
        by_class = np.column_stack([np.zeros_like(weights), weights])
    else:
        order = np.argsort(pd.factorize(table["class"])[0], kind="stable")
        by_class = weights[order].reshape(n_classes, -1).T
    intercept, slopes = np.split(by_class, [len(by_class) - X.shape[1]])
    return X @ slopes + intercept.sum(axis=0)


def can_score(written: Mapping[str, Any]) -> bool:
    """Whether stored numbers say all about a setting's model. A user's network is code."""
    return written.get(NETWORK_KEY, "mlp") == "mlp"


def run_scores(X: Any, written: Mapping[str, Any], table: pd.DataFrame, n_classes: int) -> Any:
    """`class_scores` at a run's last weights, for any setting that `can_score`."""
    weights = table["weight"].to_numpy()
    if NETWORK_KEY not in written:
        return class_scores(X, table, weights, n_classes)
    hidden = layers.widths_of(written[f"{NETWORK_KEY}.hidden"])
    own = layers.unflattened(weights, (X.shape[1], *hidden, n_classes if n_classes > 2 else 1))
    scores = layers.forward(np, written[f"{NETWORK_KEY}.activation"], own, X)
    return scores if n_classes > 2 else np.column_stack([np.zeros_like(scores), scores])


def influence(table: pd.DataFrame, spreads: np.ndarray) -> np.ndarray:
    """|weight| times its feature's spread, for one run's weights. An intercept has none."""
    place = table.groupby("class", observed=True, dropna=False).cumcount().to_numpy()
    padded = np.concatenate([np.zeros(place.max() + 1 - len(spreads)), spreads])
    return table["weight"].abs().to_numpy() * padded[place]


def monomials(xy: np.ndarray, degree: int) -> np.ndarray:
    """The columns x, y, x², xy, y², ... up to that degree."""
    x, y = xy.T
    terms = [x ** (total - k) * y**k for total in range(1, degree + 1) for k in range(total + 1)]
    return np.column_stack(terms)
