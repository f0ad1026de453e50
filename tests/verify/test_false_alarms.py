"""Right code passes on badly scaled problems, and in float64 an error of a millionth does not.

GDLAB_SEEDS=1000 gives the two slower tests all the problems too.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import gdlab
from gdlab.engine.devices import numerics
from gdlab.engine.groups import Form
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout, lay_out
from gdlab.model.losses import LOSSES
from gdlab.verify.data_problem import DataProblem
from gdlab.verify.exercise import Exercise

FEWER = range(int(os.environ.get("GDLAB_SEEDS", 30)))
pytestmark = pytest.mark.parametrize("dtype", ["float64", "float32"])


def badly_scaled(seed, dtype, rows=40, columns=5):
    """X with ones and then columns of scales from 1e-6 to 1e6, labels 0/1, weights, and l2."""
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.uniform(-6, 6, columns if seed % 2 else 1)
    features = rng.normal(size=(rows, columns)) + rng.choice([0, 0, 3])
    if seed % 5 == 0:
        features = 1.0 * (features > 0.5)
    X = np.c_[np.ones(rows), features * scales].astype(dtype)
    w = rng.normal(size=columns + 1) / np.r_[1, scales * np.ones(columns)]
    noise = rng.choice([0, 1, 10]) * rng.logistic(size=rows)
    y = X @ w + noise > 0
    w *= rng.choice([0, 0.01, 1, 1, 30])
    return X, y.astype(dtype), w.astype(dtype), float(rng.choice([0, 1e-4, 1]))


@jax.jit
def objective(w, X, y, l2):
    return jnp.mean(jnp.logaddexp(0, (1 - 2 * y) * (X @ w))) + l2 / 2 * jnp.sum(w[1:] ** 2)


def gradient(w, X, y, l2):
    return X.T @ (expit(X @ w) - y) / len(y) + l2 * np.r_[0 * w[:1], w[1:]]


def design_of(X, y):
    return Design(X[:, 1:].astype(np.float64), y.astype(int))


@pytest.mark.slow
def test_a_hand_written_logistic_gradient(dtype):
    for seed in range(1000):
        X, y, _, l2 = badly_scaled(seed, dtype, rows=2 + seed % 199, columns=1 + seed % 7)
        exercise = Exercise(design_of(X, y), "abcdefg", l2, dtype)
        found = np.array([gradient(w, X, y, l2) for w in exercise.inputs()["points"]])
        assert exercise.judge({0: found}, strict=True).ok, seed
        if dtype == "float64":
            assert not exercise.judge({0: found * (1 + 1e-6)}, strict=True).ok, seed


@pytest.mark.slow_after_first
def test_check_gradient(dtype):
    def check(X, y, w, l2, factor):
        def f(w):
            return objective(w, X, y, l2)

        return gdlab.check_gradient(f, lambda w: factor * gradient(w, X, y, l2), w)

    for seed in FEWER:
        problem = badly_scaled(seed, dtype)
        assert check(*problem, 1).ok, seed
        X, y, w, _ = problem
        # Where every row is fitted this well, the textbook's σ - y is itself off by as much.
        if dtype == "float64" and np.abs(expit(X @ w) - y).max() > 1e-4:
            assert not check(*problem, 1 + 1e-6).ok, seed


@pytest.mark.slow_after_first
def test_the_three_routes(dtype):
    with numerics():
        for seed in FEWER:
            X, y, _, l2 = badly_scaled(seed, dtype)
            design = design_of(X, y)
            layout = choose_layout(design, dtype)
            form = Form(
                (design.width,), dtype, layout, loss=LOSSES["cross_entropy"], intercept=True
            )
            subject = DataProblem(design, form, "abcde", analytic=True)
            problem = form.problem(lay_out(design, layout), np.int32(design.n))
            checks = subject.checks(problem, subject.points([]), float(np.array(l2, dtype)))
            assert [check.name for check in checks if not check.ok] == [], seed
