"""The methods of `scipy.optimize.minimize`, on the cross-entropy written in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.model.design import Design

DISTRIBUTION = "scipy"
KEEP_A_SQUARE_MATRIX = ("BFGS",)
TAKE_HESSIAN_PRODUCTS = ("Newton-CG", "trust-ncg", "trust-krylov")
# So small that the budget ends a run. At 0, the trust regions divide by a gradient of 0.
TOLERANCE = 1e-14


def check(name: str, design: Design, l2: float, l1: float) -> None:
    """Every method takes all that `solve` asks for."""


def solve(
    name: str,
    X: Any,
    y: np.ndarray,
    budget: int,
    l2: float,
    intercept: bool,
    reduction: str,
    classes: int,
    row_weights: np.ndarray | None,
    start: np.ndarray,
) -> tuple[np.ndarray, float]:
    from scipy.optimize import minimize

    shares = Design(X, y, row_weights, reduction=reduction).shares
    targets = y[:, None] == (np.arange(classes) if classes > 2 else 1)
    objective = _Objective(X, targets, shares[:, None], l2, intercept)
    found = minimize(
        objective.value_and_gradient,
        start.ravel(),
        method=name,
        jac=True,
        hessp=objective.hessian_vector if name in TAKE_HESSIAN_PRODUCTS else None,
        tol=TOLERANCE,
        options={"maxiter": budget} | ({"maxfun": np.inf, "ftol": 0} if name == "L-BFGS-B" else {}),
    )
    return found.x.reshape(start.shape), objective.passes


@dataclass
class _Objective:
    """Written for speed, unlike `closed_form`, since its time counts as SciPy's."""

    X: Any
    targets: np.ndarray  # (rows, classes with weights)
    shares: np.ndarray  # (rows, 1)
    l2: float
    intercept: bool
    passes: int = 0
    latest: Any = None  # the weights of the last gradient, and their probabilities

    def value_and_gradient(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        from scipy.special import expit, log_expit, log_softmax

        scores, penalised = self._scores(flat), self._penalised(flat)
        if scores.shape[1] == 1:
            logs, chances = log_expit(np.where(self.targets, scores, -scores)), expit(scores)
        else:
            logs = log_softmax(scores, axis=1)
            logs, chances = logs[self.targets], np.exp(logs)
        self.latest = flat.copy(), chances
        value = self.l2 / 2 * np.vdot(penalised, penalised) - np.vdot(self.shares, logs)
        return value, self._pulled_back(chances - self.targets, penalised)

    def hessian_vector(self, flat: np.ndarray, vector: np.ndarray) -> np.ndarray:
        if self.latest is None or not np.array_equal(flat, self.latest[0]):
            self.value_and_gradient(flat)
        chances, moves = self.latest[1], self._scores(vector)
        changes = chances * (moves - (chances * moves).sum(axis=1, keepdims=True))
        return self._pulled_back(changes, self._penalised(vector))

    def _penalised(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(-1, self.targets.shape[1])[self.intercept :]

    def _scores(self, flat: np.ndarray) -> np.ndarray:
        self.passes += 1
        scores = self.X @ self._penalised(flat).astype(self.X.dtype)
        return scores + (flat[: scores.shape[1]] if self.intercept else 0)

    def _pulled_back(self, slopes: np.ndarray, penalised: np.ndarray) -> np.ndarray:
        slopes = slopes * self.shares
        pulled = self.X.T @ slopes.astype(self.X.dtype, copy=False) + self.l2 * penalised
        return np.append(slopes.sum(axis=0) if self.intercept else [], pulled)
