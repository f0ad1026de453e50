"""Hashes of rows. Every run's id depends on them, so they must never change."""

import json
from typing import Any

import numpy as np
import xxhash

from gdlab.data import transforms
from gdlab.data.rows import Examples

DIGEST_ROWS = 4096


def digest_of(content: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content).encode())


def hashed_rows(rows: Examples) -> list[Any]:
    X = rows.X
    stored = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
    return [hashed(array) for array in (*stored, rows.y, rows.weights)]


def hashed(array: np.ndarray | None) -> list[Any] | None:
    """The shape, and a hash for each block of rows, so that hosts can each hash their own."""
    if array is None:
        return None
    dtype, hashes = np.float64 if array.dtype.kind == "f" else np.int64, []
    for start in range(0, len(array), DIGEST_ROWS):
        rows, state = array[start : start + DIGEST_ROWS], xxhash.xxh3_128()
        for block in transforms.row_blocks(rows):
            state.update(np.ascontiguousarray(rows[block], dtype).data)
        hashes.append(state.hexdigest())
    return [array.shape, "".join(hashes)]
