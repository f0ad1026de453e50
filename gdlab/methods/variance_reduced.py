"""SGD with a correction that vanishes at the optimum, so that a constant step size gets there."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.lazy import Iterate
from gdlab.model.batching import update_if_any
from gdlab.model.dense import Dense, take_rows
from gdlab.model.kernels import FOR_CPU
from gdlab.model.problem import Problem


class Anchored(NamedTuple):
    iterate: Iterate  # its mean is the loss's gradient at the anchor, on all rows
    anchor: Array


def svrg(learning_rate: Rate, inner_steps: Array | float | None = None) -> Method:
    """w ← prox(w - η (g(w) - g(a) + ∇f(a))), with the anchor a moved to w every `inner_steps`.

    Johnson and Zhang, NeurIPS 2013. By default the anchor moves once an epoch.
    """
    needs.numbers(inner_steps=inner_steps)

    def init(weights: Array, problem: Problem) -> Anchored:
        needs.data(problem, "svrg")
        return Anchored(Iterate.of(weights, problem, jnp.zeros_like(weights)), weights)

    def step(state: Anchored, turn: Turn) -> Step:
        problem, rows = turn.problem, turn.batch.rows
        assert rows is not None and turn.rows is not None and problem.n is not None
        assert problem.loss is not None
        period = -(-problem.n // len(turn.rows)) if inner_steps is None else inner_steps
        due = lax.rem(turn.t, jnp.maximum(period, 1).astype(turn.t.dtype)) == 0

        before = turn.weights, state
        stored, (iterate, anchor) = update_if_any(due, _moved, before, (due, problem))
        turn = replace(turn, weights=stored)
        now, then = (problem.loss.slopes(z, rows.labels) for z in iterate.scores(turn, anchor))
        stored, iterate = iterate.descend(turn, turn.rate(learning_rate), rows.weigh(now - then))
        return Step(stored, Anchored(iterate, anchor), turn.share + due)

    return Method(init, step, _weights, takes_l1=True, random=False)


def _moved(before: tuple[Array, Anchored], more: tuple[Array, Problem]) -> tuple[Array, Anchored]:
    """The weights and the state with a new anchor, where that is due."""
    (stored, state), (due, problem) = before, more
    weights = state.iterate.weights(stored)
    anchor = jnp.where(due, weights, state.anchor)
    return weights, Anchored(Iterate.of(weights, problem, _loss_gradient(problem, anchor)), anchor)


def _loss_gradient(problem: Problem, weights: Array) -> Array:
    """On all rows. Single-row steps compile as one kernel, which a matrix product cannot be in."""
    problem = replace(problem, l2=None)
    assert problem.rows is not None
    if not (problem.batch_size == 1 and isinstance(problem.rows.features, Dense) and FOR_CPU.value):
        return problem.gradient(weights)

    def add(row: Array, total: Array) -> Array:
        return total + problem.batch(row[None], 1).gradient(weights)

    return lax.fori_loop(0, problem.padded_rows, add, jnp.zeros_like(weights))


class Table(NamedTuple):
    iterate: Iterate  # its mean is the loss's gradient, made of the slopes
    slopes: Array  # each row's, when it was last drawn


def saga(learning_rate: Rate) -> Method:
    """w ← prox(w - η (g(w) - the batch's stored gradient + the mean of all stored gradients)).

    Defazio, Bach and Lacoste-Julien, NeurIPS 2014. A row's gradient is stored as its slope alone.
    """

    def init(weights: Array, problem: Problem) -> Table:
        needs.data(problem, "saga")
        slopes = jnp.zeros_like(weights, shape=(problem.padded_rows, *weights.shape[1:]))
        return Table(Iterate.of(weights, problem, jnp.zeros_like(weights)), slopes)

    def step(table: Table, turn: Turn) -> Step:
        rows, drawn, loss = turn.batch.rows, turn.rows, turn.problem.loss
        assert rows is not None and loss is not None and drawn is not None
        unscaled = turn.problem.batch(drawn, 1).rows
        assert unscaled is not None
        slopes = loss.slopes(table.iterate.scores(turn)[0], rows.labels)
        change = once = slopes - take_rows(table.slopes, drawn)
        if len(drawn) > 1:
            once = (change.T / _repeats(drawn).astype(change.dtype)).T
        stored_slopes = table.slopes.at[drawn].add(
            once, mode="promise_in_bounds", wrap_negative_indices=False
        )
        stored, iterate = table.iterate.descend(
            turn, turn.rate(learning_rate), rows.weigh(change), unscaled.weigh(once)
        )
        return Step(stored, Table(iterate, stored_slopes))

    return Method(init, step, _weights, takes_l1=True, random=False)


def _weights(stored: Array, state: Anchored | Table, problem: Problem) -> Array:
    return state.iterate.weights(stored)


def _repeats(rows: Array) -> Array:
    """How often each row is in its batch, which sampling with replacement can make more than 1."""
    ordered = jnp.sort(rows)
    return jnp.searchsorted(ordered, rows, "right") - jnp.searchsorted(ordered, rows, "left")
