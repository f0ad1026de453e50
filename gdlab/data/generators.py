"""Synthetic problems. Each draws its target, its training rows, then `n_test` rows to test on."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gdlab.data.limits import MAX_CELLS, MAX_COLUMNS
from gdlab.errors import InputError

Sample = tuple[np.ndarray, ...]


def logistic(
    rng: np.random.Generator,
    n: int = 1000,
    d: int = 10,
    condition: float = 1.0,
    signal: float = 2.0,
    n_test: int = 0,
) -> Sample:
    """Gaussian rows with labels 0 and 1 drawn from P(1 | x) = sigmoid(w.x).

    The covariance has eigenvalues from 1 down to 1/condition, evenly spaced in log, along random
    directions, so that standardising does not undo it. The true score has deviation `signal`.
    """
    n, d, n_test = _sizes(n, d, n_test)
    _require("condition", condition, 1)
    _require("signal", signal, 0)
    target = signal * _direction(rng, d)
    mixing = None
    if condition > 1:
        _require("d", d, 1, 5000)
        rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
        mixing = np.geomspace(1, condition**-0.5, d)[:, None] * rotation

    def draw(rows: int) -> Sample:
        white = rng.standard_normal((rows, d))
        y = (white @ target > rng.logistic(size=rows)).astype(int)
        return white if mixing is None else white @ mixing, y

    return _train_and_test(draw, n, n_test)


def separable(
    rng: np.random.Generator, n: int = 100, d: int = 2, margin: float = 0.1, n_test: int = 0
) -> Sample:
    """Rows in the unit ball with labels 0 and 1, whose widest margin is exactly `margin`.

    The best separator passes through the origin: the first two rows face each other across it.
    """
    n, d, n_test = _sizes(n, d, n_test)
    _require("n", n, 2)
    _require("margin", margin, 0, 1)
    normal = _direction(rng, d)

    def draw(rows: int) -> Sample:
        ball = rng.standard_normal((rows, d + 2))
        ball = (ball / np.linalg.norm(ball, axis=1, keepdims=True))[:, :d]
        along = ball @ normal
        # Shrinking the ball by the margin leaves room to move each half that far from the plane.
        return (1 - margin) * ball + margin * np.outer(np.sign(along), normal), 1 * (along > 0)

    X, y, *test = _train_and_test(draw, n, n_test)
    X[:2], y[:2] = np.outer([margin, -margin], normal), [1, 0]
    return X, y, *test


def random_line(rng: np.random.Generator, n: int = 100, n_test: int = 0) -> Sample:
    """Points uniform on [-1, 1]^2, labelled -1 or 1 by the line through two more."""
    n, _, n_test = _sizes(n, 2, n_test)
    x0, y0, x1, y1 = rng.uniform(-1, 1, 4).tolist()
    normal, offset = np.array([y0 - y1, x1 - x0]), x1 * y0 - x0 * y1

    def draw(rows: int) -> Sample:
        X = rng.uniform(-1, 1, (rows, 2))
        return X, np.where(X @ normal > offset, 1, -1)

    return _train_and_test(draw, n, n_test)


GENERATORS: dict[str, Callable[..., Sample]] = {
    "logistic": logistic,
    "separable": separable,
    "random_line": random_line,
}


def _train_and_test(draw: Callable[[int], Sample], n: int, n_test: int) -> Sample:
    return draw(n) + (draw(n_test) if n_test else ())


def _direction(rng: np.random.Generator, d: int) -> np.ndarray:
    vector = rng.standard_normal(d)
    return vector / np.linalg.norm(vector)


def _require(name: str, value: Any, low: float, high: float = math.inf) -> None:
    is_number = isinstance(value, int | float | Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value < math.inf):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a number {allowed}, not {value!r}.", f"data.{name}")


def _sizes(n: Any, d: Any, n_test: Any) -> tuple[int, int, int]:
    _require("d", d, 1, MAX_COLUMNS)
    _require("n", n, 1, MAX_CELLS // d)
    _require("n_test", n_test, 0, MAX_CELLS // d - n)
    for name, value in (("n", n), ("d", d), ("n_test", n_test)):
        if value % 1:
            raise InputError(f"{name} must be a whole number, not {value!r}.", f"data.{name}")
    return int(n), int(d), int(n_test)
