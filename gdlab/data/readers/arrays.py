"""Data that comes as a matrix and its labels: from Python, .npz, LIBSVM text or a generator."""

import io
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.data.readers.files import DAMAGED
from gdlab.data.rows import Matrix
from gdlab.errors import InputError


@lru_cache(maxsize=4)
def numbered(width: int, first: int = 0) -> tuple[str, ...]:
    """Names for columns that have none."""
    return tuple(f"x{index}" for index in range(first, first + width))


@dataclass(frozen=True)
class Arrays:
    X: Matrix
    labels: np.ndarray | None
    origin: str
    given_names: tuple[str, ...] | None = None
    index_base: int | None = None  # set for LIBSVM text alone
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    first_row: int = 0  # in the file

    @property
    def names(self) -> tuple[str, ...]:
        return self.given_names or numbered(self.X.shape[1], self.index_base or 0)

    def locate(self, row: int) -> str:
        place = f"row {self.first_row + row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.origin}, {place}"


def as_array(values: Any, what: str) -> np.ndarray:
    try:
        if np.ma.is_masked(values):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} is not a rectangular array: {error}") from None


def as_matrix(X: Any, origin: str) -> Matrix:
    """X as float64, dense or CSR, copied only if it is neither. Text is left as it is."""
    matrix = X if sparse.issparse(X) else as_array(X, f"X of {origin}")
    if matrix.ndim != 2 or 0 in matrix.shape:
        hint = " For a single feature, use X.reshape(-1, 1)." if matrix.ndim == 1 else ""
        raise InputError(f"{origin}: X needs rows and columns, but has shape {matrix.shape}.{hint}")
    if matrix.dtype.kind not in "biufOUT":
        raise InputError(f"{origin}: X must hold real numbers, not {matrix.dtype}.")
    if isinstance(matrix, np.ndarray):
        return matrix.astype(np.float64, copy=False) if matrix.dtype.kind in "biuf" else matrix
    matrix = sparse.csr_array(matrix, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # the caller's buffers are not ours to sort
        matrix.sum_duplicates()
    return matrix


def as_vector(values: Any, rows: int, what: str) -> np.ndarray:
    vector = as_array(values, what)
    if vector.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{what} has shape {vector.shape}, but X has {rows:,} rows.")
    return vector.reshape(rows)


def read_npz(content: bytes, path: Path) -> dict[str, np.ndarray]:
    """The arrays X and, if it is there, y. Nothing is unpickled."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            names = archive.files
            found = {name: archive[name] for name in ("X", "y") if name in names}
    except (*DAMAGED, MemoryError) as error:
        raise InputError(f"{path.name} cannot be read as .npz: {error}") from None
    if "X" not in found:
        raise InputError(f"{path.name} needs arrays named X and y, but holds {names[:10]}.")
    return found
