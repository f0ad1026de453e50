"""Logistic regression as a short NumPy script would do it, to test the engine against."""

import numpy as np
from scipy.special import expit, logsumexp, softmax

import gdlab


def sample(n=60, d=4, seed=0, density=1.0, classes=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * (rng.random((n, d)) < density)
    scores = X @ rng.normal(size=(d, classes)) + rng.gumbel(size=(n, classes))
    return X, scores.argmax(axis=1)


def with_ones(X):
    return np.c_[np.ones(len(X)), X]


def penalised(w):
    return np.concatenate([0 * w[:1], w[1:]])


def shrink(w, amount):
    """The proximal map of l1, which leaves the intercept alone."""
    return w - penalised(np.clip(w, -amount, amount))


def losses(w, A, y):
    z = A @ w
    if w.ndim == 2:
        return logsumexp(z, axis=1) - z[np.arange(len(y)), y]
    return np.logaddexp(0, np.where(y == 1, -z, z))


def objective(w, A, y, l2=0.0):
    return losses(w, A, y).mean() + l2 / 2 * np.sum(penalised(w) ** 2)


def summed_gradient(w, A, y):
    if w.ndim == 2:
        return A.T @ (softmax(A @ w, axis=1) - np.eye(w.shape[1])[y])
    return A.T @ (expit(A @ w) - y)


def gradient(w, A, y, l2=0.0):
    return summed_gradient(w, A, y) / len(y) + l2 * penalised(w)


def descend(A, y, rate, steps, l2=0.0, batches=None, divisor=None):
    """Every iterate of GD from zero, or of SGD over these batches of row numbers."""
    path = [np.zeros((A.shape[1], y.max() + 1) if y.max() > 1 else A.shape[1])]
    for t in range(steps):
        rows = slice(None) if batches is None else batches[t][batches[t] < len(y)]
        w = path[-1]
        g = summed_gradient(w, A[rows], y[rows]) / (divisor or len(y)) + l2 * penalised(w)
        path.append(w - (rate(t) if callable(rate) else rate) * g)
    return path


def train(data, method, **config):
    """gdlab's results for one method entry, without solving for the optimum."""
    return gdlab.run({"methods": [method], "gap": False} | config, data=data)


def weights_of(results, run=0):
    rows = results.weights[results.weights["run_id"] == results.runs["run_id"][run]]
    return rows["weight"].to_numpy().reshape(rows["class"].nunique(), -1).T.squeeze()


def curve_of(results, run=0):
    return results.curves[results.curves["run_id"] == results.runs["run_id"][run]]


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 100)
