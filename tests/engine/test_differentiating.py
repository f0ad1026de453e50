"""Derivatives through `gdlab.train`, against published values and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.preprocessing import scale

import gdlab
from experiments import learn_schedule
from gdlab import methods
from gdlab.engine import differentiating
from tests import plain
from tests.plain import close

pytestmark = pytest.mark.usefixtures("float64")
X, Y = plain.sample()
THIN, THIN_Y = plain.sample(700, 200, density=0.05, classes=3)


def assert_slope(function, at, tolerance=1e-6):
    """Reverse mode against central differences of the fast loop, along a random direction."""
    rng = np.random.default_rng(0)
    at = jax.tree.map(jnp.asarray, at)
    move = jax.tree.map(lambda x: rng.uniform(0.5, 1, x.shape), at)
    fast = jax.jit(function)
    ends = [fast(jax.tree.map(lambda x, v, h=h: x + h * v, at, move)) for h in (-1e-6, 1e-6)]
    value, gradient = jax.jit(jax.value_and_grad(function))(at)
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(move)))
    close(value, fast(at))
    assert abs(slope) > 1e-4
    close(slope, (ends[1] - ends[0]) / 2e-6, tolerance)


def test_the_held_out_loss_of_heart_scale_in_l2(public_data):
    X, y = load_svmlight_file(str(public_data("heart_scale")))
    held_out = gdlab.make_problem(X[200:], y[200:], intercept=False)

    def loss(l2):
        problem = gdlab.make_problem(X[:200], y[:200], l2=l2, intercept=False)
        return held_out.value(gdlab.train(problem, methods.gd(1.0), steps=1000).weights)

    np.testing.assert_allclose(
        jax.value_and_grad(loss)(0.05), [0.3804025566, 0.5314888639], 0, 1e-9
    )


def test_the_slope_in_l2_at_the_optimum_is_that_of_the_implicit_function():
    def weights(l2):
        return gdlab.train(gdlab.make_problem(X, Y, l2=l2), methods.gd(1.0), steps=500).weights

    w, slope = jax.jvp(weights, (0.1,), (1.0,))
    A = plain.with_ones(X)
    p = 1 / (1 + np.exp(-A @ w))
    hessian = (A.T * p * (1 - p)) @ A / 60 + np.diag([0, 0.1, 0.1, 0.1, 0.1])
    close(slope, -np.linalg.solve(hessian, plain.penalised(np.asarray(w))), 1e-8)


@pytest.mark.slow
def test_in_the_schedule_penalties_row_weights_start_and_data_at_once():
    X, y = plain.sample(2500)

    def last(numbers):
        rates, l2, l1, strength, row_weights, start, X = numbers
        problem = gdlab.make_problem(
            X,
            y,
            l2=l2,
            l1=l1,
            penalty=lambda w: strength * jnp.sum(w**4),
            row_weights=row_weights,
            init=start,
        )
        curves = gdlab.train(problem, methods.gd(lambda t: rates[t]), steps=7, record=3).curves
        return curves["objective"].sum() + curves["grad_norm"][-1]

    assert_slope(
        last, (np.linspace(1, 0.3, 7), 0.1, 0.01, 0.2, 1 + np.arange(2500) % 3.0, np.ones(5), X)
    )


BUILDERS = {
    "nesterov with a tolerance": (lambda x: methods.gd(x, x, True), {"tolerance": 0.02}),
    "sgd with momentum, averaged": (lambda x: methods.sgd(x / 9, x, average=True), {}),
    "svrg": (lambda x: methods.svrg(x / 9, inner_steps=50), {"batch_size": 7}),
    "saga": (lambda x: methods.saga(x / 9), {"batch_size": 2, "sampling": "replacement"}),
    "saga on sparse softmax": (lambda x: methods.saga(x / 9), {"batch_size": 5}),
    "gd on sparse softmax": (methods.gd, {}),
    "normalized_gd": (lambda x: methods.normalized_gd(x / 9), {}),
    "adam": (lambda x: optax.adam(x / 9, b1=x), {"batch_size": 16}),
}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.slow_after_first
def test_in_a_methods_numbers(name):
    build, options = BUILDERS[name]
    data = (sparse.csr_array(THIN), THIN_Y) if "sparse" in name else (X, Y)

    def last(numbers):
        problem = gdlab.make_problem(*data, l2=numbers[1])
        result = gdlab.train(problem, build(numbers[0]), steps=61, record=4, seed=1, **options)
        return jnp.sum(result.weights**2)

    assert_slope(last, (0.5, 0.05), 1e-5)


@pytest.mark.slow
def test_vmap_and_second_derivatives_go_together():
    problem = gdlab.make_problem(X, Y)

    def last(rate, seed):
        method = methods.gd(rate)
        return gdlab.train(problem, method, steps=9, batch_size=8, seed=seed).curves["loss"][-1]

    def summed(rate):
        return jax.vmap(jax.grad(last), (None, 0))(rate, jnp.arange(3)).sum()

    assert_slope(summed, 0.5)


@pytest.mark.slow
def test_a_long_run_on_tall_rows_in_every_mode():
    X, y = plain.sample(classes=3)

    def last(rate, X):
        return gdlab.train(gdlab.make_problem(X, y), methods.gd(rate), steps=40).weights[1, 1]

    def slopes(both):
        rates = both[0] * jnp.array([1, 0.5])
        return jax.vmap(jax.grad(last), (0, None))(rates, both[1]).sum() + jax.grad(last)(*both)

    assert_slope(slopes, (0.2, X))
    close(jax.jacfwd(last)(0.2, X), jax.grad(last)(0.2, X))


def test_keeping_fewer_states_changes_no_derivative(monkeypatch):
    monkeypatch.setattr(differentiating, "MOST_KEPT_BYTES", 0)
    problem = gdlab.make_problem(X, Y)
    assert_slope(
        lambda x: gdlab.train(problem, methods.saga(x), steps=150, record=1).weights[1], 0.05
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda x: methods.newton(),
        lambda x: methods.lbfgs(),
        lambda x: methods.gd(x, line_search="armijo"),
        lambda x: optax.lbfgs(),
    ],
)
def test_a_method_that_cannot_be_differentiated_says_so(build):
    def last(x):
        return gdlab.train(gdlab.make_problem(X, Y, l2=x), build(x), steps=3).weights[0]

    with pytest.raises(gdlab.InputError, match="cannot be differentiated"):
        jax.eval_shape(jax.grad(last), 0.1)


@pytest.mark.parametrize(
    ("method", "options"),
    [(methods.gd, {}), (methods.gd, {"tolerance": 1e-9}), (methods.saga, {"batch_size": 4})],
)
@pytest.mark.slow_after_first
def test_memory_does_not_grow_with_rows_times_steps(method, options):
    rows, steps = 50_000, 20_000
    X, y = plain.sample(rows)

    def last(rate, X, row_weights):
        problem = gdlab.make_problem(X, y, l2=0.1, row_weights=row_weights)
        return gdlab.train(problem, method(rate), steps=steps, **options).curves["loss"].sum()

    compiled = jax.jit(jax.grad(last, (0, 1, 2))).lower(0.1, X, np.ones(rows)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows * steps * 8 / 20


def test_memory_does_not_grow_with_the_rows_of_all_batches():
    problem, size, steps = gdlab.make_problem(*plain.sample(20_000)), 10_000, 8000

    def last(rate):
        return gdlab.train(problem, methods.saga(rate), steps=steps, batch_size=size).weights[0]

    compiled = jax.jit(jax.grad(last)).lower(0.1).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < size * steps * 8 / 10


def test_steps_past_a_stop_spoil_no_derivative():
    def broken_later(rate):
        def step(state, turn):
            return gdlab.Step(
                turn.weights - rate * jnp.sqrt(1 - state / 90) * turn.gradient, state + 1
            )

        return gdlab.Method(lambda weights, problem: 0.0, step)

    problem = gdlab.make_problem(X, Y, l2=0.1)
    assert_slope(
        lambda x: gdlab.train(problem, broken_later(x), steps=200, tolerance=0.02).weights[1], 1.0
    )


@pytest.mark.slow
def test_the_shipped_schedule_beats_the_best_constant_step():
    schedules, gaps = learn_schedule.learn(rounds=100)
    X, y = load_breast_cancer(return_X_y=True)
    A = plain.with_ones(scale(X))

    def reached(rates):
        return plain.objective(plain.descend(A, y, lambda t: rates[t], 10, 0.01)[-1], A, y, 0.01)

    constant, learnt = reached(schedules["best constant"]), reached(schedules["learnt"])
    assert constant <= min(reached([rate] * 10) for rate in np.geomspace(0.1, 30, 40)) + 1e-5
    close(constant - learnt, gaps["best constant"] - gaps["learnt"], 1e-8)
    assert 0 < gaps["learnt"] < gaps["best constant"] / 2
