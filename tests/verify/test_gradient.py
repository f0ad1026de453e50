import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen_der

import gdlab
from experiments import planted_mistakes as planted
from gdlab.testing import assert_gradient

rng = np.random.default_rng(0)
X = np.c_[np.ones(50), rng.normal(size=(50, 4))]
Y = rng.integers(2, size=50).astype(float)
W = rng.normal(size=5)


def objective(w):
    return gdlab.cross_entropy(X @ w, Y).mean() + planted.L2 / 2 * jnp.sum(w[1:] ** 2)


def check(gradient, w=W):
    return gdlab.check_gradient(objective, lambda w: gradient(w, X, Y), w)


@pytest.mark.parametrize("w", [W, 0 * W, 300 * W, W.astype(np.float32), list(W), [1, 0, 2, 0, -1]])
@pytest.mark.slow_after_first
def test_a_right_gradient_passes(w):
    report = check(planted.right, w)
    assert report.ok and report, report
    assert report.kinds == ()


def test_the_taylor_slope_is_2_for_a_right_gradient_and_1_for_a_wrong_one():
    assert check(planted.right).taylor.slope == pytest.approx(2, abs=0.02)
    assert check(planted.no_penalty).taylor.slope == pytest.approx(1, abs=0.02)


NEED_THE_DATA = {
    "zeros_in_the_signed_formula",
    "intercept_not_in_scores",
    "extra_sigmoid_derivative",
}
SHOWS_AT = {"overflow": 1000 * W, "kink": 0 * W}


@pytest.mark.parametrize("gradient", planted.PLANTED, ids=lambda f: f.__name__)
@pytest.mark.slow_after_first
def test_a_planted_mistake_is_caught_and_named(gradient):
    kind = planted.PLANTED[gradient]
    report = check(gradient, SHOWS_AT.get(kind, W))
    assert not report.ok
    if gradient is not planted.probabilities_clipped:
        assert report.kinds == ("unknown" if gradient.__name__ in NEED_THE_DATA else kind,)


def test_the_words_say_what_the_factor_is_and_which_coordinates_are_wrong():
    assert "With 50 rows that is n" in check(planted.times_n).diagnosis
    assert "With 50 rows that is 1/n" in check(planted.divided_by_n_twice).diagnosis
    assert "wrong: x[1], x[2]." in check(planted.two_coordinates_swapped).diagnosis
    assert "Cannot tell" in (words := check(planted.tanh_for_sigmoid).diagnosis)
    assert words.count("should be") == 5


def test_a_mistake_that_hides_at_x_is_found_around_it():
    report = check(planted.no_penalty, 0 * W)
    assert report.kinds == ("missing penalty",)
    assert "does not show at x itself" in report.diagnosis


@settings(max_examples=10)
@given(st.integers(0, 4), st.floats(-6, 2), st.sampled_from([-1, 1]))
@pytest.mark.slow
def test_one_wrong_coordinate_is_named_however_small_its_error(i, exponent, sign):
    factors = 1 + sign * 10**exponent * (np.arange(5) == i)
    report = check(lambda *arrays: factors * planted.right(*arrays))
    assert not report.ok
    assert f"wrong: x[{i}]." in report.diagnosis or report.kinds == ("missing intercept",)


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def branching(x):
    return x[0] ** 2 if x[0] > 0 else -x[0]


@jax.jit
def looping(x):
    return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x), (0, 1 + 0 * x))[1]


