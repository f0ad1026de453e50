"""The built-in measures beyond those that every run has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import gdlab
from gdlab.model.lanczos import largest_eigenvalue
from tests import plain
from tests.plain import close

X, Y = plain.sample()
A = plain.with_ones(X)
GD = {"use": "gd", "learning_rate": 0.5}


def variance(w, A, y, shares):
    rows = [len(y) * s * plain.summed_gradient(w, A[[i]], y[[i]]) for i, s in enumerate(shares)]
    return np.var(rows, axis=0).sum()


def hessian(w, A, y, l2):
    units = 1e-5 * np.eye(w.size).reshape(-1, *w.shape)
    ahead, behind = ([plain.gradient(w + s * u, A, y, l2) for u in units] for s in (1, -1))
    return (np.array(ahead) - behind).reshape(w.size, -1) / 2e-5


@pytest.mark.parametrize(("density", "classes"), [(1, 2), (0.02, 2), (1, 3), (0.02, 3)])
@pytest.mark.slow_after_first
def test_sharpness_and_variance_are_numpys(density, classes):
    X, y = plain.sample(*((60, 4) if density == 1 else (400, 300)), 0, density, classes)
    rows, A = X if density == 1 else sparse.csr_array(X), plain.with_ones(X)
    config = {"steps": 4, "model": {"l2": 0.1}, "measures": ["sharpness", "gradient_variance"]}
    run = plain.train((rows, y), GD, **config).runs.iloc[0]
    w = plain.descend(A, y, 0.5, 4, l2=0.1)[-1]
    close(run["sharpness"], np.linalg.eigvalsh(hessian(w, A, y, 0.1))[-1], 1e-7)
    close(run["gradient_variance"], variance(w, A, y, np.full(len(y), 1 / len(y))))


@pytest.mark.slow
def test_the_variance_of_weighted_and_centred_sparse_rows():
    X, y = plain.sample(400, 300, density=0.02)
    weights = np.arange(400) % 3 + 1.0
    config = {"steps": 0, "measures": ["gradient_variance"], "data": {"standardize": True}}
    found = gdlab.run(config | {"methods": [GD]}, (sparse.csr_array(X), y), row_weights=weights)
    centred = X - np.average(X, 0, weights)
    scale = np.sqrt(np.average(centred**2, 0, weights))
    A = plain.with_ones(centred / np.where(scale > 0, scale, 1))
    close(found.runs["gradient_variance"], variance(np.zeros(301), A, y, weights / weights.sum()))


@pytest.mark.slow
def test_they_go_through_train_under_jit(float64):
    X, y = plain.sample(400, 300, density=0.02)
    problem, names = gdlab.make_problem(sparse.csr_array(X), y), ["gradient_variance", "sharpness"]
    run = jax.jit(lambda p: gdlab.train(p, gdlab.methods.gd(0.5), steps=2, measures=names))
    w, A = plain.descend(plain.with_ones(X), y, 0.5, 2)[-1], plain.with_ones(X)
    close(run(problem).curves["gradient_variance"][-1], variance(w, A, y, np.full(400, 1 / 400)))


@jax.jit
def _largest(matrix):
    return largest_eigenvalue(lambda v: matrix @ v, jnp.zeros(len(matrix)))


@given(st.lists(st.sampled_from([-3.0, -1.0, 0.0, 1e-9, 1.0, 1.0001]), min_size=6, max_size=6))
def test_lanczos_on_repeated_zero_and_negative_eigenvalues(values):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    with jax.enable_x64(True):
        assert float(_largest(turn * values @ turn.T)) == pytest.approx(max(values), abs=1e-11)


def test_distance_relative_gap_and_minimiser_agree_with_scipy():
    best = optimize.root(plain.gradient, np.zeros(5), (A, Y, 0.1), tol=1e-13).x
    config = {"model": {"l2": [0.5, 0.1]}, "measures": ["squared_distance", "relative_gap"]}
    results = gdlab.run(config | {"steps": 8, "methods": [GD]}, (X, Y))
    path, curve = np.array(plain.descend(A, Y, 0.5, 8, l2=0.1)), plain.curve_of(results, 1)
    gaps = np.array([plain.objective(w, A, Y, 0.1) for w in path]) - plain.objective(
        best, A, Y, 0.1
    )
    close(curve["squared_distance"], np.sum((path - best) ** 2, axis=1), 1e-8)
    close(curve["relative_gap"], gaps / gaps[0], 1e-8)
    close(results.runs["relative_gap"][1], gaps[-1] / gaps[0], 1e-8)
    assert results.optimum.iloc[:, :3].equals(results.weights.iloc[:, :3])
    close(results.optimum["weight"][5:], best, 1e-8)


@pytest.mark.slow
def test_the_distance_is_to_the_nearest_of_many_minimisers():
    X, y = plain.sample(classes=3)
    config = {"model": {"l2": 0.1, "init": "normal"}, "measures": ["squared_distance"]}
    config |= {"data": {"standardize": True}, "seeds": 2, "methods": ["newton"]}
    results = gdlab.run(config, (3 * X + 1, y))
    assert results.runs["squared_distance"].max() < 1e-16
    slopes = results.weights["feature"] != "(intercept)"
    close(results.optimum["weight"][slopes], results.weights["weight"][slopes], 1e-7)


def test_the_published_values_on_heart_scale(public_data):
    config = {"data": {"path": public_data("heart_scale")}, "methods": ["newton"]}
    config |= {"model": {"l2": "1/n", "intercept": False}}
    results = gdlab.run(config | {"measures": ["sharpness", "squared_distance"]})
    close(results.runs["objective"], 0.36380296114125, 1e-12)
    close(results.runs["sharpness"], 0.3423631027, 1e-9)
    close(np.linalg.norm(results.optimum["weight"]), 2.3483356175, 1e-9)
    close(results.curves["squared_distance"][0], 2.3483356175**2, 1e-9)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"data": {"use": "separable"}, "measures": ["squared_distance"]}, "needs a minimiser"),
        ({"model": {"loss": "squared"}, "measures": ["squared_distance"]}, "needs the optimum"),
        ({"gap": False, "measures": ["relative_gap"]}, "gap: false"),
        ({"measures": ["relative_gab"]}, "Did you mean 'relative_gap'"),
    ],
)
def test_a_measure_that_cannot_be_had_is_refused(config, words):
    with pytest.raises(gdlab.InputError, match=f"measures: .*{words}"):
        gdlab.run({"data": {"use": "logistic"}, "methods": [GD]} | config)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow_after_first
def test_under_l1_alone_the_distance_needs_independent_columns(classes):
    X, y = plain.sample(classes=classes)
    config = {"model": {"l1": 0.01}, "measures": ["squared_distance"], "methods": ["newton"]}
    assert gdlab.run(config, (X, y)).runs["squared_distance"][0] < 1e-12
    with pytest.raises(gdlab.InputError, match="may have many"):
        gdlab.run(config, (np.c_[X, -X[:, 0]], y))
