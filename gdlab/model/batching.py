"""Rules for vmap, where its own would make a batch of runs slow."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from gdlab.model.hints import in_place_if


def runs_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes vmap hand `function(shared, *operands)` its batch as a last axis of each operand.

    A gather then reads one contiguous line for all runs, where vmap's own rule reads one scattered
    number per run. `function` must accept any trailing axes.
    """
    batched = custom_vmap(function)

    @batched.def_vmap
    def rule(size: int, is_batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves(is_batched[0])):
            results = _one_by_one(batched, size, is_batched, arguments)
            return results, jax.tree.map(lambda _: True, results)
        operands = jax.tree.map(partial(_batch_to, -1, size), list(arguments[1:]), is_batched[1:])
        return _batch_from(-1, batched(arguments[0], *operands))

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


def update_if_any(
    condition: Array, update: Callable[[Any, Any], Any], state: Any, more: Any, axis: int = -1
) -> Any:
    """update(state, more) for every run of the batch if the condition holds for any, else state.

    Where it does not hold, nothing is copied, if the state has its runs on `axis` already.
    """

    def moved(x: Array, has_axis: bool) -> Array:
        return jnp.moveaxis(x, 0, axis) if has_axis else x

    def batchable(update: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        @custom_vmap
        def once(due: Array, state: Any, more: Any) -> Any:
            return in_place_if(due, lambda state: update(state, more), state)

        @once.def_vmap
        def rule(size: int, is_batched: list[Any], due: Array, state: Any, more: Any) -> Any:
            state = jax.tree.map(partial(_batch_to, axis, size), state, is_batched[1])
            more = jax.tree.map(moved, more, is_batched[2])
            axes = jax.tree.map(lambda has_axis: axis if has_axis else None, is_batched[2])
            together = batchable(jax.vmap(update, (axis, axes), axis))
            return _batch_from(axis, together(due, state, more))

        return once

    return batchable(update)(any_run(condition), state, more)


def switch_by_run(branches: Sequence[Callable[..., list[Array]]]) -> Callable[..., list[Array]]:
    """`lax.switch` as a function of (index, *operands), that under vmap skips unchosen branches.

    Runs that choose alike go through their branch together, and otherwise they go one by one.
    """

    @custom_vmap
    def switch(index: Array, *operands: Any) -> list[Array]:
        return lax.switch(index, branches, *operands)

    @switch.def_vmap
    def rule(size: int, is_batched: list[bool], index: Array, *operands: Any) -> Any:
        axes = tuple(0 if each else None for each in is_batched[1:])
        together = [jax.vmap(each, axes, axis_size=size) for each in branches]
        if is_batched[0]:
            choices = index

            def one_by_one(choices: Array, *operands: Any) -> list[Array]:
                return _one_by_one(switch, size, is_batched, (choices, *operands))

            together = [*(lambda _, *rest, f=f: f(*rest) for f in together), one_by_one]
            index = jnp.where((choices == choices[0]).all(), choices[0], len(branches))
            operands = (choices, *operands)
        results = switch_by_run(together)(index, *operands)
        return results, [True] * len(results)

    return switch


def matrices_in_turn(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    """Calls a function of stacks of matrices for one matrix at a time, under vmap too.

    LAPACK on a stack waits for XLA's thread pool, and hangs if every device's thread does so.
    """

    def in_turn(*arrays: Array) -> list[Array]:
        if arrays[0].ndim > 2:
            return lax.map(lambda each: in_turn(*each), arrays)
        return sequential_vmap(function)(*arrays)

    return in_turn


def _one_by_one(function: Callable[..., Any], size: int, is_batched: Any, arguments: Any) -> Any:
    def one(i: Array) -> Any:
        def pick(x: Array, has_axis: bool) -> Array:
            return x[i] if has_axis else x

        return function(*jax.tree.map(pick, list(arguments), list(is_batched)))

    return lax.map(one, jnp.arange(size))


def _batch_to(axis: int, size: int, x: Array, has_axis: bool) -> Array:
    return jnp.moveaxis(x if has_axis else jnp.broadcast_to(x, (size, *jnp.shape(x))), 0, axis)


def _batch_from(axis: int, results: Any) -> tuple[Any, Any]:
    """What a rule returns, for results with their batch on this axis."""
    first = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), results)
    return first, jax.tree.map(lambda _: True, results)
