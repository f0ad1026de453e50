"""Measures: the functions `f(weights, problem)` whose values make a run's curves."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError, unknown_name
from gdlab.model.features.squares import column_squares
from gdlab.model.lanczos import largest_eigenvalue
from gdlab.model.problem import Problem, norm
from gdlab.model.rows import Rows

# It gives a number. Measures that share a pass over the rows are one function, with a dict of them.
Measure = Callable[[Array, Problem], Any]


def fit(weights: Array, problem: Problem) -> dict[str, Array]:
    """The objective, the mean loss, the gradient's norm and the accuracy."""
    if problem.function is not None:
        value, gradient = problem.value_and_gradient(weights)
        loss, accuracy = problem.function(weights).astype(value.dtype), value * jnp.nan
    else:

        def term(rows: Rows) -> tuple[Array, ...]:
            scores, value, gradient = problem.terms(rows, weights)
            return value, gradient, rows.weighed(_is_wrong, scores).sum(), rows.shares.sum()

        value, gradient, wrong, shares = problem.total(term)
        loss, accuracy = value / shares, jnp.maximum(1 - wrong / shares, 0)
        if problem.loss and problem.loss.numeric_labels:
            accuracy = value * jnp.nan
        value, gradient = problem.add_penalties(weights, value, gradient)
    return {
        "objective": value + problem.nonsmooth_value(weights),
        "loss": loss,
        "grad_norm": problem.gradient_norm(weights, gradient),
        "accuracy": accuracy,
    }


def _is_wrong(scores: Array, labels: Array) -> Array:
    return (scores > 0 if scores.ndim == labels.ndim else scores.argmax(axis=-1)) != labels


def weight_norm(weights: Array, problem: Problem) -> Array:
    """‖w‖ as trained, without the intercept."""
    return norm(problem.penalised(weights))


def sharpness(weights: Array, problem: Problem) -> Array:
    """The largest eigenvalue of the smooth part's Hessian."""
    return largest_eigenvalue(partial(problem.hessian_vector, weights), weights)


def gradient_variance(weights: Array, problem: Problem) -> Array:
    """The mean of ‖g - ∇f‖² over the rows, where g is one row's own estimate of ∇f."""
    if problem.loss is None or problem.n is None:
        raise InputError("gradient_variance needs rows, and an objective has none.", "measures")
    loss = problem.loss

    def term(rows: Rows) -> tuple[Array, Array]:
        if problem.network is not None:
            squares = problem.of_each_row(rows, weights, lambda gradient: gradient @ gradient)
            return squares.sum(), problem.terms(rows, weights)[2]
        slopes = rows.weighed(loss.slopes, rows.features.times(weights))
        return column_squares(rows.features, slopes**2).sum(), rows.features.transposed_times(
            slopes
        )

    squares, gradient = problem.total(term)
    return jnp.maximum(problem.n * squares - jnp.sum(jnp.square(gradient)), 0)


# Every run has these measures, and the held-out ones on any test rows too.
ALWAYS = ("objective", "loss", "grad_norm", "accuracy")
HELD_OUT = ("loss", "accuracy")
MEASURES: dict[str, Measure] = {
    **dict.fromkeys(ALWAYS, fit),
    "weight_norm": weight_norm,
    "sharpness": sharpness,
    "gradient_variance": gradient_variance,
}
# A study fills these in, since it alone solves for the optimum.
AGAINST_THE_OPTIMUM = ("relative_gap", "squared_distance")


def builtin_measure(name: str) -> Measure:
    if name in ("gap", *AGAINST_THE_OPTIMUM):
        raise InputError(f"{name} needs the optimum, which only a study solves for.", "measures")
    if name not in MEASURES:
        known = *MEASURES, *AGAINST_THE_OPTIMUM
        others = "Your own is a function f(weights, problem)."
        raise InputError(f"{unknown_name('measure', name, known)} {others}", "measures")
    return MEASURES[name]


def measure(
    measures: Iterable[tuple[str, Measure]], weights: Array, problem: Problem
) -> dict[str, Array]:
    """Each named measure's value, with one call of each function."""
    results: dict[Measure, Any] = {}
    values = {}
    for name, function in measures:
        if function not in results:
            results[function] = function(weights, problem)
        found = results[function]
        if isinstance(found, dict) and name not in found:
            raise InputError(f"the measure {name} must return a number, not a dict.", "measures")
        values[name] = jnp.asarray(found[name] if isinstance(found, dict) else found)
    return values
