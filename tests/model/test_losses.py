import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax

import gdlab
from gdlab.model.losses import Loss, softmax_cross_entropy

slope = jax.grad(gdlab.cross_entropy)
derivatives = jax.jit(lambda z, y: (gdlab.cross_entropy(z, y), slope(z, y), jax.grad(slope)(z, y)))
TAIL = 4.24835425529e-18


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("z", "y", "expected"),
    [
        (-800.0, 1, (800, -1, 0)),
        (800.0, 0, (800, 1, 0)),
        (0.0, 0, (np.log(2), 0.5, 0.25)),
        (0.0, 1, (np.log(2), -0.5, 0.25)),
        (40.0, 1, (TAIL, -TAIL, TAIL)),
        (-40.0, 1, (40, -1, TAIL)),
    ],
)
def test_value_slope_and_curvature_where_other_tools_break(z, y, expected):
    np.testing.assert_allclose(derivatives(z, y), expected, rtol=1e-11)


def test_float32_keeps_its_tail():
    value, first, _ = derivatives(jnp.float32(20), 0)
    assert (value, first, value.dtype) == (20, 1, jnp.float32)


@given(st.floats(-700, 700), st.integers(0, 1))
def test_matches_scipy_at_full_relative_precision(z, y):
    margin = z if y else -z
    expected = np.logaddexp(0, -margin), (1 - 2 * y) * expit(-margin), expit(z) * expit(-z)
    np.testing.assert_allclose(derivatives(z, y), expected, rtol=4e-15)


def test_a_column_of_scores_is_not_broadcast_against_the_labels():
    with pytest.raises(gdlab.InputError, match="shape"):
        gdlab.cross_entropy(np.zeros((2, 1)), np.array([0, 1]))


def test_softmax_matches_scipy_and_keeps_a_certain_row():
    scores = np.array([[0.0, 0, 0], [1, -2, 3], [800, -800, 0], [40, 0, -800]])
    labels = np.array([1, 0, 1, 0])
    expected = -log_softmax(scores, axis=1)[np.arange(4), labels]
    np.testing.assert_allclose(softmax_cross_entropy(scores, labels), [*expected[:3], TAIL], 1e-11)


@pytest.mark.parametrize(
    ("function", "bound"),
    [
        (lambda z, y: (z - y) ** 2, 2),
        (gdlab.cross_entropy, 0.25),
        (lambda z, y: jnp.exp(z), None),
        (lambda z, y: jnp.abs(z - y), None),
    ],
)
def test_curvature_of_a_users_loss(function, bound):
    assert Loss(function).curvature_bound() == bound


@given(st.floats(-30, 30), st.floats(0, 1))
def test_a_label_may_be_a_probability(z, y):
    with jax.enable_x64(True):
        found = derivatives(z, y)
    expected = np.logaddexp(0, z) - y * z, expit(z) - y, expit(z) * expit(-z)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14)


def test_a_smoothed_label_and_a_whole_number_as_the_score():
    assert gdlab.cross_entropy(2.0, 0.1) == pytest.approx(1.926928011)
    assert gdlab.cross_entropy(2, 0.1) == pytest.approx(1.926928011)
    assert jax.grad(gdlab.cross_entropy, 1)(2.0, 1.0) == -2


def test_infinite_scores_cost_nothing_or_everything():
    scores, labels = np.array([np.inf, -np.inf, np.inf, -np.inf]), np.array([1, 0, 0, 1])
    np.testing.assert_array_equal(gdlab.cross_entropy(scores, labels), [0, 0, np.inf, np.inf])


@pytest.mark.parametrize("labels", [[1, 2], [-0.5, 1], [np.nan, 0]])
def test_labels_that_are_no_probabilities_are_refused(labels):
    with pytest.raises(gdlab.InputError, match="a label is from 0 to 1"):
        gdlab.cross_entropy(np.zeros(2), np.array(labels))