A = np.array([[2.0, 1.0], [0.5, 3.0]])
HARD = {
    "at a minimum of value 0": (rosenbrock, rosen_der, np.ones(4)),
    "linear": (lambda x: 3 * x.sum(), lambda x: 3 + 0 * x, W),
    "constant": (lambda x: 0 * x.sum() + 1, lambda x: 0 * x, W),
    "no curvature": (lambda x: jnp.sin(x), np.cos, np.array(0.0)),
    "cancelling": (lambda x: (1 - jnp.cos(x)).sum(), np.sin, 1e-3 * W),
    "a large offset": (lambda x: 1e4 + (x**2).sum(), lambda x: 2 * x, W),
    "oscillating": (lambda x: jnp.sin(100 * x).sum(), lambda x: 100 * np.cos(100 * x), W),
    "near a pole": (lambda x: jnp.log(x - 1).sum(), lambda x: 1 / (x - 1), 1.01 + W**2 / 9),
    "tiny arguments": (lambda x: jnp.log(x).sum(), lambda x: 1 / x, 1e-12 * np.abs(W)),
    "steep": (lambda x: jnp.exp(20 * x).sum(), lambda x: 20 * np.exp(20 * x), W),
    "flat": (lambda x: jnp.maximum(1 - x, 0).sum(), lambda x: -1.0 * (x < 1), 2 + np.abs(W)),
    "saturated": (
        lambda x: jnp.log(1 + jnp.exp(-x)),
        lambda x: planted.sigmoid(x) - 1,
        30 + 0 * W[0],
    ),
    "a matrix": (lambda a: jnp.linalg.slogdet(a)[1], lambda a: np.linalg.inv(a).T, A),
    "a Python branch": (branching, lambda x: 2 * x, np.array([1.5])),
    "a while loop": (looping, lambda x: 3 * x**2, np.array(1.5)),
    "a gradient that uses .at": (lambda x: x[0] ** 2, lambda x: (0 * x).at[0].set(2 * x[0]), W),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow_after_first
def test_awkward_functions_raise_no_false_alarm_and_hide_no_mistake(name, dtype):
    f, gradient, x = HARD[name]
    x = x.astype(dtype)
    assert_gradient(f, gradient, x)
    if name != "a while loop":
        assert_gradient(f, x)
    assert not gdlab.check_gradient(f, lambda x: 1.1 * gradient(x) + 0.01, x)


def test_a_pytree_names_its_wrong_leaf():
    def f(p):
        return jnp.sum(jnp.tanh(p["w"] @ p["v"][0] + p["b"]))

    point = {"w": A, "b": 0.3, "v": [np.array([0.1, -0.4])]}
    assert_gradient(f, jax.grad(f), point)
    report = gdlab.check_gradient(f, lambda p: jax.grad(f)(p) | {"b": 0.5}, point)
    assert "wrong: x['b']." in report.diagnosis
    assert gdlab.check_gradient(f, lambda p: {"w": A}, point).kinds == ("shape",)
    assert gdlab.check_gradient(f, lambda p: None, point).kinds == ("shape",)


def with_rule(kind, factor):
    def plain(x):
        return jnp.sum(jnp.sin(x))

    if kind == "vjp":
        f = jax.custom_vjp(plain)
        f.defvjp(lambda x: (plain(x), x), lambda x, up: (factor * up * jnp.cos(x),))
    else:
        f = jax.custom_jvp(plain)
        f.defjvps(lambda dx, _, x: jnp.sum(factor * jnp.cos(x) * dx))
    return f


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_a_custom_rule_is_tested_against_the_values(kind):
    assert gdlab.check_gradient(with_rule(kind, 1), x=W).ok
    assert gdlab.check_gradient(with_rule(kind, -1), None, W).kinds == ("sign",)
    assert gdlab.check_gradient(with_rule(kind, 1 + 1e-6), W).kinds == ("factor",)
    # Agreeing with a wrong rule does not make a gradient right, nor differing from it wrong.
    assert not gdlab.check_gradient(with_rule(kind, 2), lambda x: 2 * np.cos(x), W).ok
    assert gdlab.check_gradient(with_rule(kind, 2), np.cos, W).ok


def test_one_wrong_coordinate_of_a_custom_rule_is_caught_among_a_thousand():
    x = np.random.default_rng(1).normal(size=1000)
    assert not gdlab.check_gradient(with_rule("vjp", 1 + (np.arange(1000) == 7)), x)


def test_autodiff_that_is_wrong_at_0_is_not_believed():
    def f(z):
        return jnp.sum(jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z))))

    assert gdlab.check_gradient(f, np.zeros(2)).kinds == ("kink",)
    report = gdlab.check_gradient(f, planted.sigmoid, np.zeros(2))
    assert report.ok and "Autodiff of f is wrong" in report.diagnosis


def test_at_a_true_kink_any_slope_between_the_two_passes():
    x = np.array([0.0, 1.0, -2.0])
    report = gdlab.check_gradient(lambda x: jnp.abs(x).sum(), np.sign, x)
    assert report.ok and "kink" in report.diagnosis
    for wrong in (lambda x: x / np.abs(x), lambda x: np.sign(x) + 1.5 * (x == 0)):
        assert gdlab.check_gradient(lambda x: jnp.abs(x).sum(), wrong, x).kinds == ("kink",)


def test_a_gradient_may_overwrite_its_argument_and_global_state_is_left_alone():
    x = W.copy()
    assert_gradient(lambda x: (x**2).sum(), lambda x: np.multiply(x, 2, out=x), x)
    assert (x == W).all() and not jax.enable_x64.value


def test_assert_gradient_raises_the_diagnosis():
    with pytest.raises(AssertionError, match="sign is flipped"):
        assert_gradient(objective, lambda w: planted.flipped_sign(w, X, Y), W)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (jnp.sin, W, "scalar"),
        (lambda x: jnp.log(x).sum(), -np.abs(W), "finite"),
        (jnp.sum, W * np.nan, "finite"),
        (jnp.sum, W + 1j, "float32 or float64"),
        (jnp.sum, {}, "no numbers"),
        (jnp.sum, None, "call check_gradient"),
    ],
)
def test_bad_input(f, x, message):
    with pytest.raises(gdlab.InputError, match=message):
        gdlab.check_gradient(f, np.cos, x)
