"""SGD with a correction that vanishes at the optimum, so that a constant step size gets there."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.batching import any_run
from gdlab.model.dense import take_rows
from gdlab.model.problem import Problem


class Anchor(NamedTuple):
    weights: Array
    gradient: Array  # of the loss, on all rows


def svrg(learning_rate: Rate, inner_steps: Array | float | None = None) -> Method:
    """w ← prox(w - η (g(w) - g(a) + ∇f(a))), with the anchor a moved to w every `inner_steps`.

    Johnson and Zhang, NeurIPS 2013. By default the anchor moves once an epoch.
    """
    needs.numbers(inner_steps=inner_steps)

    def init(weights: Array, problem: Problem) -> Anchor:
        return Anchor(weights, jnp.zeros_like(weights))

    def step(anchor: Anchor, turn: Turn) -> Step:
        problem, weights, rows = turn.problem, turn.weights, turn.batch.rows
        assert rows is not None and turn.rows is not None and problem.n is not None
        assert problem.loss is not None
        period = -(-problem.n // len(turn.rows)) if inner_steps is None else inner_steps
        due = lax.rem(turn.t, jnp.maximum(period, 1).astype(turn.t.dtype)) == 0

        def moved(_: Array, anchor: Anchor) -> Anchor:
            # Unless the gradient depends on the loop's state, XLA hoists it out, into every step.
            at = jnp.where(due, weights, anchor.weights)
            return Anchor(at, _loss_gradient(replace(turn, weights=at)))

        # A loop of no or one iteration works in place, where a `cond` copies its operands.
        anchor = lax.fori_loop(0, any_run(due).astype(jnp.int32), moved, anchor)
        now, then = (
            problem.loss.slopes(rows.features.times(at), rows.labels)
            for at in (weights, anchor.weights)
        )
        estimate = rows.features.transposed_times(rows.weigh(now - then)) + anchor.gradient
        return Step(_descend(turn, learning_rate, estimate), anchor, turn.share + due)

    return Method(init, step, takes_l1=True, random=False)


def _loss_gradient(turn: Turn) -> Array:
    """On all rows. Single-row steps compile as one kernel, which a matrix product cannot be in."""
    problem, weights = replace(turn.problem, l2=None), turn.weights
    if turn.rows is None or len(turn.rows) > 1:
        return problem.gradient(weights)

    def add(row: Array, total: Array) -> Array:
        return total + problem.batch(row[None], 1).gradient(weights)

    assert problem.rows is not None
    return lax.fori_loop(0, len(problem.rows.labels), add, jnp.zeros_like(weights))


class Table(NamedTuple):
    slopes: Array  # each row's, when it was last drawn
    gradient: Array  # of the loss, made of those slopes
    coming: Array  # the slope of the next step's row, where a batch is one row


def saga(learning_rate: Rate) -> Method:
    """w ← prox(w - η (g(w) - the batch's stored gradient + the mean of all stored gradients)).

    Defazio, Bach and Lacoste-Julien, NeurIPS 2014. A row's gradient is stored as its slope alone.
    """

    def init(weights: Array, problem: Problem) -> Table:
        needs.data(problem, "saga")
        assert problem.rows is not None
        slopes = jnp.zeros_like(weights, shape=(len(problem.rows.labels), *weights.shape[1:]))
        return Table(slopes, jnp.zeros_like(weights), slopes[:1])

    def step(table: Table, turn: Turn) -> Step:
        rows, drawn, loss = turn.batch.rows, turn.rows, turn.problem.loss
        assert rows is not None and loss is not None
        assert drawn is not None and turn.next_rows is not None
        slopes = loss.slopes(rows.features.times(turn.weights), rows.labels)
        coming, unscaled = table.coming, turn.problem.batch(drawn, 1).rows
        assert unscaled is not None
        if len(drawn) == 1:
            # XLA copies the whole table unless every read of it comes after the write.
            stored = lax.dynamic_update_slice_in_dim(
                table.slopes, slopes, drawn[0].astype(jnp.uint32), 0
            )
            change, coming = take_rows(stored, drawn) - coming, take_rows(stored, turn.next_rows)
            once = change
        else:
            change = slopes - take_rows(table.slopes, drawn)
            once = (change.T / _repeats(drawn).astype(change.dtype)).T
            stored = table.slopes.at[drawn].add(once, mode="promise_in_bounds")
        estimate = rows.features.transposed_times(rows.weigh(change)) + table.gradient
        gradient = table.gradient + rows.features.transposed_times(unscaled.weigh(once))
        return Step(_descend(turn, learning_rate, estimate), Table(stored, gradient, coming))

    return Method(init, step, takes_l1=True, random=False)


def _repeats(rows: Array) -> Array:
    """How often each row is in its batch, which sampling with replacement can make more than 1."""
    ordered = jnp.sort(rows)
    return jnp.searchsorted(ordered, rows, "right") - jnp.searchsorted(ordered, rows, "left")


def _descend(turn: Turn, learning_rate: Rate, loss_gradient: Array) -> Array:
    problem, rate = turn.problem, turn.rate(learning_rate)
    gradient = problem.add_l2(turn.weights, jnp.zeros(()), loss_gradient)[1]
    return problem.prox(turn.weights - rate * gradient, rate)
