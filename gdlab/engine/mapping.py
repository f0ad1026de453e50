"""Maps a function of one run over a tile's grid of streams and runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class Mapping:
    """Functions take (the data, what a stream shares, *what a run has).

    An axis of one is dropped rather than mapped. That keeps a lone run's branches real branches,
    and spares XLA the reshapes that make it copy weights which it could update in place.
    """

    shape: tuple[int, ...]  # (streams, runs)
    stacked: bool  # whether each stream has data of its own

    @property
    def _dropped(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size == 1)

    @property
    def rank(self) -> int:
        return 2 - len(self._dropped)

    def enter(self, data: Any, shared: Any, *own: Any) -> tuple[Any, ...]:
        """The arguments without their axes of one."""
        if self.shape[0] == 1:
            shared = jax.tree.map(lambda x: x[0], shared)
            data = jax.tree.map(lambda x: x[0], data) if self.stacked else data
        return data, shared, *jax.tree.map(lambda x: x.squeeze(self._dropped), own)

    def restore(self, results: Any) -> Any:
        return jax.tree.map(lambda x: jnp.expand_dims(x, self._dropped), results)

    def each_run(self, function: Callable[..., Any], last: bool = False) -> Callable[..., Any]:
        """With `last`, the final argument and the result have their runs on the last axis."""

        def mapped(data: Any, shared: Any, *own: Any) -> Any:
            over, axis = function, -1 if last else 0
            if self.shape[1] > 1:
                over = jax.vmap(over, (None, None, *[0] * (len(own) - 1), axis), axis)
            if self.shape[0] > 1:
                over = jax.vmap(over, (0 if self.stacked else None, 0, *[0] * len(own)))
            return over(data, shared, *own)

        return mapped

    def runs_last(self, tree: Any, last: bool) -> Any:
        return self._moved(tree, self.rank - 1, -1) if last else tree

    def runs_first(self, tree: Any, last: bool) -> Any:
        return self._moved(tree, -1, self.rank - 1) if last else tree

    def _moved(self, tree: Any, source: int, destination: int) -> Any:
        if self.shape[1] == 1:
            return tree
        return jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), tree)
