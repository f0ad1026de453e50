"""The baselines against their papers' boxes, on every kind of problem."""

from functools import cache
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize

import gdlab
from gdlab import methods
from gdlab.methods import cubic
from gdlab.methods.base import Turn
from gdlab.model.features.sparse import Sparse
from tests.methods import papers
from tests.plain import close, objective, sample, train, weights_of, with_ones

pytestmark = pytest.mark.usefixtures("float64")

# Each method's usual settings, and others.
SETTINGS = {
    "loopless_svrg": ({"learning_rate": 0.3}, {"p": 0.3}),
    "sarah": ({"learning_rate": 0.3}, {"inner_steps": 7}),
    "page": ({"learning_rate": 0.3}, {"p": 0.3}),
    "loopless_katyusha": ({"learning_rate": 0.3}, {"p": 0.3, "mu": 0}),
    "stochastic_polyak": ({"learning_rate": 1.0}, {"c": 2.0, "minimum": 0.1}),
    "clipped_sgd": ({"learning_rate": 0.3}, {"threshold": 0.2}),
    "adaptive_gd": ({"learning_rate": 0.01}, {"learning_rate": 3.0}),
    "barzilai_borwein": ({"learning_rate": 1.0}, {"short": True}),
    "bfgs": ({}, {}),
    "cubic_newton": ({"learning_rate": 0.2}, {"learning_rate": 0.05}),
    "coordinate_descent": ({"learning_rate": 1.0}, {"learning_rate": 0.7, "order": "replacement"}),
}
L2, SEED = 0.02, 3
DATA = X, Y = sample()


def build(name, **changes):
    return getattr(methods, name)(**SETTINGS[name][0] | changes)


def is_stochastic(name):
    return methods.METHODS[name].batch_size is not None


@cache
def data_of(kind, classes):
    """Rows as gdlab gets them, as a matrix, and labels. The sparse ones have an empty column."""
    if kind == "dense":
        X, y = sample(classes=classes)
        return X, X, y
    X, y = sample(3000, 50, density=0.1, classes=classes)
    X[:, 7] = 0
    return sparse.csr_array(X), X, y


def follow(box, steps):
    path, passes = zip(*islice(box, steps), strict=True)
    return path[-1], sum(passes)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("varied", [False, True], ids=["usual", "softmax, weights, l1"])
@pytest.mark.slow_after_first
def test_a_method_follows_its_box_and_counts_its_passes(name, kind, varied):
    given_rows, X, y = data_of(kind, 3 if varied else 2)
    settings = SETTINGS[name][0] | (SETTINGS[name][1] if varied else {})
    method, counts = build(name, **settings), 1 + varied * (np.arange(len(y)) % 3)
    l1 = 0.01 * (varied and method.takes_l1)
    problem = gdlab.make_problem(given_rows, y, l2=L2, l1=l1, row_weights=counts)
    assert isinstance(problem.rows.features, Sparse) == (kind == "sparse")
    size = {"dense": 7 if varied else 1, "sparse": 128}[kind]
    steps, batch_size = (130, size) if is_stochastic(name) else (6, None)
    result = gdlab.train(problem, method, steps=steps, batch_size=batch_size, seed=SEED, record=3)
    run = papers.Run(with_ones(X), y, counts / counts.sum(), L2, l1, size, SEED)
    weights, passes = follow(getattr(papers, name)(run, **settings), steps)
    close(result.weights, weights, 1e-8)
    close(result.curves["passes"][-1], passes, 1e-6)


@pytest.mark.parametrize("name", ["loopless_svrg", "page", "loopless_katyusha"])
@pytest.mark.slow
def test_each_run_of_a_sparse_sweep_follows_its_own_coin(name):
    given_rows, X, y = data_of("sparse", 2)
    method = {"use": name, "learning_rate": [0.1, 0.3], "p": [0.05, 1], "batch_size": 4}
    results = train((given_rows, y), method, model={"l2": L2}, steps=70, seeds=2, record=2)
    for i, own in results.runs.iterrows():
        run = papers.Run(with_ones(X), y, np.full(len(y), 1 / len(y)), L2, 0, 4, own["seed"])
        weights, passes = follow(getattr(papers, name)(run, own["learning_rate"], own["p"]), 70)
        close(weights_of(results, i), weights, 1e-8)
        close(own["passes"], passes, 1e-6)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.slow
