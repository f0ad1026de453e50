import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import gdlab
from gdlab import methods
from tests.plain import close, gradient, sample, with_ones

pytestmark = pytest.mark.usefixtures("float64")

X, Y = sample()
METHOD = methods.frank_wolfe(lambda t: 2 / (t + 2))
VERTICES = {
    "l1_ball": lambda g: -np.sign(g) * (np.abs(g) == np.abs(g).max()),
    "l2_ball": lambda g: -g / np.linalg.norm(g),
    "box": lambda g: -np.sign(g),
}


def within(name, radius, X=X, y=Y, **model):
    constraint = {"use": name, "radius": radius}
    return gdlab.make_problem(X, y, constraint=constraint, **{"penalize_intercept": True} | model)


@pytest.mark.parametrize("name", VERTICES)
@pytest.mark.parametrize("tall", [False, True], ids=["dense", "sparse softmax"])
@pytest.mark.slow_after_first
def test_it_follows_its_rule(name, tall):
    X, y = sample(3000, 50, density=0.1, classes=3) if tall else sample()
    w = np.zeros((51, 3) if tall else 5)
    for t in range(12):
        w += 2 / (t + 2) * (0.5 * VERTICES[name](gradient(w, with_ones(X), y) + 0.1 * w) - w)
    problem = within(name, 0.5, sparse.csr_array(X) if tall else X, y, l2=0.1)
    result = gdlab.train(problem, METHOD, steps=12)
    close(result.weights, w)
    assert result.curves["passes"][-1] == 12


@pytest.mark.parametrize(
    ("name", "radius", "minimum"),
    [
        ("l2_ball", 1, 0.4223755059054),
        ("l1_ball", 2, 0.4529721150204),
        ("box", 0.25, 0.4646256535358),
    ],
)
@pytest.mark.slow
def test_it_nears_the_constrained_optima_of_heart_scale(public_data, name, radius, minimum):
    problem = within(name, radius, *load_svmlight_file(public_data("heart_scale")), intercept=False)
    gaps = gdlab.train(problem, METHOD, steps=5000).curves["objective"] - minimum
    assert gaps.min() > -1e-12 and gaps[-1] < 1e-6


@pytest.mark.slow
def test_no_start_and_no_step_size_takes_it_out_of_the_set():
    def lengths(rate):
        problem = within("l2_ball", 0.5, init=[3.0] * 5)
        run = gdlab.train(problem, methods.frank_wolfe(rate), measures={"w": lambda w, _: w})
        return (run.curves["w"][1:] ** 2).sum(axis=1) ** 0.5

    assert jax.vmap(lengths)(np.array([0.1, 1.5])).max() < 0.5 + 1e-12


@pytest.mark.slow
def test_its_derivative_in_the_radius():
    def loss(radius):
        return gdlab.train(within("l2_ball", radius), METHOD, steps=9).curves["loss"][-1]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(0.5 + 1e-5 * np.arange(-1, 2))
    close(slopes[1], (values[2] - values[0]) / 2e-5, 1e-6)


@pytest.mark.parametrize(
    ("model", "batch_size", "message"),
    [
        ({"constraint": None}, None, "needs an l1_ball"),
        ({"constraint": None, "l1": 0.1}, None, "needs an l1_ball"),
        ({"constraint": lambda w: w.clip(0)}, None, "needs an l1_ball"),
        ({"constraint": {"use": "box", "lower": 0}}, None, "Bound both"),
        ({"penalize_intercept": False}, None, "the intercept is free"),
        ({"loss": "hinge"}, None, "kink"),
        ({}, 8, "needs all rows"),
    ],
)
def test_what_it_cannot_honour_is_refused(model, batch_size, message):
    model = {"constraint": {"use": "box", "radius": 1}, "penalize_intercept": True} | model
    with pytest.raises(gdlab.InputError, match=message):
        gdlab.train(gdlab.make_problem(X, Y, **model), METHOD, batch_size=batch_size)
