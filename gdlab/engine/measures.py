"""Measures: the functions `f(weights, problem)` whose values make a run's curves."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError, unknown_name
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


# Every run has these measures, and the held-out ones on any test rows too.
ALWAYS = ("objective", "loss", "grad_norm", "accuracy")
HELD_OUT = ("loss", "accuracy")
MEASURES: dict[str, Measure] = {
    **dict.fromkeys(ALWAYS, fit),
    "weight_norm": weight_norm,
}


def builtin_measure(name: str) -> Measure:
    if name not in MEASURES:
        others = "Your own is a function f(weights, problem)."
        raise InputError(f"{unknown_name('measure', name, MEASURES)} {others}", "measures")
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
