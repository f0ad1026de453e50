"""SGD with a correction that vanishes at the optimum, so that a constant step size gets there."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import coins, needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.lazy import Iterate, change_since, descended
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
    needs.not_negative(inner_steps=inner_steps)

    def init(weights: Array, problem: Problem) -> SvrgState:
        needs.data(problem, "svrg")
        return SvrgState(Iterate.of(weights, problem, jnp.zeros_like(weights)), weights)

    def move_anchor(state: SvrgState, turn: Turn) -> Step:
        weights = state.iterate.weights(turn.weights)
        return Step(weights, _anchored(weights, weights, turn.problem), 1)

    def step(state: SvrgState, turn: Turn) -> Step:
        (iterate, anchor), rows = state, turn.batch.rows
        assert rows is not None
        if turn.problem.network is not None:
            estimate = iterate.mean + change_since(anchor, turn)
            return Step(descended(turn, turn.rate(learning_rate), estimate), state, turn.share)
        now, then = iterate.slopes(turn, anchor)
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


class LooplessState(NamedTuple):
    svrg: SvrgState
    next_anchor: Array
    due: Array  # the step from which it is the anchor


def loopless_svrg(learning_rate: Rate, p: Array | float | None = None) -> Method:
    """`svrg`, in which each step has the chance p of moving the anchor to the w that it leaves.

    Kovalev, Horváth and Richtárik, ALT 2020.

    Args:
        learning_rate: η, for which theory gives 1/(6 Lmax).
        p: The default is b/n on batches of b rows.

    >>> result = gdlab.train(problem, loopless_svrg(0.2), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.chances(p=p)
    inner = svrg(learning_rate)

    def init(weights: Array, problem: Problem) -> LooplessState:
        return LooplessState(inner.init(weights, problem), weights, jnp.zeros((), int))

    def step(state: LooplessState, turn: Turn) -> Step:
        chance, heads = coins.once_an_epoch(turn.problem) if p is None else p, turn.t == state.due

        def move_anchor(run: tuple[Array, LooplessState]) -> tuple[Array, LooplessState]:
            weights, anchor = _weights(run[0], run[1].svrg, turn.problem), run[1].next_anchor
            moved = _anchored(weights, anchor, turn.problem)
            return weights, LooplessState(moved, anchor, coins.next_heads(turn, chance))

        def keep_weights(run: tuple[Array, LooplessState]) -> tuple[Array, LooplessState]:
            return run[0], run[1]._replace(next_anchor=_weights(run[0], run[1].svrg, turn.problem))

        run = coins.seldom(heads, move_anchor, (turn.weights, state), turn)
        stored, state = coins.seldom(turn.t + 1 == run[1].due, keep_weights, run, turn)
        stored, stepped, *_ = inner.step(state.svrg, replace(turn, weights=stored))
        return Step(stored, state._replace(svrg=stepped), turn.share + heads)

    return Method(
        init,
        step,
        output=lambda stored, state, problem: _weights(stored, state.svrg, problem),
        takes_l1=True,
        batch_size=1,
    )


def _anchored(weights: Array, anchor: Array, problem: Problem) -> SvrgState:
    return SvrgState(Iterate.of(weights, problem, problem.keeping().gradient(anchor)), anchor)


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
        needs.linear_scores(problem, "saga")
        slopes = jnp.zeros_like(weights, shape=(problem.padded_rows, *weights.shape[1:]))
        return SagaState(Iterate.of(weights, problem, jnp.zeros_like(weights)), slopes)

    def step(table: SagaState, turn: Turn) -> Step:
        rows, drawn = turn.batch.rows, turn.rows
        assert rows is not None and drawn is not None
        unscaled = turn.problem.batch(drawn, 1).rows
        assert unscaled is not None
        (slopes,) = table.iterate.slopes(turn)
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
