"""What a method tells of its steps becomes curves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import gdlab
from tests import plain
from tests.plain import close

X, Y = plain.sample()
A = plain.with_ones(X)


def telling(learning_rate, key="length"):
    def step(state, turn):
        move = learning_rate * turn.gradient
        return gdlab.Step(turn.weights - move, info={key: jnp.linalg.norm(move), "at": turn.t})

    return gdlab.Method(lambda weights, problem: None, step, random=False)


def lengths(rate, steps):
    return np.r_[np.nan, np.linalg.norm(np.diff(plain.descend(A, Y, rate, steps), axis=0), axis=1)]


def test_a_row_has_the_value_of_the_step_that_led_to_it(float64):
    problem = gdlab.make_problem(X, Y)
    curves = gdlab.train(problem, telling(0.5), steps=12, record=4).curves
    close(curves["length"], lengths(0.5, 12)[::3])
    close(curves["at"], [np.nan, 2, 5, 8, 11])


@pytest.mark.slow
def test_it_can_be_differentiated(float64):
    def last(rate):
        return gdlab.train(gdlab.make_problem(X, Y), telling(rate), steps=3).curves["length"][-1]

    close(jax.grad(last)(0.5), (lengths(0.50001, 3) - lengths(0.49999, 3))[-1] / 2e-5, 1e-7)


@pytest.mark.parametrize("rows", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
@pytest.mark.slow_after_first
def test_a_study_ranks_and_plots_it_beside_a_method_that_has_none(rows):
    methods = ["gd", {"use": telling, "name": "mine", "learning_rate": [0.001, 0.5]}, "silver"]
    config = {"steps": 12, "record": 4, "select": "length", "methods": methods, "gap": False}
    results = gdlab.run(config, (rows, Y))
    for run, rate in (1, 0.001), (2, 0.5):
        close(plain.curve_of(results, run)["length"], lengths(rate, 12)[::3])
    assert results.runs["length"].isna().tolist() == [True, False, False, True]
    assert results.best().set_index("method")["learning_rate"]["mine"] == 0.001
    (line,) = results.plot(y="length").get_lines()
    close(line.get_ydata()[1:], lengths(0.001, 12)[3::3])


def test_a_run_that_stops_keeps_the_value_of_its_last_step():
    method = {"use": telling, "learning_rate": [0.5, 1]}
    runs = plain.train((X, Y), method, steps=500, record=1, tolerance=0.02).runs
    assert runs["step"].nunique() == 2 and (runs["at"] == runs["step"] - 1).all()


def test_a_renewal_has_names_of_its_own(float64):
    def renew(state, turn):
        return gdlab.Step(turn.weights, info={"renewed": turn.t})

    method = gdlab.Method(lambda *_: None, telling(0.5).step, renew=renew, period=lambda _: 5)
    curves = gdlab.train(gdlab.make_problem(X, Y), method, steps=12, record=4).curves
    close(curves["renewed"], [np.nan, 0, 5, 5, 10])


def test_an_argument_of_the_same_name_does_not_replace_it():
    def other(length):
        return gdlab.methods.gd(length)

    methods = [{"use": telling, "learning_rate": 0.5}, {"use": other, "length": 7}]
    runs = gdlab.run({"steps": 3, "methods": methods, "gap": False}, (X, Y)).runs
    close(runs["length"], [lengths(0.5, 3)[-1], np.nan])
    close(runs["method.length"], [np.nan, 7])


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"loss": 1.0}, "named 'loss'"),
        ({"size": np.ones(2)}, "one number"),
        ({"size": "large"}, "one number"),
        (0.5, "a dict of numbers"),
    ],
)
def test_bad_info_is_refused(info, words):
    def bad():
        return gdlab.Method(lambda *_: None, lambda _, turn: gdlab.Step(turn.weights, info=info))

    with pytest.raises(gdlab.InputError, match=f"methods.0.*{words}"):
        plain.train((X, Y), {"use": bad})
    with pytest.raises(gdlab.InputError, match=words):
        gdlab.train(gdlab.make_problem(X, Y), bad())