def test_coordinates_of_tall_and_of_centred_sparse_rows(standardize):
    X, y = sample(40_000, 15, density=0.05)
    config = {"data": {"standardize": standardize}, "model": {"l2": L2}, "steps": 2}
    method = {"use": "coordinate_descent", "order": "cyclic", "learning_rate": [0.5, 1]}
    results = gdlab.run(config | {"methods": [method]}, data=(sparse.csr_array(X), y))
    A = with_ones((X - X.mean(axis=0)) / X.std(axis=0) if standardize else X)
    run = papers.Run(A, y, np.full(len(y), 1 / len(y)), L2, 0, 1, 0)
    for _, own in results.runs.iterrows():
        weights, _ = follow(papers.coordinate_descent(run, own["learning_rate"], "cyclic"), 2)
        close(own["objective"], run.f(weights))


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"stochastic_polyak", "clipped_sgd"}))
@pytest.mark.parametrize(("dtype", "gap"), [("float64", 1e-13), ("float32", 1e-6)])
@pytest.mark.slow
def test_the_default_step_reaches_the_optimum_and_stays(name, dtype, gap):
    config = {"model": {"l2": [0, L2]}, "epochs": 1500, "gap": True, "dtype": dtype}
    results = train(DATA, {"use": name}, **config)
    late = results.curves[results.curves["step"] > 0.7 * results.curves["step"].max()]
    penalised = late["run_id"] == results.runs["run_id"][1]
    assert late["gap"][penalised].abs().max() < gap and late["gap"].abs().max() < 1e-4


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"bfgs", "cubic_newton"}))
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.slow
def test_derivatives_match_differences(name, kind):
    given_rows, _, y = data_of(kind, 2)
    budget = {"steps": 20, "batch_size": len(y) // 6} if is_stochastic(name) else {"steps": 4}

    def reached(scale):
        problem = gdlab.make_problem(given_rows, y, l2=L2 * scale)
        method = build(name, learning_rate=0.3 * scale)
        return gdlab.train(problem, method, record=1, **budget).curves["objective"][-1]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(reached)))(1 + 1e-5 * np.arange(-1, 2))
    close(slopes[1], (values[2] - values[0]) / 2e-5, 1e-6)


@pytest.mark.parametrize("name", ["loopless_svrg", "sarah", "page", "clipped_sgd", "adaptive_gd"])
@pytest.mark.slow
def test_a_proximal_method_finds_the_optimum_in_a_box(name):
    problem = gdlab.make_problem(X, Y, l2=L2, constraint={"use": "box", "radius": 0.3})
    bounds = [(None, None), *[(-0.3, 0.3)] * 4]
    best = minimize(objective, np.zeros(5), (with_ones(X), Y, L2), bounds=bounds, tol=1e-15)
    size = {"clipped_sgd": len(Y), "adaptive_gd": None}.get(name, 10)
    result = gdlab.train(problem, build(name), epochs=400, batch_size=size, record=1)
    close(result.curves["objective"][-1], best.fun)


@pytest.mark.parametrize("name", ["bfgs", "cubic_newton"])
@pytest.mark.slow_after_first
def test_a_method_with_an_open_loop_goes_under_vmap_but_refuses_grad(name):
    def norm_at_the_end(l2):
        problem = gdlab.make_problem(X, Y, l2=l2)
        return gdlab.train(problem, build(name), steps=80, record=1).curves["grad_norm"][-1]

    assert (jax.jit(jax.vmap(norm_at_the_end))(jnp.array([0.01, 0.1])) < 1e-12).all()
    with pytest.raises(gdlab.InputError, match="cannot be differentiated"):
        jax.grad(norm_at_the_end)(0.1)


@pytest.mark.parametrize(
    "name", ["stochastic_polyak", "clipped_sgd", "adaptive_gd", "barzilai_borwein", "bfgs"]
)
def test_the_reported_step_size_is_the_one_taken(name):
    problem, weights, method = gdlab.make_problem(X, Y, l2=L2), jnp.full(5, 3.0), build(name)
    state = method.init(weights, problem)

    @jax.jit
    def step(state, weights, t):
        return method.step(state, Turn(weights, problem, problem, None, None, t, jnp.uint32(0)))

    for t in range(3):
        direction = problem.gradient(weights)
        direction = state.inverse @ direction if name == "bfgs" else direction
        moved, state, _, info = step(state, weights, t)
        close(weights - moved, info["step_size"] * direction)
        weights = moved


