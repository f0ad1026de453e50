"""Features stored as a full matrix."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.derivatives import sparing_jvp
from gdlab.model.hints import always_unfused, at, computed_once, never, slice_of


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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TallDense(Dense):
    """Also stored by columns, where both products with one vector are twice as fast on a CPU."""

    columns: Any = None

    @classmethod
    def of(cls, features: Dense) -> "TallDense":
        matrix = features.matrix
        # Unless the copy is flat and made apart, XLA transposes again at every step.
        flat = always_unfused(lambda: matrix.T.ravel(), never(matrix))
        return cls(matrix, len(matrix), flat.reshape(matrix.shape[::-1]))

    def times(self, weights: Array) -> Array:
        return _times_by_columns(self.columns, self.matrix, weights)

    def transposed_times(self, slopes: Array) -> Array:
        return self.columns @ slopes


@jax.custom_jvp
def _times_by_columns(columns: Array, matrix: Array, weights: Array) -> Array:
    return (weights.T @ columns).T


@partial(_times_by_columns.defjvp, symbolic_zeros=True)
def _times_by_columns_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The transpose of the product by columns is one that XLA computes twenty times slower.
    return _times_by_columns(*primals), sparing_jvp(jnp.matmul, primals[1:], tangents[1:])[1]
