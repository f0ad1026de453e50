"""`gdlab.train` against NumPy, against a config, and under jit and vmap."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import gdlab
from gdlab import methods
from gdlab.engine import plan
from gdlab.engine.sampling import Sampler
from tests import plain
from tests.plain import close

pytestmark = pytest.mark.usefixtures("float64")
X, Y = plain.sample()
A = plain.with_ones(X)


def thin_rows(classes=2):
    X, y = plain.sample(700, 200, density=0.05, classes=classes)
    return sparse.csr_array(X), y


def coin(learning_rate):
    def step(state, turn):
        noise = jax.random.normal(turn.key, turn.weights.shape) / 100
        return gdlab.Step(turn.weights - learning_rate * (turn.gradient + noise))

    return gdlab.Method(lambda weights, problem: None, step)


def test_gd_and_its_curves_equal_numpy():
    result = gdlab.train(gdlab.make_problem(X, Y, l2=0.1), methods.gd(0.5), steps=30, record=3)
    path = plain.descend(A, Y, 0.5, 30, l2=0.1)[::10]
    close(result.weights, path[-1])
    assert result.curves["step"].tolist() == result.curves["passes"].tolist() == [0, 10, 20, 30]
    close(result.curves["objective"], [plain.objective(w, A, Y, 0.1) for w in path])
    close(result.curves["loss"], [plain.objective(w, A, Y) for w in path])
    close(result.curves["accuracy"], [np.mean((A @ w > 0) == Y) for w in path])
    norms = [np.linalg.norm(plain.gradient(w, A, Y, 0.1)) for w in path]
    close(result.curves["grad_norm"], norms)


SAME_AS_A_CONFIG = {
    "sgd": ({"use": "sgd", "learning_rate": 0.1, "batch_size": 7}, methods.sgd(0.1), {}),
    "saga on sparse rows": ({"use": "saga", "learning_rate": 0.02}, methods.saga(0.02), {}),
    "svrg with l1": (
        {"use": "svrg", "learning_rate": 0.05, "inner_steps": 25, "sampling": "replacement"},
        methods.svrg(0.05, inner_steps=25),
        {"l1": 0.01},
    ),
    "newton on softmax": ({"use": "newton"}, methods.newton(), {"l2": "L/100"}),
    "adam": (
        {"use": "optax.adam", "learning_rate": 0.1, "batch_size": 16},
        optax.adam(0.1),
        {"init": "normal", "intercept": False, "reduction": "sum"},
    ),
    "a tolerance": (
        {"use": "gd", "learning_rate": 1, "tolerance": 0.03},
        methods.gd(1),
        {"penalty": {"use": "nonconvex", "strength": 0.1}},
    ),
    "own keys": ({"use": coin, "learning_rate": 0.5}, coin(0.5), {}),
    "least_squares on softmax": ({"use": "least_squares"}, methods.least_squares(), {}),
}


@pytest.mark.parametrize("name", SAME_AS_A_CONFIG)
@pytest.mark.slow_after_first
def test_a_run_equals_the_same_run_from_a_config(name):
    entry, method, model = SAME_AS_A_CONFIG[name]
    data = thin_rows() if "sparse" in name else plain.sample(classes=2 + ("softmax" in name))
    model = {"l2": 0.05} | model
    expected = plain.train(data, entry, model=model, epochs=12, seeds=[3], record=5)
    shared = {key: entry[key] for key in ("batch_size", "sampling", "tolerance") if key in entry}
    problem = gdlab.make_problem(*data, **model)
    result = gdlab.train(problem, method, epochs=12, seed=3, record=5, **shared)
    close(result.weights, plain.weights_of(expected), 1e-8)
    steps, firsts = np.unique(result.curves["step"], return_index=True)
    assert steps.tolist() == expected.curves["step"].tolist()
    for column, values in result.curves.items():
        np.testing.assert_allclose(values[firsts], expected.curves[column], 1e-8, 1e-12)
    assert (steps[-1] < 12) == (name.split()[0] in ("newton", "a", "least_squares"))


def test_seeds_rates_and_penalties_can_be_mapped_under_jit():
    def last(seed, rate, l2):
        problem = gdlab.make_problem(X, Y, l2=l2)
        return gdlab.train(problem, methods.gd(rate), steps=20, batch_size=8, seed=seed).weights

    grid = np.array([0, 1, 2**32 - 1], np.uint32), np.array([0.1, 0.2, 0.3]), np.array([0, 0.1, 1])
    for found, (seed, rate, l2) in zip(
        jax.jit(jax.vmap(last))(*grid), zip(*grid, strict=True), strict=True
    ):
        batches = Sampler(60, 8, "reshuffle", int(seed)).batches(0, 20)
        close(found, plain.descend(A, Y, rate, 20, l2, batches, divisor=60 / 8)[-1])


def test_mapped_runs_stop_each_at_its_own_step():
    problem = gdlab.make_problem(X, Y, l2=0.1)

    def run(rate):
        return gdlab.train(problem, methods.gd(rate), steps=200, tolerance=1e-3, record=4)

    found = jax.vmap(run)(jnp.array([0.3, 1.0, 1e300]))
    for i, rate in enumerate([0.3, 1.0]):
        path = plain.descend(A, Y, rate, 200, 0.1)
        stop = next(
            t for t, w in enumerate(path) if np.linalg.norm(plain.gradient(w, A, Y, 0.1)) < 1e-3
        )
        assert found.curves["step"][i, -1] == stop
        close(found.weights[i], path[stop])
    assert found.curves["step"][2, -1] < 5 and not np.isfinite(found.weights[2]).all()


@pytest.mark.slow
def test_a_long_run_draws_its_rows_as_it_goes(monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROW_NUMBERS", 40)

    def last(rate):
        problem = gdlab.make_problem(X, Y)
        return gdlab.train(
            problem, methods.gd(rate), steps=23, batch_size=8, seed=4, record=2
        ).weights

    def expected(rate):
        batches = Sampler(60, 8, "reshuffle", 4).batches(0, 23)
        return plain.descend(A, Y, rate, 23, 0, batches, divisor=60 / 8)[-1]

    close(last(0.2), expected(0.2))
    close(jax.jacrev(last)(0.2), (expected(0.2 + 1e-6) - expected(0.2 - 1e-6)) / 2e-6, 1e-6)


def test_data_can_be_traced_and_a_traced_seed_gives_the_same_start():
    def run(X, y, seed):
        problem = gdlab.make_problem(X, y, init="normal")
        return gdlab.train(problem, methods.gd(0.5), steps=3, seed=seed).weights

    traced = jax.jit(run)
    close(traced(X, 2 * Y - 1, 5), run(X, Y, 5))
    assert np.isnan(traced(X, Y + 1, 5)).all()


def test_bad_traced_labels_and_weights_spoil_the_objective():
    @jax.jit
    def objective(y, row_weights):
        return gdlab.make_problem(X, y, loss="hinge", row_weights=row_weights).objective(
            np.zeros(5)
        )

    ones = np.ones(60)
    close(objective(Y, ones), 1)
    for y, row_weights in (Y + 1, ones), (Y, -ones), (Y, 0 * ones), (Y, np.r_[np.nan, ones[1:]]):
        assert not np.isfinite(objective(y, row_weights))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.slow_after_first
def test_float32_stays_float32_and_no_setting_changes(x64, stored):
    X, y = thin_rows()
    with jax.enable_x64(x64):
        before = dict(jax.config.values)
        problem = gdlab.make_problem(stored(X.toarray().astype("float32")), y, l2=0.01)
        result = gdlab.train(problem, methods.svrg(0.02), epochs=3, record=3)
        assert jax.config.values == before
    assert result.weights.dtype == result.curves["objective"].dtype == "float32"
    close(result.curves["passes"], [0, 3, 6, 9], 1e-4)
    assert (np.diff(result.curves["objective"]) < 0).all()


@pytest.mark.slow
def test_a_solver_preconditions_on_columns_that_need_it():
    dates = np.c_[1.7e9 + 1e3 * X[:, 0], X[:, 1:]]
    least = [
        gdlab.train(gdlab.make_problem(each, Y), methods.newton()).curves["objective"][-1]
        for each in (X, dates)
    ]
    close(least[1], least[0], 1e-7)


def test_an_objective_reaches_its_minimum():
    def rosenbrock(w):
        return 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2

    problem = gdlab.make_problem(objective=rosenbrock, init=[-1.2, 1])
    close(gdlab.train(problem, methods.lbfgs(), steps=200).weights, [1, 1], 1e-7)


def test_labels_and_weights_mean_what_they_do_in_a_config():
    w, counts = np.linspace(-1, 1, 5), np.arange(60) % 3
    repeated = plain.objective(w, A.repeat(counts, 0), Y.repeat(counts))
    for labels in Y, 2 * Y - 1, Y + 1, Y == 1, np.where(Y, "yes", "no"):
        close(gdlab.make_problem(X, labels, row_weights=counts).objective(w), repeated)
    shares = np.where(Y, 0.75, 0.25)
    expected = np.mean(np.logaddexp(0, A @ w) - shares * (A @ w))
    close(gdlab.make_problem(X, shares, row_weights=np.ones(60)).objective(w), expected)
    assert gdlab.make_problem(X, Y, classes=4).start.shape == (5, 4)


def test_an_own_loss_with_a_wrong_slope_at_zero_still_descends():
    def textbook(z, y):
        return jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-jnp.abs(z)))

    result = gdlab.train(gdlab.make_problem(X, Y, loss=textbook), methods.gd(0.5), steps=2)
    close(result.weights, plain.descend(A, Y, 0.5, 2)[-1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": Y[1:]}, "X has 60 rows"),
        ({"X": X[:, 0]}, "rows and columns"),
        ({"X": X * np.nan}, "NaN"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": Y + 2, "classes": 3}, "from 0 to 2"),
        ({"l2": -1}, "at least 0"),
        ({"l2": [1, 2]}, "vmap"),
        ({"loss": "hing"}, "Did you mean 'hinge'"),
        ({"loss": lambda z, y: z.sum()}, "one value for each row"),
        ({"init": [1, 2]}, r"shape \(5,\)"),
        ({"row_weights": -Y}, "from 0"),
        ({"penalty": "nonconvex"}, "needs `strength`"),
        ({"objective": jnp.sum}, "give one"),
    ],
)
def test_a_bad_problem_is_refused(arguments, words):
    with pytest.raises(gdlab.InputError, match=words):
        gdlab.make_problem(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"problem": (X, Y)}, "make_problem"),
        ({"method": methods.gd}, "built first"),
        ({"method": methods.gd("1/L")}, "only a config"),
        ({"method": replace(methods.gd(1), needs_optimum=True)}, "least objective"),
        ({"method": methods.newton(), "batch_size": 4}, "all rows"),
        ({"method": optax.adam(0.1)}, "l1 penalty"),
        ({"steps": 1, "epochs": 1}, "not both"),
        ({"steps": 2.5}, "whole number"),
        ({"batch_size": 0}, "at least 1"),
        ({"seed": -1}, "from 0"),
        ({"sampling": "shufle_once"}, "Did you mean"),
        ({"record": [500]}, "from 0 to 100"),
        ({"measures": ["nrom"]}, "unknown measure"),
        ({"measures": [lambda w, problem: w[0]]}, "needs a name"),
        ({"measures": {"loss": lambda w, problem: w[0]}}, "already"),
        ({"tolerance": {"gpa": 1}}, "unknown tolerance"),
        ({"tolerance": {"gap": 1}}, "only a study"),
        ({"measures": ["squared_distance"]}, "only a study"),
    ],
)
def test_a_bad_run_is_refused(arguments, words):
    usual = {"problem": gdlab.make_problem(X, Y, l1=0.1), "method": methods.gd(0.1)}
    with pytest.raises(gdlab.InputError, match=words):
        gdlab.train(**usual | arguments)
