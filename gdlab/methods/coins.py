"""The coin of the loopless methods, whose heads call for a gradient on all rows.

A toss at every step would cost more than a step on one row. So each heads draws the number of steps
until the next, which has the same distribution.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods.base import Turn
from gdlab.methods.lazy import is_lazy
from gdlab.model.batching import switch_by_run, update_if_any
from gdlab.model.problem import Problem


def once_an_epoch(problem: Problem) -> Array:
    """The chance b/n."""
    assert problem.n is not None and problem.batch_size is not None
    return jnp.minimum(problem.batch_size / jnp.asarray(problem.n, float), 1)


def next_heads(turn: Turn, p: Array | float) -> Array:
    """The first step after this one at which a coin with this chance shows heads."""
    # The draw is in float32 so that both dtypes make the same one.
    return turn.t + jax.random.geometric(turn.key, jnp.asarray(p, jnp.float32), dtype=int)


def seldom(due: Array, update: Callable[[Any], Any], state: Any, turn: Turn) -> Any:
    """update(state) if that is due, or else the state."""
    if not is_lazy(turn.problem):
        return lax.cond(due, update, lambda same: same, state)
    # A sweep keeps sparse weights with their runs last. A `cond` would transpose them at each step.
    leaves, structure = jax.tree.flatten(state)
    traced, count = jax.make_jaxpr(update)(state), len(leaves)

    def updated(*operands: Array) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, operands[count:], *operands[:count])

    def chosen(leaves: list[Array], more: Any) -> list[Array]:
        index, closed_over = more
        switch = switch_by_run([lambda *operands: list(operands[:count]), updated])
        return switch(index, *leaves, *closed_over)

    more = due.astype(jnp.int32), list(traced.consts)
    return jax.tree.unflatten(structure, update_if_any(due, chosen, leaves, more))
