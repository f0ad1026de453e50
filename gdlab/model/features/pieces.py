"""Cuts a sparse matrix's lines into the pieces that `Sparse` multiplies, on the host."""

from typing import Any

import numpy as np
from scipy import sparse

from gdlab.model.features.memory import aligned_zeros
from gdlab.model.features.sparse import Pieces

# Few, so that like data sets choose alike. XLA unrolls no longer sum, and then takes four times as
# long over a batch of runs.
PIECE_LENGTHS = (1, 2, 4, 6, 8, 12, 16)
# Adding a piece's sum to its line's costs about as much as this many entries.
ENTRIES_PER_SCATTER = 6


def cut_into_pieces(matrix: sparse.csr_array, blocks: int, dtype: str) -> Pieces:
    """The matrix's rows are the lines of all the blocks in turn. All blocks get as many pieces."""
    lengths = np.diff(matrix.indptr)
    length, lines = _cheapest_length(lengths), len(lengths) // blocks
    counts = np.maximum(-(-lengths // length), 1).reshape(blocks, lines)
    size = int(counts.sum(axis=1).max())
    size = size if size == lines else rounded_up(size)
    counts[:, -1] += size - counts.sum(axis=1)
    starts = (np.cumsum(counts) - counts.ravel()) * length
    line = np.repeat(np.arange(len(lengths), dtype=np.int32), counts.ravel())
    left = (starts + lengths)[line] - length * np.arange(len(line))
    filled = np.tri(length + 1, length, -1, bool).take(left, axis=0, mode="clip")
    position, value = aligned_zeros(filled.shape, "uint32"), aligned_zeros(filled.shape, dtype)
    position.view(np.int32)[filled], value[filled] = matrix.indices, matrix.data
    arrays: list[Any] = [
        position.reshape(blocks, size, length, 1),
        value.reshape(blocks, size, length),
        (line % lines).reshape(blocks, size),
        np.c_[starts, starts + lengths].astype(np.uint32),
    ]
    return Pieces(*arrays)


def rounded_up(count: int) -> int:
    """At most a sixteenth more, so that data of nearly one size shares compiled programs."""
    unit = 1 << max(count.bit_length() - 5, 0)
    return -(-count // unit) * unit


def _cheapest_length(lengths: np.ndarray) -> int:
    distinct = np.flatnonzero(lines := np.bincount(np.maximum(lengths, 1)))
    candidates = np.array(PIECE_LENGTHS)
    pieces = -(-distinct // candidates[:, None]) @ lines[distinct]
    scattered = pieces > len(lengths)
    return int(candidates[np.argmin(pieces * (candidates + ENTRIES_PER_SCATTER * scattered))])
