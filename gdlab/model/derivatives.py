"""Tools for derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero


def sparing_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, which does no work for the tangents that are symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    every = enumerate(jax.tree.leaves(tangents))
    moves = {i: move for i, move in every if not isinstance(move, SymbolicZero)}

    def at_leaves(moved: dict[int, Array]) -> Any:
        own = [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, own))

    return jax.jvp(at_leaves, ({i: leaves[i] for i in moves},), (moves,))
