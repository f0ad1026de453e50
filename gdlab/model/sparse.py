"""Features stored by their non-zeros.

Each row is cut into pieces of one fixed length, so that a product is a gather and a short sum
however uneven the rows are. The columns are stored the same way, since XLA's scatter is ten times
slower than its gather.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.batching import runs_last
from gdlab.model.dense import take_rows
from gdlab.model.kernels import FOR_CPU, at, kernel_loop, never, put


class Pieces(NamedTuple):
    """The lines (rows or columns) of a matrix, each filling whole pieces, padded with zeros."""

    position: Array  # (pieces, length, 1), as a gather takes it
    value: Array  # (pieces, length)
    line: Array  # (pieces,)
    span: Array  # (lines, 2): where each line's entries start and stop, counted over all pieces


@runs_last
def _product(pieces: Pieces, operand: Array) -> Array:
    trailing, count = operand.shape[1:], len(pieces.line)

    def sums() -> Array:
        axes = lax.GatherDimensionNumbers(tuple(range(2, operand.ndim + 1)), (0,), (0,))
        lines = lax.gather(operand, pieces.position, axes, (1, *trailing), mode="promise_in_bounds")
        return (lax.broadcast_in_dim(pieces.value, lines.shape, (0, 1)) * lines).sum(axis=1)

    # Without the branch, XLA would compute the operand anew for every entry that it gathers.
    parts = lax.cond(never(pieces.line), lambda: jnp.zeros((count, *trailing), operand.dtype), sums)
    if count == len(pieces.span):
        return parts

    def add_piece(i: Array, total: Array) -> Array:
        line = at(pieces.line, i)
        return put(total, line, at(total, line) + at(parts, i))

    zeros = jnp.zeros((len(pieces.span), *trailing), operand.dtype)
    if trailing and FOR_CPU.value:
        return kernel_loop(0, count, add_piece, zeros)  # XLA's scatter is not vectorised
    return zeros.at[pieces.line].add(parts, mode="promise_in_bounds")


class _Entries(NamedTuple):
    """The entries of a few rows, read in place."""

    position: Array
    value: Array
    span: Array

    def fold(
        self, row: Array, visit: Callable[[Array, Array, Array], Array], first: Array
    ) -> Array:
        def body(entry: Array, total: Array) -> Array:
            return visit(total, at(self.position, entry), at(self.value, entry))

        start, stop = at(self.span, row)
        return lax.fori_loop(start, stop, body, first)


@runs_last
def _row_products(entries: _Entries, weights: Array) -> Array:
    def score(row: Array, scores: Array) -> Array:
        zero = jnp.zeros(weights.shape[1:], weights.dtype)
        return put(scores, row, entries.fold(row, lambda z, j, x: z + x * at(weights, j), zero))

    rows = len(entries.span)
    return kernel_loop(0, rows, score, jnp.zeros((rows, *weights.shape[1:]), weights.dtype))


@runs_last
def _add_rows(entries: _Entries, total: Array, factors: Array) -> Array:
    def add_row(row: Array, total: Array) -> Array:
        factor = at(factors, row)
        return entries.fold(row, lambda w, j, x: put(w, j, at(w, j) + x * factor), total)

    return kernel_loop(0, len(entries.span), add_row, total)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """The matrix whose rows are the stored ones less `shift`, which centres them."""

    rows: Pieces
    columns: Pieces
    shift: Array | None

    def times(self, weights: Array) -> Array:
        """X w"""
        scores = self._stored_times(weights)
        return scores if self.shift is None else scores - self.shift @ weights

    def transposed_times(self, slopes: Array) -> Array:
        """Xᵀ s"""
        total = self._stored_transposed_times(slopes)
        return total if self.shift is None else total - jnp.tensordot(self.shift, slopes.sum(0), 0)

    def take(self, rows: Array) -> "SparseBatch":
        chosen = self.rows._replace(span=take_rows(self.rows.span, rows))
        return SparseBatch(chosen, self.columns, self.shift)

    def _stored_times(self, weights: Array) -> Array:
        return _product(self.rows, weights)

    def _stored_transposed_times(self, slopes: Array) -> Array:
        return _product(self.columns, slopes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseBatch(Sparse):
    """Some of the rows. A product visits their non-zeros one by one, and no others."""

    def add_to(self, total: Array, factors: Array) -> Array:
        """total + Xᵀ factors for the stored rows, in place."""
        return _add_rows(self._entries(), total, factors)

    def _stored_times(self, weights: Array) -> Array:
        return _row_products(self._entries(), weights)

    def _stored_transposed_times(self, slopes: Array) -> Array:
        zeros = jnp.zeros((len(self.columns.span), *slopes.shape[1:]), slopes.dtype)
        return self.add_to(zeros, slopes)

    def _entries(self) -> _Entries:
        return _Entries(self.rows.position.ravel(), self.rows.value.ravel(), self.rows.span)
