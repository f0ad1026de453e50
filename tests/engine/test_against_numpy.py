"""Whole studies, through `gdlab.run`, against a plain NumPy loop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import gdlab
from gdlab.engine.sampling import Sampler
from tests import plain
from tests.plain import close, curve_of, descend, sample, train, weights_of, with_ones


def check_curve(curve, path, A, y, l2):
    close(curve["objective"], [plain.objective(path[t], A, y, l2) for t in curve["step"]])
    close(curve["loss"], [plain.objective(path[t], A, y) for t in curve["step"]])
    norms = [np.linalg.norm(plain.gradient(path[t], A, y, l2)) for t in curve["step"]]
    close(curve["grad_norm"], norms)


@pytest.mark.parametrize(
    ("n", "d", "density", "classes"),
    [
        (60, 4, 1, 2),
        (2**14 + 1, 2, 1, 2),
        (2**15 + 1, 20, 1, 2),
        (2**14 + 1, 40, 0.05, 2),
        (900, 600, 0.02, 3),
        (2**14 + 1, 40, 1, 3),
    ],
)
@pytest.mark.slow_after_first
def test_gd_sweep(n, d, density, classes):
    X, y = sample(n, d, density=density, classes=classes)
    method = {"use": "gd", "learning_rate": [0.1, 0.5, 1]}
    results = train((X, y), method, model={"l2": [0, 0.1]}, steps=12, record=3)
    assert len(results.runs) == 6
    for i, run in results.runs.iterrows():
        path = descend(with_ones(X), y, run["learning_rate"], 12, run["l2"])
        close(weights_of(results, i), path[-1])
        assert curve_of(results, i)["step"].tolist() == [0, 4, 8, 12]
        check_curve(curve_of(results, i), path, with_ones(X), y, run["l2"])
        scores = with_ones(X) @ path[-1]
        close(run["accuracy"], np.mean((scores > 0 if classes == 2 else scores.argmax(1)) == y))


@pytest.mark.parametrize(
    ("n", "d", "density", "classes", "batch_size", "standardize"),
    [
        (23, 3, 1, 2, 1, False),
        (23, 3, 1, 3, 5, True),
        (2**14 + 1, 3, 1, 2, 1000, False),
        (300, 500, 0.02, 2, 1, False),
        (300, 500, 0.02, 3, 7, False),
        (300, 500, 0.05, 2, 7, True),
    ],
)
@pytest.mark.slow_after_first
def test_sgd_sweep(n, d, density, classes, batch_size, standardize):
    X, y = sample(n, d, density=density, classes=classes)
    samplings = ["reshuffle", "shuffle_once", "replacement", "cyclic"]
    method = {"use": "sgd", "learning_rate": [0.01, 0.05], "batch_size": batch_size}
    results = gdlab.run(
        {
            "methods": [method | {"sampling": samplings}],
            "data": {"standardize": standardize},
            "model": {"l2": 0.1},
            "epochs": 2,
            "seeds": 2,
            "record": 2,
            "gap": False,
        },
        data=(sparse.csr_array(X) if density < 1 else X, y),
    )
    center, scale = (X.mean(0), X.std(0)) if standardize else (np.zeros(d), np.ones(d))
    A, epoch = with_ones((X - center) / scale), -(-n // batch_size)
    for i, run in results.runs.iterrows():
        batches = Sampler(n, batch_size, run["sampling"], run["seed"]).batches(0, 2 * epoch)
        replaced = run["sampling"] == "replacement"
        divisor = batch_size if replaced else n / epoch
        path = descend(A, y, run["learning_rate"], 2 * epoch, 0.1, batches, divisor)
        close(with_ones(X) @ weights_of(results, i), A @ path[-1], 1e-9)
        check_curve(curve_of(results, i), path, A, y, 0.1)
        close(run["passes"], 2 * epoch * batch_size / n if replaced else 2)


@pytest.mark.parametrize("rate", ["1/(mu*(t + 1))", 0.9])
@pytest.mark.slow_after_first
def test_lazy_scaling_survives_a_scale_that_vanishes(rate):
    X, y = sample(300, 500, density=0.02)
    method = {"use": "sgd", "learning_rate": [rate, 0.01], "sampling": "cyclic"}
    results = train((sparse.csr_array(X), y), method, model={"l2": 1}, epochs=2)
    plain_rate = rate if rate == 0.9 else lambda t: 1 / (t + 1)
    batches = np.arange(600)[:, None] % 300
    close(weights_of(results), descend(with_ones(X), y, plain_rate, 600, 1, batches, 1)[-1])


@settings(max_examples=10)
@given(st.integers(25, 31), st.integers(0, 99), st.floats(0.01, 1), st.integers(0, 9))
def test_any_small_problem(n, seed, rate, steps):
    X, y = sample(n, 3, seed)
    results = train((X, y), {"use": "gd", "learning_rate": rate}, steps=steps)
    close(weights_of(results), descend(with_ones(X), y, rate, steps)[-1])


def test_normalized_gd_keeps_its_length_where_the_gradient_is_tiny():
    method = {"use": "normalized_gd", "learning_rate": 60}
    results = train(([[1.0]], [1]), method, model={"intercept": False}, steps=10)
    close(weights_of(results), 600)


def test_adam_with_a_schedule_in_full_precision():
    X, y = sample()
    schedule = {"use": "optax.cosine_decay_schedule", "init_value": [0.1, 0.3]}
    method = {"use": "optax.adam", "learning_rate": schedule | {"decay_steps": "steps"}, "b1": 0.8}
    results = train((X, y), method, steps=20)
    for i, first in enumerate([0.1, 0.3]):
        w, mean, square = np.zeros((3, 5))
        for t in range(20):
            g = plain.gradient(w, with_ones(X), y)
            mean, square = 0.8 * mean + 0.2 * g, 0.999 * square + 0.001 * g * g
            direction = mean / (1 - 0.8 ** (t + 1))
            direction /= np.sqrt(square / (1 - 0.999 ** (t + 1))) + 1e-8
            w = w - first * (1 + np.cos(np.pi * t / 20)) / 2 * direction
        close(weights_of(results, i), w)


def test_formulas_use_the_constants_of_the_objective_as_trained():
    X, y = sample()
    A = with_ones(X)
    smoothness = np.linalg.norm(A, 2) ** 2 / (4 * 60)
    method = {"use": "gd", "learning_rate": ["1/L", "0.1/sqrt(1 + t)", "1/Lmax"]}
    results = train((X, y), method, model={"l2": "L/n"}, steps=9)
    l2 = smoothness / 60
    rates = (
        1 / (smoothness + l2),
        lambda t: 0.1 / (1 + t) ** 0.5,
        1 / ((A * A).sum(1).max() / 4 + l2),
    )
    for i, rate in enumerate(rates):
        close(weights_of(results, i), descend(A, y, rate, 9, l2)[-1])


def test_row_weights_are_repeats_under_both_reductions():
    X, y = sample()
    repeats = np.arange(60) % 3
    config = {
        "methods": [{"use": "gd", "learning_rate": "1/L"}],
        "data": {"standardize": True},
        "model": {"reduction": ["mean", "sum"], "l2": 0.1},
        "gap": False,
    }
    weighted = gdlab.run(config, data=(X, y), row_weights=repeats)
    repeated = gdlab.run(config, data=(X.repeat(repeats, axis=0), y.repeat(repeats)))
    close(weighted.weights["weight"], repeated.weights["weight"])
    close(weighted.curves[["objective", "accuracy"]], repeated.curves[["objective", "accuracy"]])


def test_generated_data_differs_by_seed_and_is_scored_on_its_own_test_rows():
    def generator(rng, n):
        X = rng.normal(size=(2 * n, 2))
        y = (X[:, 0] + rng.normal(size=2 * n) > 0).astype(int)
        return X[:n], y[:n], X[n:], y[n:]

    method = {"use": "sgd", "learning_rate": [0.1, 0.2]}
    config = {"data": {"use": generator, "n": 20}, "seeds": 5, "epochs": 3, "gap": False}
    results = gdlab.run(config | {"methods": [method]})
    for i, run in results.runs.iterrows():
        X, y, X_test, y_test = generator(np.random.default_rng(run["seed"]), 20)
        batches = Sampler(20, 1, "reshuffle", run["seed"]).batches(0, 60)
        w = descend(with_ones(X), y, run["learning_rate"], 60, 0, batches, 1)[-1]
        close(weights_of(results, i), w)
        close(run["test_loss"], plain.objective(w, with_ones(X_test), y_test))
        close(run["test_accuracy"], np.mean((with_ones(X_test) @ w > 0) == y_test))


@pytest.mark.parametrize("density", [1, 0.02])
@pytest.mark.slow_after_first
def test_float32_sees_the_same_batches(density):
    X, y = sample(400, 400, density=density)
    method = {"use": "sgd", "batch_size": 8, "learning_rate": 0.01}
    results = train((X, y), method, dtype=["float64", "float32"], model={"l2": 0.1}, epochs=2)
    double, single = weights_of(results, 0), weights_of(results, 1)
    assert 1e-10 < np.abs(double - single).max() < 1e-5
