"""Rules for vmap, where its own would make a batch of runs slow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap


def runs_last(function: Callable[..., Array]) -> Callable[..., Array]:
    """Makes vmap hand `function(shared, *operands)` its batch as a last axis of each operand.

    A gather then reads one contiguous line for all runs, where vmap's own rule reads one scattered
    number per run. `function` must accept any trailing axes.
    """
    batched = custom_vmap(function)

    @batched.def_vmap
    def rule(size: int, is_batched: list[Any], *arguments: Any) -> tuple[Array, bool]:
        if any(jax.tree.leaves(is_batched[0])):

            def one(i: Array) -> Array:
                pick = lambda x, has_axis: x[i] if has_axis else x  # noqa: E731
                return batched(*jax.tree.map(pick, list(arguments), list(is_batched)))

            return lax.map(one, jnp.arange(size)), True
        operands = (
            jnp.moveaxis(x, 0, -1) if has_axis else jnp.broadcast_to(x[..., None], (*x.shape, size))
            for x, has_axis in zip(arguments[1:], is_batched[1:], strict=True)
        )
        return jnp.moveaxis(batched(arguments[0], *operands), -1, 0), True

    # JAX cannot batch the derivative of such a rule, so derivatives do without it.
    differentiable = jax.custom_jvp(batched)
    differentiable.defjvp(partial(jax.jvp, function))
    return differentiable


@custom_vmap
def any_run(condition: Array) -> Array:
    """Whether the condition holds for any run of the batch.

    Under vmap a branch on one run's value executes both ways. A branch on this one does not.
    """
    return condition


@any_run.def_vmap
def _any_run_rule(size: int, is_batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return any_run(condition.any(axis=0)), False
