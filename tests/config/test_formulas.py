import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.config.formulas import evaluate, is_arithmetic, parse

NAMES = {"n": 100, "L": 4.0, "Lb": 5.0, "mu": 0.5, "steps": 90}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1/L", 0.25),
        ("10^-3", 0.001),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2*3**2", 18),
        ("1 - 2 - 3", -4),
        ("L/sqrt(n)", 0.4),
        ("log(n)", math.log(100)),
        ("min(3, L, 1e-1) + max(1, 2)", 2.1),
        ("floor(steps/40)", 2),
    ],
)
def test_values(text, value):
    assert parse(text).resolve(NAMES) == pytest.approx(value, rel=1e-15)


def test_the_reshuffling_papers_schedule():
    curve = parse("min(1/Lb, 1/(mu + mu/3*max(0, t - floor(steps/40))))").resolve(NAMES)
    expected = [min(1 / 5, 1 / (0.5 + 0.5 / 3 * max(0, t - 2))) for t in range(90)]
    np.testing.assert_allclose(evaluate(curve.shape, curve.numbers, np.arange(90), np), expected)


def test_curves_that_differ_in_numbers_share_a_shape():
    a, b, c = (parse(f).resolve(NAMES) for f in ("1/(1 + t)", "(2/L)/(n + t)", "1/(1 - t)"))
    assert a.shape == b.shape != c.shape
    assert (a.numbers, b.numbers) == ((1, 1), (0.5, 100))


@given(
    st.recursive(
        st.sampled_from(["t", "L", "2", "0.5"]),
        lambda inner: st.builds(
            str.format,
            st.sampled_from(["({} + {})", "{} - {}", "{} * {}", "min({}, -{})", "max({}, {})"]),
            inner,
            inner,
        ),
        max_leaves=12,
    )
)
def test_agrees_with_python(text):
    value = parse(text).resolve(NAMES)
    if not isinstance(value, float):
        value = evaluate(value.shape, value.numbers, 3.0, np)
    assert value == eval(text, {"t": 3.0, "L": 4.0})


@given(st.text("0123456789.e+-*/^(), Ltnminsqr_", max_size=20))
def test_any_text_is_a_formula_or_bad_input(text):
    try:
        value = parse(text).resolve(NAMES)
    except InputError:
        return
    assert all(map(math.isfinite, getattr(value, "numbers", [value])))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/l", "Did you mean 'L'"),
        ("sqr(2)", "Did you mean 'sqrt'"),
        ("sqrt(1, 2)", "takes one value"),
        ("min(32", "put quotes around"),
        ("2L", "cannot read"),
        ("L.real", "cannot read"),
        ("__import__('os')", "cannot read"),
        ("1/(L - 4)", "divides by zero, with L = 4"),
        ("t/0", "divides by zero"),
        ("9^9^9", "not finite"),
        ("(-1)^0.5", "not finite"),
        ("9" * 400, "not finite"),
        ("1+" * 300 + "1", "at most 500 characters"),
        ("-" * 400 + "1", "at most 60 operations"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message) as caught:
        parse(text, key="here").resolve(NAMES)
    assert caught.value.key == "here"


def test_words_are_told_from_arithmetic():
    assert all(map(is_arithmetic, ["steps", "steps-1", "stpes-1", "stpes/2", "1-beta", "10^3"]))
    assert not any(map(is_arithmetic, ["armijo", "polak-ribiere", "two words", "", "l2", "a:b"]))
