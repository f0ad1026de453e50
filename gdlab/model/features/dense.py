"""Features stored as a full matrix."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.hints import at, computed_once, slice_of

# So much of a matrix stays in a processor's last cache between two products with it.
CACHED_BYTES = 8 << 20


def take_rows(array: Array, rows: Array) -> Array:
    if rows.shape == (1,):
        return slice_of(array, rows[0], 1)
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    matrix: Array
    # A sum over rows goes block by block, so both products find the block in the cache.
    block_rows: int | None = field(default=None, metadata={"static": True})

    @property
    def blocks(self) -> int:
        return len(self.matrix) // (self.block_rows or len(self.matrix))

    def for_one_run(self) -> "Dense":
        """In one block if the cache holds it all, since one run gains less than copying costs."""
        cached = self.matrix.size * self.matrix.dtype.itemsize <= CACHED_BYTES
        return Dense(self.matrix, len(self.matrix)) if cached else self

    def block(self, i: Array) -> "Dense":
        return Dense(at(self.matrix.reshape(self.blocks, -1, self.matrix.shape[1]), i))

    def times(self, weights: Array) -> Array:
        """X w"""
        return self.matrix @ weights

    def transposed_times(self, slopes: Array) -> Array:
        """Xᵀ s"""
        if len(self.matrix) == 1:
            slopes = computed_once(slopes)
        return jnp.moveaxis(jnp.tensordot(slopes, self.matrix, axes=(0, 0)), -1, 0)

    def dense(self) -> Array:
        return self.matrix

    def take(self, rows: Array) -> "Dense":
        if rows.shape != (1,):
            return Dense(take_rows(self.matrix, rows))
        # Read once, this can be the step's one operation on a large array, and need no call.
        row = lax.dynamic_slice_in_dim(self.matrix, rows[0].astype(jnp.uint32), 1)
        return Dense(computed_once(row))
