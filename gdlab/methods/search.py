"""Line searches, and knowing when rounding leaves nothing to search for."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods.base import Turn
from gdlab.model.problem import Problem

SUFFICIENT_DECREASE = 1e-4
SUFFICIENT_FLATTENING = 0.9
MOST_TRIALS = 60


class Point(NamedTuple):
    weights: Array
    value: Array  # with the l1 penalty
    gradient: Array  # without it


def evaluate(problem: Problem, weights: Array) -> Point:
    value, gradient = problem.value_and_gradient(weights)
    return Point(weights, value + problem.nonsmooth_value(weights), gradient)


def choose(condition: Array, this: Any, that: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, that)


def rounding(problem: Problem, value: Array) -> Array:
    """The least change of the objective that means anything. A mean loss is measured against 1."""
    floor = 0 if problem.rows is None else problem.total(lambda rows: rows.shares.sum())
    return jnp.finfo(value.dtype).eps * (jnp.abs(value) + floor)


def slope_along(problem: Problem, start: Point, direction: Array) -> Array:
    """The change in the objective that a whole step would make, if its smooth part were linear."""
    slope = jnp.vdot(start.gradient, direction)
    if problem.l1 is None:
        return slope
    growth = jnp.abs(start.weights + direction) - jnp.abs(start.weights)
    return slope + problem.l1 * problem.penalised(growth).sum()


class _Bracket(NamedTuple):
    done: Array
    trials: Array
    length: Array  # to try next
    short: Array  # the longest that was too short
    long: Array  # the shortest that was too long
    best: Point


def wolfe(problem: Problem, start: Point, direction: Array, noise: Array) -> tuple[Point, Array]:
    """A point that meets the weak Wolfe conditions, trying a whole step first, and the trials made.

    Where none does, it is the furthest point that decreased the objective, or else the start.
    """
    slope = slope_along(problem, start, direction)
    smooth_slope = jnp.vdot(start.gradient, direction)

    def trial(bracket: _Bracket) -> _Bracket:
        _, trials, length, short, long, best = bracket
        point = evaluate(problem, start.weights + length * direction)
        rise = point.value - start.value
        flattening = jnp.vdot(point.gradient, direction) - smooth_slope
        # Where rounding hides the decrease, the slopes still show it (Hager and Zhang, 2005).
        hidden = (rise <= 16 * noise) & (flattening <= -1.8 * slope)
        lower = jnp.isfinite(flattening) & ((rise <= SUFFICIENT_DECREASE * length * slope) | hidden)
        flat = flattening >= (SUFFICIENT_FLATTENING - 1) * slope
        if problem.l1 is not None:  # beyond a whole step, the zeros would be lost
            flat |= (length == 1) & (problem.l1 > 0)
        done = jnp.where(lower, flat, ~(-slope > noise)) | ~(slope < 0)
        short, long = jnp.where(lower, length, short), jnp.where(lower, long, length)
        # Ever bolder, since a flat stretch can put the scale off by hundreds of digits.
        factor = jnp.exp2(1.0 + trials // 2).astype(length.dtype)
        between = jnp.where(short > 0, jnp.sqrt(short) * jnp.sqrt(long), long / factor)
        length = jnp.where(jnp.isinf(long), short * factor, between)
        return _Bracket(done, trials + 1, length, short, long, choose(lower, point, best))

    one, zero, infinity = jnp.array([1, 0, jnp.inf], slope.dtype)
    first = _Bracket(jnp.array(False), jnp.zeros((), int), one, zero, infinity, start)
    last = lax.while_loop(_searching, trial, first)
    return last.best, last.trials


class Backtracked(NamedTuple):
    done: Array
    trials: Array
    weights: Array
    rate: Array
    clear: Array  # whether the decrease stood clear of rounding


def _searching(search: _Bracket | Backtracked) -> Array:
    return ~search.done & (search.trials < MOST_TRIALS)


def backtrack(turn: Turn, rate: Array) -> Backtracked:
    """Halves the rate until a proximal step d has f(w + d) ≤ f(w) + g·d + ‖d‖²/(2 rate).

    Without l1 that is Armijo's rule with a constant of 1/2.
    """
    batch, noise = turn.batch, 4 * rounding(turn.batch, turn.value)

    def trial(search: Backtracked) -> Backtracked:
        rate = search.rate / 2
        weights = batch.prox(turn.weights - rate * turn.gradient, rate)
        move = weights - turn.weights
        room = jnp.vdot(move, move) / (2 * rate)
        fits = batch.value(weights) - turn.value <= jnp.vdot(turn.gradient, move) + room + noise
        return Backtracked(fits | ~(rate > 0), search.trials + 1, weights, rate, room > 16 * noise)

    no = jnp.array(False)
    first = Backtracked(no, jnp.zeros((), int), turn.weights, 2 * rate, no)
    return lax.while_loop(_searching, trial, first)


def count_idle(idle: Array, promised: Array, noise: Array) -> Array:
    """How many steps in a row promised less than rounding. One far below it counts for many."""
    negligible = jnp.abs(promised) <= noise * jnp.finfo(noise.dtype).eps ** 0.5
    return jnp.where(negligible, 1000, jnp.where(jnp.abs(promised) <= noise, idle + 1, 0))
