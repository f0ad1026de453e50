"""Plain SGD on uncentred sparse rows, at the cost of the batch's non-zeros.

The l2 penalty shrinks every weight at every step. Keeping the weights as scale × stored turns that
into one multiplication (Bottou, "Stochastic Gradient Descent Tricks", 2012).
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.batching import any_run, runs_last
from gdlab.model.kernels import never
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
        shrunk = scale * (1 - rate * problem.l2)
        small, large = jnp.abs(shrunk) < SCALE_RANGE[0], jnp.abs(shrunk) > SCALE_RANGE[1]
        # Waiting for the scores lets XLA write the weights in place, rather than to a copy.
        fold = any_run(small | large | never(scores))
        after = jnp.where(fold, 1, shrunk)
        factors = (jnp.broadcast_to(each, stored.shape[1:]) for each in (shrunk, scale / after))
        stored = runs_last(partial(_rescaled, problem.intercept))(fold, stored, *factors)
        return Step(rows.features.add_to(stored, moves / after), after)

    def output(stored: Array, scale: Array | None, problem: Problem) -> Array:
        return stored if scale is None else scale * stored

    return Method(init, step, output, random=False)


def _rescaled(intercept: bool, fold: Array, stored: Array, scale: Array, undo: Array) -> Array:
    """Folds the scale in if asked, and undoes the shrinking of the intercept."""

    def folded(_: Array, stored: Array) -> Array:
        shrinks = lax.broadcasted_iota(jnp.int32, stored.shape, 0) >= intercept
        return jnp.where(shrinks, stored * scale, stored)

    # A loop of no or one iteration works in place, where a `cond` copies the weights.
    stored = lax.fori_loop(0, fold.astype(int), folded, stored)
    return lax.dynamic_update_index_in_dim(stored, stored[0] * undo, 0, 0) if intercept else stored
