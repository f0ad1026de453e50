"""The cross-entropy gradient by the textbook's formula, in NumPy alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Formulas(NamedTuple):
    """Functions of each row's scores and label."""

    losses: Callable[[np.ndarray, np.ndarray], np.ndarray]
    slopes: Callable[[np.ndarray, np.ndarray], np.ndarray]
    curvatures_times: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def sigmoid(z: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1, small) / (1 + small)


def residuals(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """σ(z) - y for each row, or p - y for scores of shape (rows, classes)."""
    if scores.ndim == 1:
        # For y = 1, σ(z) - 1 cancels to 0 in the tail; -σ(-z) is the same quantity.
        return np.where(labels > 0, -sigmoid(-scores), sigmoid(scores))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    own = np.arange(scores.shape[1]) == labels[:, None]
    others = np.where(own, 0, odds) / odds.sum(axis=1, keepdims=True)
    return others - own * others.sum(axis=1, keepdims=True)


def gradient(
    weights: np.ndarray, X: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Σ shareᵢ (σ(xᵢ·w) - yᵢ) xᵢ"""
    return X.T @ (residuals(X @ weights, labels).T * shares).T


def signed_residuals(scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """-y σ(-y z), the same as `residuals` for labels of ±1."""
    return -signs * sigmoid(-signs * scores)


def losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """-log of the probability of each row's label."""
    if scores.ndim == 1:
        return np.logaddexp(0, np.where(labels > 0, -scores, scores))
    own = np.arange(scores.shape[1]) == labels[:, None]
    others = np.where(own, -np.inf, scores - scores[own][:, None])
    return np.logaddexp(0, np.logaddexp.reduce(others, axis=1))


def curvatures_times(scores: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """σ(1 - σ) u for each row, or (diag(p) - ppᵀ) u. With u = Xv, Xᵀ of it is the Hessian's Hv."""
    if scores.ndim == 1:
        return sigmoid(scores) * sigmoid(-scores) * moves
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    p = odds / odds.sum(axis=1, keepdims=True)
    return p * (moves - (p * moves).sum(axis=-1, keepdims=True))