def test_the_coin_shows_heads_as_often_as_p_says():
    problem = gdlab.make_problem(X, Y)
    passes = gdlab.train(problem, methods.page(0.01, p=0.2), steps=20_000, record=1).curves[
        "passes"
    ]
    assert passes[-1] - 2 * 20_000 / len(Y) == pytest.approx(4000, abs=4 * np.sqrt(3200))


@pytest.mark.parametrize("name", ["adaptive_gd", "barzilai_borwein", "bfgs", "cubic_newton"])
@pytest.mark.slow_after_first
def test_a_start_at_the_minimiser_stays_there(name):
    problem = gdlab.make_problem(objective=lambda w: jnp.sum((w - 1) ** 2), init=[1.0, 1.0])
    assert gdlab.train(problem, build(name), steps=3000, record=1).weights.tolist() == [1, 1]


def test_adaptive_gd_outgrows_a_first_step_that_float32_cannot_feel():
    problem = gdlab.make_problem(X.astype(np.float32), Y, l2=L2)
    assert gdlab.train(problem, methods.adaptive_gd(1e-10)).curves["grad_norm"][-1] < 1e-5


def test_cubic_newton_leaves_a_saddle():
    problem = gdlab.make_problem(objective=lambda w: w[0] ** 2 + jnp.cos(w[1]), init=[1.0, 0.0])
    close(np.abs(gdlab.train(problem, methods.cubic_newton(1.0), steps=20).weights), [0, np.pi])


THREE = st.lists(st.integers(-20, 20), min_size=3, max_size=3)
least = jax.jit(cubic._least)


@given(THREE, THREE, st.integers(-6, 6))
def test_the_cubic_step_is_the_global_minimiser(values, slopes, power):
    """Nesterov and Polyak's conditions: it is stationary, and H + M ‖s‖/2 is semidefinite."""
    values, slopes, rate = np.sort(values) / 4, np.array(slopes) / 4, 4.0**power
    move = np.array(least(values, slopes, rate))
    shifted = values + np.linalg.norm(move) / (2 * rate)
    assert shifted.min() > -1e-7
    np.testing.assert_allclose(shifted * move, -slopes, atol=1e-7 * (1 + np.linalg.norm(move)))


@pytest.mark.parametrize(
    ("name", "changes", "model", "batch_size", "message"),
    [
        *((name, {}, {}, 8, "needs all rows") for name in SETTINGS if not is_stochastic(name)),
        *(
            (name, {}, {"loss": "hinge"}, None, "kink")
            for name in SETTINGS
            if not is_stochastic(name) or name == "loopless_katyusha"
        ),
        *(
            (name, {}, {"l1": 0.1}, None, "cannot take an l1")
            for name in ("loopless_katyusha", "stochastic_polyak", "barzilai_borwein", "bfgs")
        ),
        ("cubic_newton", {}, {"l1": 0.1}, None, "cannot take an l1"),
        ("coordinate_descent", {}, {"loss": "exponential"}, None, "bounded curvature"),
        ("coordinate_descent", {}, {"penalty": lambda w: w.sum() ** 2}, None, "but l1 and l2"),
        ("coordinate_descent", {}, {"constraint": lambda w: w.clip(0)}, None, "no constraint"),
        ("coordinate_descent", {"order": "greedy"}, {}, None, "unknown order"),
        ("page", {"p": 0}, {}, None, "a chance"),
        ("loopless_svrg", {"p": 1.5}, {}, None, "a chance"),
        ("loopless_katyusha", {"mu": -1}, {}, None, "at least 0"),
        ("stochastic_polyak", {"c": 0}, {}, None, "above 0"),
        ("clipped_sgd", {"threshold": "big"}, {}, None, "a number"),
        ("barzilai_borwein", {"short": 1}, {}, None, "true or false"),
    ],
)
def test_what_a_method_cannot_honour_is_refused(name, changes, model, batch_size, message):
    with pytest.raises(gdlab.InputError, match=message):
        gdlab.train(
            gdlab.make_problem(X, Y, **model), build(name, **changes), batch_size=batch_size
        )


@pytest.mark.parametrize(("name", "most"), [("bfgs", 4096), ("cubic_newton", 1024)])
def test_a_matrix_too_large_is_refused(name, most):
    problem = gdlab.make_problem(objective=jnp.sum, init=np.zeros(most + 1))
    with pytest.raises(gdlab.InputError, match=f"up to {most:,} weights"):
        gdlab.train(problem, build(name))
