"""Chooses dense or sparse storage for a design, and lays its rows out for the device."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from scipy import sparse

from gdlab.model.design import BLOCK_ENTRIES, Design
from gdlab.model.features.dense import Dense
from gdlab.model.features.memory import aligned_zeros
from gdlab.model.features.pieces import cut_into_pieces, rounded_up
from gdlab.model.features.sparse import Pieces, Sparse
from gdlab.model.rows import Rows
from gdlab.system.cores import cores, side_by_side

# On a CPU a stored entry costs about five times an entry of a dense product.
DENSEST_SPARSE = 0.2
SMALLEST_SPARSE = 1 << 17
CPU_BLOCK_BYTES = 320 << 10
WIDE, WIDE_BLOCK_BYTES = 1024, 32 << 20
GPU_BLOCK_ROWS = 1 << 17
GPU_DENSE_BYTES = 8 << 30
# Smaller data is read sooner than devices can add up their parts.
SMALLEST_SPLIT_BYTES = 4 << 20
SPARSE_BLOCK_ROWS = 1024
# Each block of sparse rows stores every column, so should have many entries for each...
ENTRIES_PER_COLUMN = 32
# ... or fewer, if that is the only way for devices to share the rows.
FEWEST_ENTRIES_PER_COLUMN = 8
# Every block takes the room of the fullest.
MOST_UNEVEN = 1.3


@dataclass(frozen=True)
class Layout:
    """How a design is stored. Dense designs with equal layouts share compiled programs."""

    sparse: bool
    dtype: str
    width: int
    padded_rows: int
    block_rows: int
    shards: int  # the rows divide evenly into this many runs of blocks
    bytes: int = field(compare=False)
    in_parts: bool = False  # whether each process has only its own devices' rows

    def divides(self, devices: int) -> bool:
        """Whether these devices can share the rows out, and would gain by it."""
        return self.shards == devices > 1 and (self.bytes >= SMALLEST_SPLIT_BYTES or self.in_parts)


def choose_layout(
    design: Design, dtype: str, platform: str = "cpu", devices: int = 1, dense: bool = False
) -> Layout:
    itemsize = np.dtype(dtype).itemsize
    rows, width = design.n + 1, design.width
    smallest_sparse = SMALLEST_SPARSE if platform == "cpu" else GPU_DENSE_BYTES // itemsize
    if rows * width >= smallest_sparse and not dense:
        density = _density(design)
        if density < DENSEST_SPARSE:
            stored = int(2 * density * rows * width * (4 + itemsize))
            blocks = _sparse_blocks(design, platform, devices)
            size, shards = _sparse_block_rows(design, blocks), 1 if blocks % devices else devices
            return Layout(True, dtype, width, blocks * size, size, shards, stored)
    cached_rows = min(max(CPU_BLOCK_BYTES // (width * itemsize), 128), 1024)
    largest = cached_rows if platform == "cpu" else GPU_BLOCK_ROWS
    shards = devices if rows > cached_rows * devices else 1
    # No block of wide rows fits the nearest cache, so a short matrix is spared the copying of them.
    if platform == "cpu" and width >= WIDE and rows * width * itemsize <= shards * WIDE_BLOCK_BYTES:
        largest = rows
    blocks = -(-rows // (largest * shards)) * shards
    # Rounding up also lets folds, whose sizes differ by a row, share one compiled program.
    block_rows = -(-(rows if blocks > 1 else rounded_up(rows)) // (blocks * 8)) * 8
    padded = blocks * block_rows
    return Layout(False, dtype, width, padded, block_rows, shards, padded * width * itemsize)


def _sparse_block_rows(design: Design, blocks: int) -> int:
    return rounded_up(-(-(design.n + 1) // blocks))  # with room for a padding row


def _sparse_blocks(design: Design, platform: str, devices: int) -> int:
    """A power of two for each device, so that folds choose alike; or else one."""
    X = design.X
    lengths = np.count_nonzero(X, axis=1) if isinstance(X, np.ndarray) else np.diff(X.indptr)
    lengths = lengths + design.intercept
    per_column = lengths.sum() / design.width
    if per_column < FEWEST_ENTRIES_PER_COLUMN * devices:
        return 1
    most = min(design.n / SPARSE_BLOCK_ROWS, per_column / ENTRIES_PER_COLUMN) / devices
    for doublings in reversed(range(max(int(most * (platform == "cpu")).bit_length(), 1))):
        blocks = devices << doublings
        starts = np.arange(0, design.n, _sparse_block_rows(design, blocks))
        if np.add.reduceat(lengths, starts).max() * blocks <= MOST_UNEVEN * lengths.sum():
            return blocks
    return 1


def _density(design: Design) -> float:
    if not isinstance(design.X, np.ndarray):
        return (design.X.nnz + design.n * design.intercept) / (design.n * design.width)
    sample = design.X[:: max(design.n // 256, 1)]
    return (np.count_nonzero(sample) / len(sample) + design.intercept) / design.width


def lay_out(design: Design, layout: Layout) -> Rows:
    """The padded rows, as host arrays."""
    labels, shares = np.zeros((2, layout.padded_rows), layout.dtype)
    labels[: design.n], shares[: design.n] = design.y, design.shares
    features = _sparse(design, layout) if layout.sparse else _dense(design, layout)
    return Rows(features, labels, shares)  # type: ignore[arg-type]


def row_shapes(layout: Layout) -> Rows:
    """Rows of this layout to trace a function on, without any data."""

    def shaped(*shape: int, dtype: str = layout.dtype) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    def pieces(lines: int) -> Pieces:
        index, span = shaped(1, lines, 1, 1, dtype="uint32"), shaped(lines, 2, dtype="uint32")
        return Pieces(index, shaped(1, lines, 1), shaped(1, lines, dtype="int32"), span)

    rows = layout.padded_rows
    if layout.sparse:
        return Rows(Sparse(pieces(rows), pieces(layout.width), None), shaped(rows), shaped(rows))
    return Rows(Dense(shaped(rows, layout.width), layout.block_rows), shaped(rows), shaped(rows))


def _sparse(design: Design, layout: Layout) -> Sparse:
    (matrix, shift), size, width = design.sparse_form, layout.block_rows, design.width
    indptr = np.pad(matrix.indptr, (0, layout.padded_rows - design.n), "edge")
    blocks = layout.padded_rows // size

    def rows() -> sparse.csr_array:
        return sparse.csr_array((matrix.data, matrix.indices, indptr), (len(indptr) - 1, width))

    def columns() -> sparse.csr_array:
        """Each block has columns of its own, in which its rows count from 0."""
        firsts = np.arange(blocks, dtype=indptr.dtype) * width
        indices = matrix.indices + np.repeat(firsts, np.diff(indptr[::size]))
        shape = len(indptr) - 1, blocks * width
        lines = sparse.csr_array((matrix.data, indices, indptr), shape).T.tocsr()
        firsts = np.arange(blocks, dtype=indptr.dtype) * size
        lines.indices -= np.repeat(firsts, np.diff(lines.indptr[::width]))
        return lines

    both = side_by_side(lambda make: cut_into_pieces(make(), blocks, layout.dtype), (rows, columns))
    shifts = None if shift is None else np.tile(shift.astype(layout.dtype), (layout.shards, 1))
    return Sparse(*both, shifts)  # type: ignore[arg-type,call-arg]


def _dense(design: Design, layout: Layout) -> Dense:
    matrix = aligned_zeros((layout.padded_rows, layout.width), layout.dtype)
    size = max(BLOCK_ENTRIES // layout.width, 1)

    def write(starts: np.ndarray) -> None:
        for start in starts:
            stop = min(start + size, design.n)
            design.write_rows(start, stop, matrix[start:stop])

    starts = np.arange(0, design.n, size)
    side_by_side(write, np.array_split(starts, max(min(cores(), len(starts) // 4), 1)))
    return Dense(matrix, layout.block_rows)  # type: ignore[arg-type]
