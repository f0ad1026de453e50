"""Rows drawn by their smoothness, and the constants that follow."""

import jax
import numpy as np
import pytest
from scipy import sparse

import gdlab
from gdlab.engine.sampling import Sampler
from tests import plain
from tests.plain import close


def uneven(n=60, d=4, density=1.0):
    X, y = plain.sample(n, d, density=density)
    return X * np.where(np.arange(n) % 10, 1, 6)[:, None], y


def chances_of(A):
    squares = np.sum(A**2, axis=1)
    return 0.5 / len(A) + 0.5 * squares / squares.sum()


def saga_or_sgd(A, y, rate, batches, remembers):
    w, table, factors = np.zeros(A.shape[1]), np.zeros(A.shape), 1 / (len(y) * chances_of(A))
    for rows in batches:
        new = np.array([plain.summed_gradient(w, A[[i]], y[[i]]) for i in rows])
        change = (factors[rows, None] * (new - table[rows])).mean(axis=0)
        w = w - rate * (change + table.mean(axis=0) + 0.1 * plain.penalised(w))
        table[rows] = remembers * new
    return w


X, Y = uneven()
A = plain.with_ones(X)
SGD = {"use": "sgd", "sampling": "importance", "learning_rate": 0.02}


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("name", ["saga", "sgd"])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.slow_after_first
def test_a_study_and_train_take_numpys_steps(kind, name, size, float64):
    X, y = uneven() if kind == "dense" else uneven(400, 300, 0.02)
    rows, A = X if kind == "dense" else sparse.csr_array(X), plain.with_ones(X)
    batches = Sampler(len(y), size, "importance", 1, chances_of(A)).batches(0, 90)
    expected = saga_or_sgd(A, y, 0.02, batches, name == "saga")
    method = SGD | {"use": name, "batch_size": size, "sampling": ["replacement", "importance"]}
    results = plain.train((rows, y), method, steps=90, seeds=2, model={"l2": 0.1})
    close(plain.weights_of(results, 3), expected)
    built, problem = getattr(gdlab.methods, name)(0.02), gdlab.make_problem(rows, y, l2=0.1)
    options = {"steps": 90, "batch_size": size, "sampling": "importance"}
    trained = jax.jit(lambda problem, seed: gdlab.train(problem, built, seed=seed, **options))
    close(trained(problem, 1).weights, expected)


def standing(kind):
    def step(total, turn):
        if kind == "rows":
            return gdlab.Step(turn.weights, total + turn.row_gradients.mean(axis=0))
        return gdlab.Step(turn.weights, total + turn.gradient)

    return gdlab.Method(lambda weights, _: 0 * weights, step, output=lambda _, total, __: total)


@pytest.mark.parametrize("kind", ["batch", "rows"])
@pytest.mark.slow_after_first
def test_the_mean_gradient_is_the_whole_one(kind, float64):
    problem, options = gdlab.make_problem(X, Y), {"batch_size": 1000, "sampling": "importance"}
    mean = gdlab.train(problem, standing(kind), steps=200, **options).weights / 200
    np.testing.assert_allclose(mean, plain.gradient(np.zeros(5), A, Y), atol=6e-3)


@pytest.mark.slow
def test_the_step_size_has_its_derivative(float64):
    def last(rate):
        problem, method = gdlab.make_problem(X, Y), gdlab.methods.sgd(rate)
        return gdlab.train(problem, method, steps=30, sampling="importance").weights[1]

    close(jax.grad(last)(0.02), (last(0.020001) - last(0.019999)) / 2e-6, 1e-6)


def test_formulas_follow_the_chances():
    rates = ["Lmean", "Lb", "d", "b"]
    method = SGD | {"batch_size": 3, "learning_rate": rates}
    runs = plain.train((X, Y), method, steps=0, model={"l2": 0.1}).runs
    rows = np.sum(A**2, axis=1) / 4
    whole, worst = np.linalg.eigvalsh(A.T @ A / 240)[-1], np.max(rows / (60 * chances_of(A)))
    close(runs["learning_rate"], [rows.mean() + 0.1, 2 * whole / 3 + worst / 3 + 0.1, 5, 3])


def test_a_lone_letter_stays_the_name_of_an_option():
    def optional(variant):
        return gdlab.methods.gd({"b": 0.5}[variant])

    results = plain.train((X, Y), {"use": optional, "variant": "b"}, steps=1)
    close(plain.weights_of(results), plain.descend(A, Y, 0.5, 1)[1])


def test_chances_that_leave_a_row_out_are_refused():
    def draw(rng, n, shape, chances):
        return rng.choice(n, shape, p=chances)

    own = gdlab.Sampling(draw, full_batches=True, chances=lambda s: (s == s.max()) * 1.0)
    with pytest.raises(gdlab.InputError, match="methods.0.sampling: each row needs a chance"):
        plain.train((X, Y), SGD | {"sampling": own})


def test_the_published_smoothness_of_w8a(public_data):
    method = {"use": "sgd", "learning_rate": ["Lmax", "Lmean"]}
    config = {"data": {"path": public_data("w8a")}, "model": {"intercept": False}, "steps": 0}
    runs = gdlab.run(config | {"methods": [method], "gap": False}).runs
    close(runs["learning_rate"], [28.5, 2.91255], 2e-6)
