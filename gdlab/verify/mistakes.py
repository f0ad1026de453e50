"""Well-known wrong formulas for a logistic gradient, for a diagnosis to try."""

from collections.abc import Callable

import numpy as np

from gdlab.model.closed_form import curvatures_times, residuals, sigmoid, signed_residuals
from gdlab.verify.findings import Finding

# Slopes from scores z and labels y. Each is wrong for at least one way of writing y.
_MIXED: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "(σ(z) − y)·x": lambda z, y: sigmoid(z) - y,
    "−y·σ(−y·z)·x": signed_residuals,
    "(σ(y·z) − y)·x": lambda z, y: sigmoid(y * z) - y,
    "(σ(y·z) − 1)·x": lambda z, y: -sigmoid(-y * z),
    "−y·σ(−z)·x": lambda z, y: -y * sigmoid(-z),
    "y·(σ(z) − y)·x": lambda z, y: y * (sigmoid(z) - y),
}


def known_mistakes(
    X: np.ndarray, labels: np.ndarray, shares: np.ndarray, classes: int, intercept: bool
) -> dict[Finding, Callable[[np.ndarray], np.ndarray]]:
    """The data's gradient as a function of the weights, given each mistake."""

    def summed(slopes: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        return lambda weights: X.T @ (slopes(X @ weights).T * shares).T

    def without_intercept(weights: np.ndarray, keep_its_own: bool) -> np.ndarray:
        gradient = X.T @ (residuals(X[:, 1:] @ weights[1:], labels).T * shares).T
        gradient[0] *= keep_its_own
        return gradient

    mistakes: dict[Finding, Callable[[np.ndarray], np.ndarray]] = {}
    if intercept:
        missing = "The intercept is missing from the scores"
        mistakes[Finding("missing intercept", f"{missing}.")] = lambda w: without_intercept(w, True)
        both = Finding("missing intercept", f"{missing}, and gets no gradient.")
        mistakes[both] = lambda w: without_intercept(w, False)
    if classes > 2:
        return mistakes
    extra = Finding(
        "sigmoid factor",
        "It has an extra factor of σ(1 − σ), as the squared error's gradient does. In "
        "cross-entropy's, the logarithm's derivative cancels that factor.",
    )
    mistakes[extra] = summed(lambda z: curvatures_times(z, residuals(z, labels)))
    right = {("(σ(z) − y)·x", "0/1"), ("−y·σ(−y·z)·x", "±1")}
    for formula, slopes in _MIXED.items():
        for written, y in (("±1", 2.0 * labels - 1), ("0/1", 1.0 * labels)):
            if (formula, written) not in right:
                text = (
                    f"Label conventions are mixed: it computes {formula} with labels {written}. "
                    "Labels 0/1 need (σ(z) − y)·x, and labels ±1 need −y·σ(−y·z)·x."
                )
                finding = Finding("labels", text, cost=1.4)
                mistakes[finding] = summed(lambda z, f=slopes, y=y: f(z, y))  # type: ignore[misc]
    return mistakes
