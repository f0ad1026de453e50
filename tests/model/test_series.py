import jax
import numpy as np
import pytest

from gdlab.model.series import exp_to_zero, log1p_to_one


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_series_are_within_a_few_roundings_of_numpy(dtype):
    form = np.finfo(dtype)
    lowest = -np.log(float(form.tiny)) - 1e-3
    x = -np.r_[0, np.geomspace(1e-20, lowest, 50_000), np.linspace(0, lowest, 50_000)].astype(dtype)
    found = np.asarray(exp_to_zero(x))
    assert found.dtype == dtype and found[0] == 1
    assert np.abs(found / np.exp(x.astype(np.longdouble)) - 1).max() < 1.5 * form.eps
    x = np.geomspace(1e-30, 1, 50_000).astype(dtype)
    errors = np.asarray(log1p_to_one(x)) / np.log1p(x.astype(np.longdouble)) - 1
    assert np.abs(errors).max() < 3 * form.eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_underflows_to_zero_and_keeps_nan(dtype):
    x = np.array([-746, -1e4, -1e30, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(exp_to_zero(x), [0, 0, 0, 0, np.nan])
