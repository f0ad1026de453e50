"""Cuts a sparse matrix's lines into the pieces that `Sparse` multiplies, on the host."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gdlab.model.memory import aligned_zeros, side_by_side
from gdlab.model.sparse import Pieces

# Few, so that like data sets choose alike. XLA splits a longer sum, and writes out its terms.
PIECE_LENGTHS = (1, 2, 4, 6, 8, 12, 16, 24, 32)
# Adding a piece's sum to its line's costs about as much as this many entries.
ENTRIES_PER_SCATTER = 6


def cut_into_pieces(
    shards: Sequence[sparse.csr_array], dtype: str, by_position: bool = False
) -> Pieces:
    """The pieces of matrices of one shape, end to end, with as many for each.

    `by_position` puts each one's pieces in the order in which they gather, and voids `span`.
    """
    lengths = np.stack([np.diff(shard.indptr) for shard in shards])
    length = _cheapest_length(lengths.ravel())
    counts = np.maximum(-(-lengths // length), 1)
    lines, size = lengths.shape[1], int(counts.sum(axis=1).max())
    size = size if size == lines else rounded_up(size)
    position = aligned_zeros((len(shards), size, length, 1), "uint32")
    value = aligned_zeros((len(shards), size, length), dtype)
    line = aligned_zeros((len(shards), size), "int32")
    span = aligned_zeros((len(shards), lines, 2), "uint32")

    def fill(i: int) -> None:
        shard, firsts = shards[i], np.cumsum(counts[i]) - counts[i]
        span[i] = np.c_[firsts * length, firsts * length + lengths[i]]
        own = np.repeat(np.arange(lines), counts[i])
        left = (span[i, own, 1] - length * np.arange(len(own))).clip(max=length)
        filled = np.tri(length + 1, length, -1, bool).take(left, axis=0)
        arrays = position[i, : len(own), :, 0], value[i, : len(own)], line[i, : len(own)]
        arrays[0][filled] = shard.indices.astype(np.int32, copy=False).view(np.uint32)
        arrays[1][filled], arrays[2][:] = shard.data, own
        if by_position and size > lines:
            order = np.argsort(arrays[0][:, 0], kind="stable")
            for each in arrays:
                each[:] = each.take(order, axis=0)

    side_by_side(fill, range(len(shards)))
    return Pieces(*(each.reshape(-1, *each.shape[2:]) for each in (position, value, line, span)))  # type: ignore[arg-type]


def rounded_up(count: int) -> int:
    """At most a sixteenth more, so that data of nearly one size shares compiled programs."""
    unit = 1 << max(count.bit_length() - 5, 0)
    return -(-count // unit) * unit


def _cheapest_length(lengths: np.ndarray) -> int:
    distinct, lines = np.unique(np.maximum(lengths, 1), return_counts=True)
    candidates = np.array(PIECE_LENGTHS)
    pieces = -(-distinct // candidates[:, None]) @ lines
    scattered = pieces > len(lengths)
    return int(candidates[np.argmin(pieces * (candidates + ENTRIES_PER_SCATTER * scattered))])
