"""JAX_DEBUG_NANS and JAX_DEBUG_INFS."""

import inspect
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import gdlab

X = np.random.default_rng(0).normal(size=(24, 3))
y = np.arange(24) % 2


def run(method, features=X, **config):
    return gdlab.run({"steps": 400, "gap": False, "methods": [method]} | config, (features, y))


def assert_names_the_faulty_line(error, function):
    lines, first = inspect.getsourcelines(function)
    (line,) = (first + i for i, text in enumerate(lines) if "# faulty" in text)
    assert f'test_nans.py", line {line}, in' in "".join(traceback.format_exception(error))


def nan_in_the_state(learning_rate):
    def step(state, turn):
        root = jnp.sqrt(1 - learning_rate * turn.t)  # faulty
        return gdlab.Step(turn.weights - 0.01 * state * turn.gradient, root)

    return gdlab.Method(lambda weights, problem: 1.0, step)


def infinite_weights(learning_rate):
    def step(state, turn):
        rate = learning_rate / (7 - turn.t)  # faulty
        return gdlab.Step(turn.weights - rate * turn.gradient)

    return gdlab.Method(lambda weights, problem: None, step)


def nan_loss_with_a_slope(scores, labels):
    return jnp.log(scores - 5)  # faulty


@pytest.mark.parametrize(("features", "batch_size"), [(X, None), (sparse.csr_array(X), 4)])
def test_a_nan_is_raised_at_its_line_and_step(features, batch_size):
    method = {"use": nan_in_the_state, "learning_rate": [1 / 1024, 1 / 256, 1 / 512]}
    method |= {"batch_size": batch_size} if batch_size else {}
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="step 257 ") as caught:
        run(method, features, seeds=2)
    assert_names_the_faulty_line(caught.value, nan_in_the_state)


def test_an_infinity_is_raised_only_where_that_is_asked_for():
    method = {"use": infinite_weights, "learning_rate": 0.1}
    assert run(method).runs["status"].tolist() == ["diverged"]
    with jax.debug_infs(True), pytest.raises(FloatingPointError, match="step 7 ") as caught:
        run(method)
    assert_names_the_faulty_line(caught.value, infinite_weights)


def test_a_nan_in_the_value_of_a_loss_is_raised_at_its_line():
    with jax.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        run({"use": "gd", "learning_rate": 1e-3}, model={"loss": nan_loss_with_a_slope})
    assert_names_the_faulty_line(caught.value, nan_loss_with_a_slope)


@pytest.mark.parametrize(
    "config",
    [
        {"model": {"l1": [0.01, 0.1]}, "methods": [{"use": "newton"}]},
        {
            "model": {"objective": lambda w: jnp.sum(w**2), "init": [1, 2]},
            "methods": [{"use": "gd", "line_search": "armijo"}],
        },
    ],
    ids=["newton", "objective"],
)
@pytest.mark.slow_after_first
def test_gdlabs_own_nans_and_infinities_stop_nothing(config):
    data = None if "objective" in config["model"] else (X, y)
    with jax.debug_nans(True), jax.debug_infs(True):
        results = gdlab.run(config | {"steps": 20}, data)
        assert jax.config.jax_debug_nans and jax.config.jax_debug_infs
    assert np.isfinite(results.runs["objective"]).all()
