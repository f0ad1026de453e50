"""Sparse features as a list of entries. They are slower than `Sparse`, but differentiate well."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.model.features.sparse import Sparse


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    row: Array
    column: Array
    value: Array
    span: Array  # (rows, 2): where each row's entries start and stop
    width: int = field(metadata={"static": True})
    longest_row: int = field(metadata={"static": True})

    blocks = 1

    @classmethod
    def of(cls, features: Sparse) -> "Entries":
        pieces = features.rows
        assert features.shifts is None and features.longest_row is not None
        first_rows = jnp.arange(len(pieces.line), dtype=jnp.int32) * pieces.lines
        row = jnp.repeat((first_rows[:, None] + pieces.line).ravel(), pieces.value.shape[-1])
        arrays = row, pieces.position.ravel(), pieces.value.ravel(), pieces.span
        return cls(*arrays, features.width, features.longest_row)

    def times(self, weights: Array) -> Array:
        """X w"""
        terms = (weights[self.column].T * self.value).T
        return jax.ops.segment_sum(terms, self.row, len(self.span), indices_are_sorted=True)

    def transposed_times(self, slopes: Array) -> Array:
        """Xᵀ s"""
        return jax.ops.segment_sum((slopes[self.row].T * self.value).T, self.column, self.width)

    def dense(self) -> Array:
        zeros = jnp.zeros((len(self.span), self.width), self.value.dtype)
        return zeros.at[self.row, self.column].add(self.value)

    def take(self, rows: Array) -> "Entries":
        """These rows, each padded with zeros to the length of the longest."""
        start, stop = self.span[rows].astype(jnp.int32).T
        places = start[:, None] + jnp.arange(self.longest_row, dtype=jnp.int32)
        value = jnp.where(places < stop[:, None], self.value.at[places].get(mode="clip"), 0)
        row = jnp.arange(len(rows), dtype=jnp.int32)
        return replace(
            self,
            row=jnp.repeat(row, self.longest_row),
            column=self.column.at[places].get(mode="clip").ravel(),
            value=value.ravel(),
            span=jnp.stack([row, row + 1], axis=1) * self.longest_row,
        )
