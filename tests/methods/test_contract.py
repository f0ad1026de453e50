import jax
import jax.numpy as jnp
import optax
import pytest

import gdlab
from gdlab.check import contract
from gdlab.methods import METHODS
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout
from gdlab.testing import assert_method
from tests.plain import sample, train


@pytest.mark.parametrize("name", [name for name in METHODS if name != "frank_wolfe"])
@pytest.mark.slow
def test_every_built_in_method_keeps_the_contract(name):
    assert_method(name)


@pytest.mark.slow
def test_frank_wolfe_keeps_it_in_a_ball(monkeypatch):
    ball = {"constraint": {"use": "l2_ball", "radius": 1}, "penalize_intercept": True}
    load = contract.load_study

    def constrained(config):
        return config | {"model": config["model"] | ball}

    monkeypatch.setattr(contract, "run", lambda config, **k: gdlab.run(constrained(config), **k))
    monkeypatch.setattr(contract, "load_study", lambda config: load(constrained(config)))
    assert_method("frank_wolfe")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gd", {"nesterov": True, "line_search": "armijo"}),
        ("sgd", {"momentum": 0.5, "average": True, "batch_size": 32}),
        ("saga", {"batch_size": 32, "sampling": "replacement"}),
    ],
)
@pytest.mark.slow
def test_their_settings_keep_it(name, settings):
    assert_method(name, **settings)


@pytest.mark.slow
def test_a_users_optax_method_keeps_it():
    assert_method(lambda learning_rate: optax.sgd(learning_rate, 0.5), learning_rate=1)


def test_the_contracts_two_forms_of_data_are_stored_differently():
    for (X, y), is_sparse in zip(contract._problem()[:2], [False, True], strict=True):
        rows = gdlab.data.loading.load(gdlab.data.spec.DataSpec(), (X, y)).split().train
        assert choose_layout(Design(rows.X, rows.y), "float64").sparse == is_sparse


def stateless(move, **promises):
    return lambda: gdlab.Method(lambda w, p: None, lambda _, t: gdlab.Step(move(t)), **promises)


def stale():
    """Keeps the objective and the gradient from before its step."""

    def step(_, turn):
        return gdlab.Step(turn.weights - turn.gradient, (turn.value, turn.gradient))

    return gdlab.Method(lambda w, p: p.value_and_gradient(w), step, evaluated=lambda kept: kept)


def noisy(turn):
    return turn.weights - turn.gradient * jax.random.uniform(turn.key, dtype=jnp.float32)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (stateless(lambda turn: turn.weights + turn.gradient), "improved neither"),
        (stateless(lambda turn: turn.weights / 0), "diverged"),
        (stateless(lambda turn: turn.weights - turn.gradient.mean(axis=0)), "same amount"),
        (stale, "`evaluated` is not"),
        (stateless(noisy, random=False), "same run alone"),
        (stateless(lambda turn: turn.weights - turn.gradient, takes_l1=True), "not exactly 0"),
    ],
)
@pytest.mark.slow
def test_a_broken_promise_is_named(method, message):
    with pytest.raises(AssertionError, match=message):
        assert_method(method)


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ({"use": "newton", "batch_size": 8}, {}, "needs all rows"),
        ({"use": "lbfgs", "batch_size": 8}, {}, "needs all rows"),
        ({"use": "silver", "batch_size": 8}, {}, "needs all rows"),
        ({"use": "polyak", "batch_size": 8}, {}, "needs all rows"),
        ({"use": "pla", "batch_size": 1}, {}, "needs all rows"),
        ({"use": "newton"}, {"loss": "hinge"}, "use: gd"),
        ({"use": "lbfgs"}, {"loss": "perceptron"}, "kink"),
        ({"use": "gd", "line_search": "armijo"}, {"loss": "hinge"}, "kink"),
        ({"use": "lbfgs"}, {"l1": 0.1}, "Use newton"),
        ({"use": "pocket"}, {"l1": 0.1}, "l1"),
        ({"use": "lbfgs", "memory": 0}, {}, "whole number"),
        ({"use": "lbfgs", "memory": 2.5}, {}, "whole number"),
        ({"use": "newton", "learning_rate": 1}, {}, "learning_rate"),
        ({"use": "gd", "line_search": "wolfe"}, {}, "armijo"),
        ({"use": "gd", "line_search": "armijo", "momentum": 0.5}, {}, "nesterov"),
        ({"use": "gd", "nesterov": 0.9}, {}, "true or false"),
        ({"use": "gd", "momentum": "heavy"}, {}, "momentum: expected a number"),
        ({"use": "gd", "momentum": True}, {}, "momentum: expected a number"),
        ({"use": "gd", "momentum": 1.5}, {}, "learning_rate"),
        ({"use": "gd", "average": "tail"}, {}, "average: expected a number"),
        ({"use": "svrg", "inner_steps": "epoch"}, {}, "inner_steps: expected a number"),
    ],
)
def test_what_makes_no_sense_is_refused(method, model, message):
    with pytest.raises(gdlab.InputError, match=message):
        train(sample(), method, model=model)


def test_the_perceptron_refuses_three_classes():
    with pytest.raises(gdlab.InputError, match="two classes"):
        train(sample(classes=3), {"use": "pla"})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("page", "p", 2), ("loopless_katyusha", "mu", -1), ("clipped_sgd", "threshold", 0)],
)
def test_a_number_out_of_range_is_named(name, key, value):
    with pytest.raises(gdlab.InputError, match="expected") as refusal:
        METHODS[name].check_numbers({key: value, "learning_rate.init_value": 1}, "methods.0")
    assert refusal.value.key == f"methods.0.{key}"


@pytest.mark.parametrize(
    "name", ["svrg", "saga", "pla", "pocket", "least_squares", "page", "coordinate_descent"]
)
def test_methods_of_rows_refuse_an_objective(name):
    with pytest.raises(gdlab.InputError, match="rows"):
        train(None, {"use": name}, model={"objective": jnp.sum, "init": [0]})
