"""Each rule against a NumPy loop, and the rates that theory promises."""

import jax.numpy as jnp
import numpy as np
import pytest

import gdlab
from gdlab import methods
from tests.plain import (
    close,
    curve_of,
    gradient,
    objective,
    sample,
    shrink,
    train,
    weights_of,
    with_ones,
)

pytestmark = pytest.mark.usefixtures("float64")

DATA = X, y = sample()
A, L2 = with_ones(X), 0.02
L = np.linalg.eigvalsh(A.T @ A / len(y))[-1] / 4 + L2
MODEL = {"l2": L2}


def f(w):
    return objective(w, A, y, L2)


def g(w):
    return gradient(w, A, y, L2)


def minimiser():
    w = np.zeros(5)
    for _ in range(3000):
        w = w - g(w) / L
    return w


BEST = minimiser()


def descend(method, steps, **model):
    return gdlab.train(gdlab.make_problem(X, y, l2=L2, **model), method, steps=steps)


def test_gd_descends_at_the_linear_rate():
    curve = descend(methods.gd(1 / L), 40).curves
    gaps = curve["objective"] - f(BEST)
    assert (np.diff(curve["objective"]) <= -(curve["grad_norm"][:-1] ** 2) / (2 * L)).all()
    assert (gaps <= (1 - L2 / L) ** curve["step"] * gaps[0]).all()


@pytest.mark.parametrize(
    ("entry", "method"),
    [
        ({"use": "gd"}, methods.gd(1 / L)),
        ({"use": "gd", "momentum": 0.7}, methods.gd(0.3 / L, 0.7)),
        ({"use": "gd", "momentum": 0.7, "nesterov": True}, methods.gd(1 / L, 0.7, nesterov=True)),
        ({"use": "gd", "nesterov": True}, methods.gd(1 / L, nesterov=True)),
        (
            {"use": "gd", "momentum": "t/(t + 5)", "learning_rate": 0.5},
            methods.gd(0.5, lambda t: t / (t + 5)),
        ),
        ({"use": "gd", "line_search": "armijo"}, methods.gd(100, line_search="armijo")),
        ({"use": "gd", "average": "steps/2"}, methods.gd(1 / L, average=5)),
        ({"use": "silver"}, methods.silver(1 / L)),
    ],
)
@pytest.mark.slow_after_first
def test_a_config_fills_in_theorys_step_size_and_its_formulas(entry, method):
    close(weights_of(train(DATA, entry, model=MODEL, steps=10)), descend(method, 10).weights)


@pytest.mark.parametrize(
    ("settings", "beta", "rate"),
    [
        ({"momentum": 0.7}, lambda t: 0.7, 0.3 / L),
        ({"momentum": 0.7, "nesterov": True}, lambda t: 0.7, 1 / L),
        ({"nesterov": True}, lambda t: t / (t + 3), 1 / L),
        ({"momentum": lambda t: t / (t + 5)}, lambda t: t / (t + 5), 0.5),
    ],
)
@pytest.mark.slow_after_first
def test_proximal_momentum(settings, beta, rate):
    w = previous = np.zeros(5)
    for t in range(20):
        ahead = w + beta(t) * (w - previous)
        slope = g(ahead if settings.get("nesterov") else w)
        w, previous = shrink(ahead - rate * slope, rate * 0.05), w
    found = descend(methods.gd(rate, **settings), 20, l1=0.05).weights
    close(found, w)
    assert (found == 0).tolist() == (w == 0).tolist() and (w == 0).any()


def test_nesterov_has_the_accelerated_rate_where_gd_has_not():
    curvatures = np.geomspace(1e-5, 1, 40)
    problem = gdlab.make_problem(objective=lambda w: jnp.sum(curvatures * w**2) / 2, init=[1] * 40)
    fast, slow = (
        gdlab.train(problem, methods.gd(1, nesterov=each), steps=1000).curves["objective"][-1]
        for each in (True, False)
    )
    assert fast <= 2 * 40 / 1001**2 < slow


def test_armijo_takes_the_first_halving_that_decreases_enough():
    w, rate, passes = np.zeros(5), 50, 0
    for _ in range(10):
        rate, passes = min(2 * rate, 100), passes + 2
        while f(w - rate * g(w)) > f(w) - rate / 2 * g(w) @ g(w):
            rate, passes = rate / 2, passes + 1
        w = w - rate * g(w)
    short, long = (descend(methods.gd(100, line_search="armijo"), steps) for steps in (10, 300))
    close(short.weights, w)
    assert short.curves["passes"][-1] == passes
    assert long.curves["grad_norm"][-1] < 1e-7


def test_averaging_reports_the_mean_of_the_later_iterates():
    path = [np.zeros(5)]
    for _ in range(20):
        path.append(path[-1] - g(path[-1]) / L)
    close(descend(methods.gd(1 / L, average=True), 20).weights, np.mean(path[1:], axis=0))
    close(descend(methods.gd(1 / L, average=10), 20).weights, np.mean(path[11:], axis=0))


def test_polyak_steps_by_the_solved_optimum_and_stays_there():
    w = np.zeros(5)
    for _ in range(6):
        w = w - (f(w) - f(BEST)) / (g(w) @ g(w)) * g(w)
    results = train(DATA, {"use": "polyak"}, model=MODEL, steps=[6, 500])
    close(weights_of(results), w, 1e-8)
    assert curve_of(results, 1)["objective"][-20:].max() - f(BEST) < 1e-13


def test_silver_steps():
    root, w = np.sqrt(2), np.zeros(5)
    for factor in [root, 2, root, 2 + root, root, 2, root, 4 + 2 * root]:
        w = w - factor / L * g(w)
    close(descend(methods.silver(1 / L), 8).weights, w)
