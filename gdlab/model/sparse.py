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
import numpy as np
from jax import Array, lax
from scipy import sparse

from gdlab.model.batching import runs_last
from gdlab.model.dense import take_rows
from gdlab.model.kernels import FOR_CPU, kernel_loop, never

# Few, so that like data sets choose alike. XLA splits a longer sum, and writes out its terms.
PIECE_LENGTHS = (1, 2, 4, 6, 8, 12, 16, 24, 32)
# Adding a piece's sum to its line's costs about as much as this many entries.
ENTRIES_PER_SCATTER = 6


class Pieces(NamedTuple):
    """The lines (rows or columns) of a matrix, each filling whole pieces, padded with zeros."""

    position: Array  # (pieces, length, 1), as a gather takes it
    value: Array  # (pieces, length)
    line: Array  # (pieces,)
    span: Array  # (lines, 2): where each line's entries start and stop, counted over all pieces


def cut_into_pieces(matrix: sparse.csr_array, dtype: np.dtype, by_position: bool = False) -> Pieces:
    """`by_position` puts the pieces in the order in which they gather, and voids `span`."""
    lengths = np.diff(matrix.indptr)
    length = _cheapest_piece_length(lengths)
    counts = np.maximum(-(-lengths // length), 1)
    starts = (np.cumsum(counts) - counts) * length
    line = np.repeat(np.arange(len(lengths), dtype=np.int32), counts)
    filled = np.arange(length) < (starts + lengths)[line, None] - length * np.c_[: len(line)]
    index, value = np.zeros(filled.shape, np.uint32), np.zeros(filled.shape, dtype)
    index[filled], value[filled] = matrix.indices, matrix.data
    span = np.c_[starts, starts + lengths].astype(np.uint32)
    if len(line) > len(lengths):
        order = np.argsort(index[:, 0], kind="stable") if by_position else np.arange(len(line))
        padding = np.zeros(rounded_up(len(line)) - len(line), int)
        index, value, line = (x[np.r_[order, padding]] for x in (index, value, line))
        value[len(order) :] = 0
    return Pieces(index[..., None], value, line, span)  # type: ignore[arg-type]


def rounded_up(count: int) -> int:
    """At most a sixteenth more, so that data of nearly one size shares compiled programs."""
    unit = 1 << max(count.bit_length() - 5, 0)
    return -(-count // unit) * unit


def _cheapest_piece_length(lengths: np.ndarray) -> int:
    distinct, lines = np.unique(np.maximum(lengths, 1), return_counts=True)
    candidates = np.array(PIECE_LENGTHS)
    pieces = -(-distinct // candidates[:, None]) @ lines
    scattered = pieces > len(lengths)
    return int(candidates[np.argmin(pieces * (candidates + ENTRIES_PER_SCATTER * scattered))])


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
        line = _at(pieces.line, i)
        return _put(total, line, _at(total, line) + _at(parts, i))

    zeros = jnp.zeros((len(pieces.span), *trailing), operand.dtype)
    if trailing and FOR_CPU.value:
        return kernel_loop(0, count, add_piece, zeros)  # XLA's scatter is not vectorised
    return zeros.at[pieces.line].add(parts, mode="promise_in_bounds")


def _at(array: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)


def _put(array: Array, i: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, i, 0, allow_negative_indices=False)


class _Entries(NamedTuple):
    """The entries of a few rows, read in place."""

    position: Array
    value: Array
    span: Array

    def fold(
        self, row: Array, visit: Callable[[Array, Array, Array], Array], first: Array
    ) -> Array:
        def body(entry: Array, total: Array) -> Array:
            return visit(total, _at(self.position, entry), _at(self.value, entry))

        start, stop = _at(self.span, row)
        return lax.fori_loop(start, stop, body, first)


@runs_last
def _row_products(entries: _Entries, weights: Array) -> Array:
    def score(row: Array, scores: Array) -> Array:
        zero = jnp.zeros(weights.shape[1:], weights.dtype)
        return _put(scores, row, entries.fold(row, lambda z, j, x: z + x * _at(weights, j), zero))

    rows = len(entries.span)
    return kernel_loop(0, rows, score, jnp.zeros((rows, *weights.shape[1:]), weights.dtype))


@runs_last
def _add_rows(entries: _Entries, total: Array, factors: Array) -> Array:
    def add_row(row: Array, total: Array) -> Array:
        factor = _at(factors, row)
        return entries.fold(row, lambda w, j, x: _put(w, j, _at(w, j) + x * factor), total)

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
