"""Coordinate descent. It keeps every row's score, so that an update reads one column alone."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from gdlab.errors import InputError, unknown_name
from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.features.columns import by_columns, fold_column
from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import at, kernel_loop, put
from gdlab.model.penalties import soft_threshold
from gdlab.model.problem import Problem
from gdlab.model.rows import Rows

ORDERS = {
    "reshuffle": lambda turn, d: jax.random.permutation(turn.key, d),
    "replacement": lambda turn, d: jax.random.randint(turn.key, (d,), 0, d, jnp.int32),
    "cyclic": lambda turn, d: jnp.arange(d),
}


def coordinate_descent(learning_rate: Rate, order: str = "reshuffle") -> Method:
    """wⱼ ← prox(wⱼ - η ∂ⱼf(w)/Lⱼ), where Lⱼ bounds the curvature along feature j.

    A step makes as many updates as there are features, and so is one pass. Under softmax a
    feature's classes move together. Nesterov, SIAM Journal on Optimization, 2012.

    Args:
        learning_rate: η, for which theory gives 1.
        order: Of the features in a step: "reshuffle", "cyclic", or "replacement" as in the paper.

    >>> result = gdlab.train(problem, coordinate_descent(1.0), steps=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    if not isinstance(order, str) or order not in ORDERS:
        raise InputError(unknown_name("order", order, ORDERS), "order")

    def init(weights: Array, problem: Problem) -> Array:
        needs.linear_scores(problem, "coordinate_descent")
        needs.smooth_loss(problem, "coordinate_descent")
        if problem.penalties.keys() - {"l1", "l2"}:
            message = "coordinate_descent takes no constraint, and no penalty but l1 and l2."
            raise InputError(f"{message} Use gd or saga.", "use")
        return _curvatures(problem, weights)

    def step(curvatures: Array, turn: Turn) -> Step:
        needs.all_rows(turn, "coordinate_descent")
        assert turn.problem.rows is not None
        rates = (turn.rate(learning_rate) / curvatures).astype(curvatures.dtype)
        update: Any = partial(_update_each, lax.fori_loop)
        if isinstance(turn.problem.rows.features, Sparse):
            # Under vmap, a loop over each run's own column would copy the scores at every entry.
            update = sequential_vmap(partial(_update_each, kernel_loop))
        features = ORDERS[order](turn, len(rates))
        return Step(update(turn.problem, turn.weights, rates, features), curvatures)

    return Method(init, step, takes_l1=True, random=order != "cyclic")


def _update_each(loop: Any, problem: Problem, weights: Array, rates: Array, order: Array) -> Array:
    rows, loss, (l2, l1) = problem.rows, problem.loss, _strengths(problem, rates)
    assert rows is not None and loss is not None
    features = by_columns(rows.features)

    def add_slopes(scores: Array, total: Array, row: Any, x: Array) -> Array:
        own = _stretch(rows, row, x)
        z = lax.dynamic_slice_in_dim(scores, row, len(x))
        return total + jnp.tensordot(x, own.weigh(loss.slopes(z, own.labels)), 1)

    def move_scores(move: Array, scores: Array, row: Any, x: Array) -> Array:
        z = lax.dynamic_slice_in_dim(scores, row, len(x)) + jnp.tensordot(x, move, 0)
        return lax.dynamic_update_slice_in_dim(scores, z, row, 0)

    def update(i: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        (weights, scores), j = carried, at(order, i)
        old, rate = at(weights, j), at(rates, j)
        slope = fold_column(features, j, partial(add_slopes, scores), at(l2, j) * old)
        new = soft_threshold(old - rate * slope, rate, at(l1, j))
        scores = fold_column(features, j, partial(move_scores, new - old), scores)
        return put(weights, j, new), scores

    return loop(0, len(order), update, (weights, rows.features.times(weights)))[0]


def _curvatures(problem: Problem, weights: Array) -> Array:
    """Each feature's Lⱼ. Any step size suits an empty column, which gets 1."""
    rows, loss = problem.rows, problem.loss
    assert rows is not None and loss is not None
    if (bound := loss.curvature_bound()) is None:
        raise InputError("coordinate_descent needs a loss of bounded curvature. Use lbfgs.", "use")
    features, zero = by_columns(rows.features), jnp.zeros((), weights.dtype)

    def add_squares(total: Array, row: Any, x: Array) -> Array:
        return total + _stretch(rows, row, x).weigh(x**2).sum()

    squares = lax.map(
        lambda j: fold_column(features, j, add_squares, zero), jnp.arange(len(weights))
    )
    curvatures = bound * squares + _strengths(problem, squares)[0]
    return jnp.where(curvatures > 0, curvatures, 1)


def _strengths(problem: Problem, like: Array) -> list[Array]:
    """Of l2 and of l1, for each feature."""
    penalised = problem.penalised(jnp.ones_like(like))
    return [penalised * (0 if each is None else each) for each in (problem.l2, problem.l1)]


def _stretch(rows: Rows, first: Any, entries: Array) -> Rows:
    """The labels and shares of the rows that these entries of a column are in."""
    labels, shares = (
        lax.dynamic_slice_in_dim(each, first, len(entries)) for each in (rows.labels, rows.shares)
    )
    return replace(rows, labels=labels, shares=shares)
