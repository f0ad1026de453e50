"""The cross-entropy gradient by the textbook's formula, in NumPy alone."""

import numpy as np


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
