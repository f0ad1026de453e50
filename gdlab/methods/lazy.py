"""Plain SGD on uncentred sparse rows, at the cost of the batch's non-zeros.

The l2 penalty shrinks every weight at every step. Keeping the weights as scale × stored turns that
into one multiplication (Bottou, "Stochastic Gradient Descent Tricks", 2012).
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.batching import any_run, runs_last
from gdlab.model.problem import Problem
from gdlab.model.sparse import SparseBatch

# The scale is folded into the stored weights when it leaves this range, far inside float32's.
SCALE_RANGE = 1e-9, 1e9


def lazy_sgd(learning_rate: Rate) -> Method:
    """The same iterates as `gd` with a batch size, up to rounding."""

    def init(weights: Array, problem: Problem) -> Array | None:
        return None if problem.l2 is None else jnp.ones((), weights.dtype)

    def step(scale: Any, turn: Turn) -> Step:
        problem, stored, rate = turn.batch, turn.weights, turn.rate(learning_rate)
        rows = problem.rows
        assert rows is not None and problem.loss is not None
        assert isinstance(rows.features, SparseBatch)
        scores = rows.features.times(stored)
        if problem.l2 is None:
            moves = -rate * rows.weigh(problem.loss.slopes(scores, rows.labels))
            return Step(rows.features.add_to(stored, moves))
        moves = -rate * rows.weigh(problem.loss.slopes(scale * scores, rows.labels))
        intercept = scale * stored[0]
        scale = scale * (1 - rate * problem.l2)
        fold = any_run((jnp.abs(scale) < SCALE_RANGE[0]) | (jnp.abs(scale) > SCALE_RANGE[1]))
        stored = _multiply_if(fold, stored, jnp.broadcast_to(scale, stored.shape[1:]))
        scale = jnp.where(fold, 1, scale)
        if problem.intercept:
            stored = _set_first(None, stored, intercept / scale)
        return Step(rows.features.add_to(stored, moves / scale), scale)

    def output(stored: Array, scale: Array | None, problem: Problem) -> Array:
        return stored if scale is None else scale * stored

    return Method(init, step, output, random=False)


@runs_last
def _multiply_if(needed: Array, stored: Array, scale: Array) -> Array:
    # A loop of no or one iteration works in place, where a `cond` copies the weights.
    return lax.fori_loop(0, needed.astype(jnp.int32), lambda _, w: w * scale, stored)


@runs_last
def _set_first(shared: None, stored: Array, first: Array) -> Array:
    return lax.dynamic_update_index_in_dim(stored, first, 0, 0)
