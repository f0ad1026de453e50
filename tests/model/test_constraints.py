"""What a method may ask of a problem, and the new kinds of problem without a config."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gdlab
from gdlab.errors import InputError
from gdlab.model.constraints import CONSTRAINTS
from gdlab.optimum.proximal import ConvexSet

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 3))
NUMBERS = X @ [2, -1, 0.5] + 3
LABELS = NUMBERS > 3


@pytest.mark.parametrize("name", CONSTRAINTS)
@given(seed=st.integers(0, 1000), radius=st.floats(0.01, 10))
def test_projections_equal_numpy_and_no_point_of_the_set_beats_the_vertex(name, seed, radius):
    w, gradient = np.random.default_rng(seed).normal(size=(2, 4, 3))
    with jax.enable_x64(True):
        constraint = CONSTRAINTS[name].with_numbers(radius=radius)
        projected = constraint.prox(jnp.asarray(w), 1.0)
        vertex = constraint.vertex(jnp.asarray(gradient), radius=radius)
        assert constraint(projected) == constraint(vertex) == 0
        assert constraint(1.01 * vertex) == np.inf
    expected = ConvexSet(name, (("radius", radius),)).prox(w, 1)
    np.testing.assert_allclose(projected, expected, atol=1e-12)
    dual = {"l2_ball": 2, "l1_ball": np.inf, "box": 1}[name]
    assert np.vdot(vertex, gradient) == pytest.approx(
        -radius * np.linalg.norm(gradient.ravel(), dual)
    )


def test_the_intercept_is_bound_only_when_it_is_penalised():
    box, w = {"use": "box", "lower": 0, "upper": 1}, jnp.array([5.0, -1, 0.5, 2])
    assert gdlab.make_problem(X, LABELS).project(w) is w
    assert gdlab.make_problem(X, LABELS, constraint=box).project(w).tolist() == [5, 0, 0.5, 1]
    bound = gdlab.make_problem(X, LABELS, constraint=box, penalize_intercept=True)
    assert bound.project(w).tolist() == [1, 0, 0.5, 1]


def test_a_least_squares_start_fits_the_numbers_and_is_projected(float64):
    box = {"use": "box", "radius": 1.5}
    model = {"loss": "least_squares", "init": "least_squares", "constraint": box}
    problem = gdlab.make_problem(X, NUMBERS, **model)
    first = gdlab.train(problem, gdlab.methods.gd(0.0), steps=1).curves["objective"][0]
    assert first == pytest.approx(np.mean((0.5 * X[:, 0]) ** 2) / 2)


def test_the_perceptron_refuses_labels_that_are_numbers():
    problem = gdlab.make_problem(X, NUMBERS, loss="least_squares")
    with pytest.raises(InputError, match="needs classes"):
        gdlab.train(problem, gdlab.methods.pla(1.0), steps=1)


@pytest.mark.parametrize("stored_sparse", [False, True])
def test_the_hessian_of_chosen_rows_equals_numpy(float64, stored_sparse):
    rows = RNG.normal(size=(2800, 47)) * (RNG.random((2800, 47)) < 0.15)
    given = sparse.csr_array(rows) if stored_sparse else rows
    problem = gdlab.make_problem(given, rows[:, 0], loss="least_squares", l2=0.5)
    chosen = np.array([3, 3, 2799])
    design = np.c_[np.ones(3), rows[chosen]]
    expected = design.T @ design / 3 + 0.5 * np.diag(np.arange(48) > 0)
    found = jax.jit(lambda own: own.on_rows(chosen).hessian(jnp.zeros(48)))(problem)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.slow
def test_the_minimum_has_the_multiplier_as_its_derivative_in_the_radius(float64):
    def trained(radius):
        constraint = {"use": "l2_ball", "radius": radius}
        problem = gdlab.make_problem(X, NUMBERS, loss="least_squares", constraint=constraint)
        result = gdlab.train(problem, gdlab.methods.gd(0.3), steps=300)
        return result.curves["objective"][-1], (problem.gradient(result.weights), result.curves)

    slope, (gradient, curves) = jax.grad(trained, has_aux=True)(1.0)
    assert slope == pytest.approx(-np.linalg.norm(gradient))
    assert curves["grad_norm"][-1] < 1e-9
    assert np.isnan(curves["accuracy"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraint": {"use": "l1_ball", "radius": 0}}, "above 0"),
        ({"constraint": "l1_ball"}, "needs `radius`"),
        ({"constraint": jnp.sum}, "shape"),
        ({"penalize_intercept": "yes"}, "penalize_intercept"),
        ({"loss": "least_squares", "classes": 3}, "no classes"),
        ({"loss": "least_squares", "y": np.r_[NUMBERS[1:], np.nan]}, "row 11"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        gdlab.make_problem(**{"X": X, "y": LABELS} | arguments)
