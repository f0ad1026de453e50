"""Maps a function of one run over a tile's grid of streams and runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from gdlab.engine.rewriting import rewritten


@dataclass(frozen=True)
class RunMap:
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

    def each_run(self, function: Callable[..., Any], axes: Any = 0) -> Callable[..., Any]:
        """`axes` is where the final argument and the result have their runs: 0, or -1 for last."""

        def mapped(data: Any, shared: Any, *own: Any) -> Any:
            over = rewritten(function)
            if self.shape[1] > 1:
                over = jax.vmap(over, (None, None, *[0] * (len(own) - 1), axes), axes)
            if self.shape[0] > 1:
                over = jax.vmap(over, (0 if self.stacked else None, 0, *[0] * len(own)))
            return over(data, shared, *own)

        return mapped

    def runs_to(self, tree: Any, axes: Any) -> Any:
        return jax.tree.map(lambda x, axis: self._moved(x, self.rank - 1, axis), tree, axes)

    def runs_from(self, tree: Any, axes: Any) -> Any:
        return jax.tree.map(lambda x, axis: self._moved(x, axis, self.rank - 1), tree, axes)

    def _moved(self, array: Any, source: int, destination: int) -> Any:
        moves = self.shape[1] > 1 and -1 in (source, destination)
        return jnp.moveaxis(array, source, destination) if moves else array
