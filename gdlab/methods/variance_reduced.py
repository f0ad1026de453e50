"""SGD with a correction that vanishes at the optimum, so that a constant step size gets there."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.lazy import Iterate
from gdlab.model.features.dense import take_rows
from gdlab.model.problem import Problem

# For a batch of up to this many rows, comparing all pairs takes less time than sorting.
MOST_COMPARED = 128


class SvrgState(NamedTuple):
    iterate: Iterate  # its mean is the loss's gradient at the anchor, on all rows
    anchor: Array


def svrg(learning_rate: Rate, inner_steps: Array | float | None = None) -> Method:
    """w ← prox(w - η (g(w) - g(a) + ∇f(a))), with the anchor a moved to w every `inner_steps`.

    Johnson and Zhang, NeurIPS 2013. By default the anchor moves once an epoch.

    Args:
        learning_rate: η, as a number or a function of the step t.
        inner_steps: The steps between full gradients.

    >>> result = gdlab.train(problem, svrg(0.2), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.numbers(inner_steps=inner_steps)

    def init(weights: Array, problem: Problem) -> SvrgState:
        needs.data(problem, "svrg")
        return SvrgState(Iterate.of(weights, problem, jnp.zeros_like(weights)), weights)

    def move_anchor(state: SvrgState, turn: Turn) -> Step:
        weights = state.iterate.weights(turn.weights)
        mean = turn.problem.keeping().gradient(weights)
        return Step(weights, SvrgState(Iterate.of(weights, turn.problem, mean), weights), 1)

    def step(state: SvrgState, turn: Turn) -> Step:
        (iterate, anchor), rows, loss = state, turn.batch.rows, turn.batch.loss
        assert rows is not None and loss is not None
        now, then = (loss.slopes(z, rows.labels) for z in iterate.scores(turn, anchor))
        stored, iterate = iterate.descend(turn, turn.rate(learning_rate), rows.weigh(now - then))
        return Step(stored, SvrgState(iterate, anchor), turn.share)

    period = None if inner_steps is None else lambda problem: inner_steps
    return Method(
        init,
        step,
        _weights,
        takes_l1=True,
        random=False,
        renew=move_anchor,
        period=period,
        batch_size=1,
    )


class SagaState(NamedTuple):
    iterate: Iterate  # its mean is the loss's gradient, made of the slopes
    slopes: Array  # each row's, when it was last drawn


def saga(learning_rate: Rate) -> Method:
    """w ← prox(w - η (g(w) - the batch's stored gradient + the mean of all stored gradients)).

    Defazio, Bach and Lacoste-Julien, NeurIPS 2014. A row's gradient is stored as its slope alone.

    Args:
        learning_rate: η, as a number or a function of the step t.

    >>> result = gdlab.train(problem, saga(0.2), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def init(weights: Array, problem: Problem) -> SagaState:
        needs.data(problem, "saga")
        slopes = jnp.zeros_like(weights, shape=(problem.padded_rows, *weights.shape[1:]))
        return SagaState(Iterate.of(weights, problem, jnp.zeros_like(weights)), slopes)

    def step(table: SagaState, turn: Turn) -> Step:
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
        return Step(stored, SagaState(iterate, stored_slopes))

    return Method(init, step, _weights, takes_l1=True, random=False, batch_size=1)


def _weights(stored: Array, state: SvrgState | SagaState, problem: Problem) -> Array:
    return state.iterate.weights(stored)


def _repeats(rows: Array) -> Array:
    """How often each row is in its batch, which sampling with replacement can make more than 1."""
    if len(rows) <= MOST_COMPARED:
        return (rows[:, None] == rows).sum(axis=1)
    ordered = jnp.sort(rows)
    return jnp.searchsorted(ordered, rows, "right") - jnp.searchsorted(ordered, rows, "left")
