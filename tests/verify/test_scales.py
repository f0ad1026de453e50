"""`check_gradient` at points whose coordinates differ by many orders of magnitude."""

import jax.numpy as jnp
import numpy as np
import pytest

import gdlab


def logarithms(p):
    return jnp.log(p[:2]).sum() + (p[2:] ** 2).sum()


def slopes(p):
    return np.r_[1 / p[:2], 2 * p[2:]]


def point(size, dtype):
    return np.array([size, 3 * size, 0.5, 0.9], dtype)


SIZES = [(1e-3, "f8"), (1e-9, "f8"), (1e-19, "f8"), (1e-100, "f8"), (1e12, "f8"), (1e-19, "f4")]


@pytest.mark.parametrize(("size", "dtype"), SIZES)
@pytest.mark.parametrize("gradient", [None, slopes])
def test_right_slopes_pass(gradient, size, dtype):
    report = gdlab.check_gradient(logarithms, gradient, point(size, dtype))
    assert report.ok, report


@pytest.mark.parametrize(("size", "dtype"), SIZES)
def test_zeroed_slopes_are_named(size, dtype):
    x = point(size, dtype)
    report = gdlab.check_gradient(logarithms, lambda p: slopes(p) * [0, 0, 1, 1], x)
    assert report.diagnosis.startswith("Only 2 of 4 coordinates are wrong: x[0]"), report
    assert not gdlab.check_gradient(logarithms, lambda p: slopes(p) * [1, 1, 0, 0], x)


@pytest.mark.parametrize("f", [jnp.sqrt, jnp.exp, lambda p: p * jnp.log(p), lambda p: 1 / p])
def test_autodiff_of_other_functions_passes_near_zero(f):
    report = gdlab.check_gradient(lambda p: f(p).sum(), point(1e-25, "f8"))
    assert report.ok, report


def test_a_huge_factor_is_not_taken_for_a_count_of_rows():
    report = gdlab.check_gradient(logarithms, lambda p: 1e12 * slopes(p), point(0.1, "f8"))
    assert report.diagnosis == "It is off by a constant factor of 1e+12."
