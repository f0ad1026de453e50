"""Features stored by their non-zeros.

Each row is cut into pieces of one fixed length, so that a product is a gather and a short sum
however uneven the rows are. The columns are stored the same way, since XLA's scatter is ten times
slower than its gather. Tall data is stored in blocks of rows, whose scores stay in the cache.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.batching import runs_last
from gdlab.model.features.dense import take_rows
from gdlab.model.hints import FOR_CPU, at, kernel_loop, never, put, unfused


class Pieces(NamedTuple):
    """The lines (rows or columns) of each block, each filling whole pieces, padded with zeros."""

    position: Array  # (blocks, pieces, length, 1), as a gather takes it
    value: Array  # (blocks, pieces, length)
    line: Array  # (blocks, pieces)
    span: Array  # (blocks × lines, 2): where each line's entries start and stop, over all pieces

    @property
    def lines(self) -> int:
        """In one block."""
        return len(self.span) // len(self.line)


@runs_last
def _product(matrix: tuple[Pieces, Array], operand: Array) -> Array:
    """Of one block."""
    (pieces, block), trailing = matrix, operand.shape[1:]
    count = pieces.line.shape[1]

    def sums() -> Array:
        axes = lax.GatherDimensionNumbers(tuple(range(2, operand.ndim + 1)), (0,), (0,))
        position, value = at(pieces.position, block), at(pieces.value, block)
        lines = lax.gather(operand, position, axes, (1, *trailing), mode="promise_in_bounds")
        return (lax.broadcast_in_dim(value, lines.shape, (0, 1)) * lines).sum(axis=1)

    # XLA would compute the operand anew for every entry that it gathers.
    parts = unfused(sums, never(pieces.line))
    if count == pieces.lines:
        return parts
    lines = at(pieces.line, block)

    def add_piece(i: Array, total: Array) -> Array:
        line = at(lines, i)
        return put(total, line, at(total, line) + at(parts, i))

    zeros = jnp.zeros((pieces.lines, *trailing), operand.dtype)
    if trailing and FOR_CPU.value:
        return kernel_loop(0, count, add_piece, zeros)  # XLA's scatter is not vectorised
    return zeros.at[lines].add(parts, mode="promise_in_bounds")


class _Entries(NamedTuple):
    """The entries of a few rows, read in place."""

    position: Array
    value: Array
    span: Array

    def fold(self, row: Array, visit: Callable[[Any, Array, Array], Any], first: Any) -> Any:
        def body(entry: Array, total: Any) -> Any:
            return visit(total, at(self.position, entry), at(self.value, entry))

        start, stop = at(self.span, row)
        return lax.fori_loop(start, stop, body, first)


@runs_last
def _row_products(entries: _Entries, vectors: list[Array]) -> list[Array]:
    def add_entry(sums: list[Array], j: Array, x: Array) -> list[Array]:
        return [z + x * at(vector, j) for z, vector in zip(sums, vectors, strict=True)]

    def score(row: Array, scores: list[Array]) -> list[Array]:
        sums = entries.fold(row, add_entry, [jnp.zeros_like(each[0]) for each in scores])
        return [put(each, row, z) for each, z in zip(scores, sums, strict=True)]

    rows = len(entries.span)
    zeros = [jnp.zeros((rows, *each.shape[1:]), each.dtype) for each in vectors]
    return kernel_loop(0, rows, score, zeros)


@runs_last
def _add_rows(entries: _Entries, totals: list[Array], factors: list[Array]) -> list[Array]:
    def add_row(row: Array, totals: list[Array]) -> list[Array]:
        own = [at(each, row) for each in factors]

        def add_entry(totals: list[Array], j: Array, x: Array) -> list[Array]:
            return [put(w, j, at(w, j) + x * f) for w, f in zip(totals, own, strict=True)]

        return entries.fold(row, add_entry, totals)

    return kernel_loop(0, len(entries.span), add_row, totals)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """The matrix whose rows are the stored ones less `shift`, which centres them."""

    rows: Pieces
    columns: Pieces
    shifts: Array | None  # a copy of `shift` for each device that may hold some of the blocks
    chosen: Array | None = None  # the one block that this stands for, or None for them all
    # The most entries in a row, where derivatives will need it. Studies leave it out, so that
    # folds share their programs.
    longest_row: int | None = field(default=None, metadata={"static": True})

    @property
    def shift(self) -> Array | None:
        return None if self.shifts is None else self.shifts[0]

    @property
    def width(self) -> int:
        return self.columns.lines

    @property
    def blocks(self) -> int:
        return len(self.rows.line) if self.chosen is None else 1

    def block(self, i: Array) -> "Sparse":
        return replace(self, chosen=i)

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
        return SparseBatch(chosen, self.columns, self.shifts)

    def _stored_times(self, weights: Array) -> Array:
        if self.blocks == 1:
            return _product((self.rows, self._only), weights)
        scores = lax.map(lambda i: _product((self.rows, i), weights), jnp.arange(self.blocks))
        return scores.reshape(-1, *weights.shape[1:])

    def _stored_transposed_times(self, slopes: Array) -> Array:
        if self.blocks == 1:
            return _product((self.columns, self._only), slopes)
        slopes = slopes.reshape(self.blocks, -1, *slopes.shape[1:])
        zeros = jnp.zeros((self.width, *slopes.shape[2:]), slopes.dtype)
        return lax.fori_loop(
            0, self.blocks, lambda i, s: s + _product((self.columns, i), at(slopes, i)), zeros
        )

    @property
    def _only(self) -> Array:
        return jnp.zeros((), int) if self.chosen is None else self.chosen


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseBatch(Sparse):
    """Some of the rows. A product visits their non-zeros one by one, and no others."""

    @property
    def blocks(self) -> int:
        return 1

    def times_each(self, vectors: list[Array]) -> list[Array]:
        """X v for the stored rows and each vector, in one walk over the entries."""
        return _row_products(self._entries(), vectors)

    def add_to_each(self, totals: list[Array], factors: list[Array]) -> list[Array]:
        """total + Xᵀ factors for the stored rows and each pair, in place and in one walk."""
        return _add_rows(self._entries(), totals, factors)

    def dense(self) -> Array:
        entries = self._entries()

        def write_row(row: Array, matrix: Array) -> Array:
            def write(matrix: Array, j: Array, x: Array) -> Array:
                corner = row.astype(j.dtype), j
                return lax.dynamic_update_slice(matrix, x[None, None], corner)

            return entries.fold(row, write, matrix)

        zeros = jnp.zeros((len(entries.span), self.width), entries.value.dtype)
        matrix = kernel_loop(0, len(zeros), write_row, zeros)
        return matrix if self.shift is None else matrix - self.shift

    def _stored_times(self, weights: Array) -> Array:
        return self.times_each([weights])[0]

    def _stored_transposed_times(self, slopes: Array) -> Array:
        zeros = jnp.zeros((self.width, *slopes.shape[1:]), slopes.dtype)
        return self.add_to_each([zeros], [slopes])[0]

    def _entries(self) -> _Entries:
        return _Entries(self.rows.position.ravel(), self.rows.value.ravel(), self.rows.span)
