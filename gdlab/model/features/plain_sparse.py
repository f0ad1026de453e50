"""Sparse features in plain gathers and scatters, which JAX can differentiate in both modes."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from gdlab.model.features.sparse import Pieces, Sparse
from gdlab.model.hints import always_unfused, never


class Lines(NamedTuple):
    """`Pieces` without blocks."""

    position: Array  # (pieces, length)
    value: Array  # (pieces, length)
    line: Any  # (pieces,), or None if each line is one piece

    @classmethod
    def of(cls, pieces: Pieces, position_step: int, line_step: int) -> "Lines":
        """The steps are how much further on each block's positions and lines start."""
        block = jnp.arange(len(pieces.line), dtype=jnp.int32)[:, None]
        position = pieces.position[..., 0].astype(jnp.int32) + position_step * block[..., None]
        parts = position, pieces.value, pieces.line + line_step * block
        return cls(*(each.reshape(-1, *each.shape[2:]) for each in parts))

    def gathered(self, operand: Array, count: int) -> Array:
        """The product of each of the `count` lines with the operand."""

        def of_pieces() -> Array:
            read = operand.at[self.position].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            return (read * self.value.reshape(self.value.shape + (1,) * (operand.ndim - 1))).sum(
                axis=1
            )

        # XLA would compute the operand anew for every entry that reads it.
        rereads = self.position.size > operand.size
        sums = always_unfused(of_pieces, never(self.position)) if rereads else of_pieces()
        return sums if self.line is None else jax.ops.segment_sum(sums, self.line, count)

    def scattered(self, factors: Array, count: int) -> Array:
        """The sum of the lines, each times its factor. Its transpose is `gathered`."""
        like = jax.ShapeDtypeStruct((count, *factors.shape[1:]), factors.dtype)
        return jax.linear_transpose(partial(self.gathered, count=len(factors)), like)(factors)[0]


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _product(lines: Lines, crosswise: Lines, operand: Array, count: int) -> Array:
    """`crosswise` is the same matrix, cut the other way."""
    return lines.gathered(operand, count)


@partial(_product.defjvp, symbolic_zeros=True)
def _product_jvp(count: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (lines, crosswise, operand), value_move, move = primals, tangents[0].value, tangents[2]
    product = _product(lines, crosswise, operand, count)
    # Reverse mode transposes this scatter into a gather, which is ten times faster.
    still = isinstance(move, SymbolicZero)
    change = jnp.zeros_like(product) if still else crosswise.scattered(move, count)
    if not isinstance(value_move, SymbolicZero):
        change += lines._replace(value=value_move).gathered(operand, count)
    return product, change


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PlainSparse:
    rows: Lines
    columns: Lines | None  # None for a batch
    span: Array  # (rows, 2): where each row's entries start and stop
    width: int = field(metadata={"static": True})
    longest_row: int = field(metadata={"static": True})

    blocks = 1

    @classmethod
    def of(cls, features: Sparse) -> "PlainSparse":
        assert features.shifts is None and features.longest_row is not None
        block_rows = features.rows.lines
        rows = Lines.of(features.rows, 0, block_rows)
        if len(rows.line) == len(features.rows.span):
            rows = rows._replace(line=None)
        columns = Lines.of(features.columns, block_rows, 0)
        return cls(rows, columns, features.rows.span, features.width, features.longest_row)

    def times(self, weights: Array) -> Array:
        """X w"""
        if self.columns is None:
            return self.rows.gathered(weights, len(self.span))
        return _product(self.rows, self.columns, weights, len(self.span))

    def transposed_times(self, slopes: Array) -> Array:
        """Xᵀ s"""
        if self.columns is None:
            return self.rows.scattered(slopes, self.width)
        return _product(self.columns, self.rows, slopes, self.width)

    def dense(self) -> Array:
        position, value, line = self.rows
        zeros = jnp.zeros((len(self.span), self.width), value.dtype)
        line = jnp.arange(len(self.span)) if line is None else line
        return zeros.at[line[:, None], position].add(value)

    def take(self, rows: Array) -> "PlainSparse":
        """These rows, each as one piece of the longest row's length."""
        start, stop = self.span[rows].astype(jnp.int32).T
        places = start[:, None] + jnp.arange(self.longest_row, dtype=jnp.int32)
        position, value = (each.ravel().at[places].get(mode="clip") for each in self.rows[:2])
        line = jnp.arange(len(rows), dtype=jnp.int32)
        taken = Lines(position, jnp.where(places < stop[:, None], value, 0), None)
        span = jnp.stack([line, line + 1], axis=1) * self.longest_row
        return replace(self, rows=taken, columns=None, span=span)
