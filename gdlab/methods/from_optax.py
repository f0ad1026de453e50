"""Any optax transformation as a method."""

from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import contrib

from gdlab.errors import InputError
from gdlab.methods import needs as refuse_without
from gdlab.methods.base import Method, Step, Turn
from gdlab.methods.seeding import is_key
from gdlab.model.problem import Problem


class Needs(NamedTuple):
    """What a transformation asks beyond a gradient. The parts of its state tell, however nested."""

    each_row: bool  # a gradient for each row
    slow_weights: bool  # a pair of fast and slow weights
    seed: bool
    wrapped_average: bool  # that a schedule-free average is looked for inside another state

    @classmethod
    def of(cls, transformation: Any, shape: tuple[int, ...], dtype: Any) -> "Needs":
        weights, state = jax.ShapeDtypeStruct(shape, dtype), None
        # Lookahead logs a complaint about plain weights, and some others fail on a pair.
        with suppress(Exception):
            state = jax.eval_shape(transformation.init, optax.LookaheadParams(weights, weights))
        if state is None:
            state = jax.eval_shape(transformation.init, weights)
        averages = _parts(state, contrib.ScheduleFreeState)
        return cls(
            each_row=bool(_parts(state, contrib.DifferentiallyPrivateAggregateState)),
            slow_weights=bool(_parts(state, optax.LookaheadState)),
            seed=any(map(is_key, jax.tree.leaves(state))),
            wrapped_average=bool(averages) and averages[0] is not state,
        )


def from_optax(transformation: Any, shape: tuple[int, ...], dtype: Any, rows: int = 0) -> Method:
    """For weights of this shape. `rows` is a step's, and matters if each needs a gradient."""
    optimiser = optax.with_extra_args_support(transformation)
    needs = Needs.of(optimiser, shape, dtype)

    def init(weights: Array, problem: Problem) -> tuple[Any, Array | None]:
        if needs.each_row:
            refuse_without.data(problem, "clipping each row's gradient")
        if needs.slow_weights:
            return optimiser.init(optax.LookaheadParams(weights, weights)), weights
        return optimiser.init(weights), None

    def step(both: tuple[Any, Array | None], turn: Turn) -> Step:
        before, slow = both
        gradient = _row_gradients(turn, rows) if needs.each_row else turn.gradient
        weights = turn.weights if slow is None else optax.LookaheadParams(turn.weights, slow)
        readings: list[Any] = []
        extras = _extra_arguments(before, turn, readings)
        updates, state = optimiser.update(gradient, before, weights, **extras)
        for update in jax.tree.leaves(updates):
            if update.shape != shape:
                raise InputError(f"its update has shape {update.shape}, and the weights {shape}.")
        moved: Any = optax.apply_updates(weights, updates)
        fast, slow = (moved, None) if slow is None else moved
        readings += _readings(before, state)
        return Step(fast, (state, slow), sum(readings) * turn.share if readings else None)

    def output(weights: Array, both: tuple[Any, Array | None], problem: Problem) -> Array:
        state, slow = both
        return _reported(weights, state) if slow is None else slow

    return Method(
        init,
        step,
        output,
        random=needs.seed,
        splits_rows=not needs.each_row,
        scratch=(lambda size: 2 * rows * size) if needs.each_row else None,
    )


def _parts(state: Any, kind: Any) -> list[Any]:
    """The outermost parts of a state that are of this type."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in parts if isinstance(part, kind)]


def _row_gradients(turn: Turn, count: int) -> Array:
    """Each row's estimate of the whole gradient, and zeros for the padding of a short batch."""
    n = turn.problem.n
    assert n is not None

    def of_row(row: Array) -> Array:
        return jnp.where(row < n, turn.problem.batch(row[None], n).gradient(turn.weights), 0)

    return jax.vmap(of_row)(jnp.arange(count, dtype=jnp.int32) if turn.rows is None else turn.rows)


def _extra_arguments(state: Any, turn: Turn, readings: list[Any]) -> dict[str, Any]:
    """SAM and the line searches refuse any that are not theirs."""

    def grad_fn(weights: Array, _: int) -> Array:
        readings.append(1)
        return turn.batch.gradient(weights)

    def value_fn(weights: Array) -> Array:
        return turn.batch.value(weights).astype(float)

    if _parts(state, contrib.SAMState):
        return {"grad_fn": grad_fn}
    extras = {"value": turn.value, "grad": turn.gradient, "value_fn": turn.batch.value}
    searches = _parts(state, optax.ScaleByBacktrackingLinesearchState)
    if any(search.grad is not None for search in searches):
        extras["value_fn"] = value_fn  # it pulls a Python float back through this
    if _parts(state, contrib.SophiaState):
        extras["obj_fn"] = turn.batch.value
    return extras


def _readings(before: Any, after: Any) -> list[Any]:
    """How often line searches and Hessian-vector products have read the batch."""
    searches = optax.tree_utils.tree_get_all_with_path(after, "num_linesearch_steps")
    old, new = (_parts(state, contrib.HutchinsonState) for state in (before, after))
    products = [(a.key != b.key).any() for a, b in zip(old, new, strict=True)]
    return [count for _, count in searches] + products


def _reported(weights: Array, state: Any) -> Array:
    """The weights to evaluate, where the trained ones are only where gradients are taken."""
    for part in _parts(state, contrib.ScheduleFreeState | contrib.SAMState):
        if isinstance(part, contrib.SAMState):
            if part.cache is not None:
                weights = jnp.where(part.steps_since_sync == 0, weights, part.cache)
            return _reported(weights, part.opt_state)
        if jax.tree.leaves(part.z):  # or else it is masked out
            return contrib.schedule_free_eval_params(part, weights)
    return weights
