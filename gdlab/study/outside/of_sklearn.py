"""The solvers of scikit-learn's `LogisticRegression`."""

from typing import Any

import numpy as np

from gdlab.errors import InputError
from gdlab.model.design import Design

DISTRIBUTION = "scikit-learn"
KEEP_A_SQUARE_MATRIX = ("newton-cholesky",)
# So small that the budget ends a run. liblinear refuses 0.
TOLERANCE = 1e-12


def check(name: str, design: Design, l2: float, l1: float) -> None:
    """Refuses a problem in whose place this solver would minimise another."""
    if l1 and name not in ("liblinear", "saga"):
        raise InputError(f"sklearn.{name} cannot take model.l1. Use sklearn.saga.")
    if design.has_empty_class:
        raise InputError(f"sklearn.{name} needs every class among the training rows.")
    if design.width == design.intercept:
        raise InputError(f"sklearn.{name} needs at least one feature.")
    if name != "liblinear":
        return
    if design.intercept:
        raise InputError("sklearn.liblinear penalises the intercept. Set model.intercept to false.")
    if design.classes > 2:
        raise InputError("sklearn.liblinear has no softmax, so it takes only two classes.")
    if bool(l2) == bool(l1):
        raise InputError("sklearn.liblinear needs model.l2 or model.l1, and not both.")


def solve(
    name: str,
    X: Any,
    y: np.ndarray,
    budget: int,
    l2: float,
    l1: float,
    intercept: bool,
    reduction: str,
    classes: int,
    row_weights: np.ndarray | None,
    seed: int,
) -> tuple[np.ndarray, float]:
    """scikit-learn minimises C Σ sᵢ lossᵢ + (1 - ratio)/2 ‖w‖² + ratio ‖w‖₁."""
    from sklearn.linear_model import LogisticRegression

    # The step size of sag and saga is safe only for row weights of at most 1.
    heaviest = 1.0 if row_weights is None else row_weights.max()
    total = len(y) if row_weights is None else row_weights.sum()
    share = heaviest / total if reduction == "mean" else heaviest
    model = LogisticRegression(
        l1_ratio=l1 and l1 / (l1 + l2),
        fit_intercept=intercept,
        solver=name,
        max_iter=budget,
        tol=TOLERANCE,
        random_state=seed,
    )
    if hasattr(model, "alpha"):  # newer versions have this in place of 1/C
        model.alpha = (l1 + l2) / share
    else:
        model.C = share / (l1 + l2) if l1 + l2 else np.inf
    if getattr(model, "penalty", None) == "l2":  # older versions read the kind from here
        model.penalty = "elasticnet" if l1 and l2 else "l1" if l1 else "l2" if l2 else None
    model.fit(X, y, None if row_weights is None else row_weights / heaviest)
    weights = np.vstack([model.intercept_, model.coef_.T]) if intercept else model.coef_.T
    passes = model.n_iter_.max() if name in ("sag", "saga") else np.nan
    return weights if classes > 2 else weights[:, 0], passes
