"""Finds the columns that are exact combinations of one another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.data.rows import Examples, Matrix
from gdlab.study.runs import Run
from gdlab.system.blas import one_blas_thread

# The search costs the cube of the width, and nobody reads so many weights one by one.
WIDEST = 400
# A singular value this far below the largest is rounding.
FLAT = 1e-13
HASHES = 3


def add_collinear_columns(data: dict[str, dict[str, Any]], runs: Sequence[Run]) -> None:
    """Gives each entry of the manifest's `data` the groups of its training rows."""
    for data_id, case in {run.labels["data_id"]: run.resolved.case for run in runs[::-1]}.items():
        if case and not case.in_parts and len(case.source.features) <= WIDEST:
            rows = (
                case.split if case.fold is None else case.source.dataset.split(None, case.intercept)
            ).train
            data[data_id]["collinear"] = collinear_groups(
                rows, case.source.features, case.intercept
            )


def collinear_groups(rows: Examples, features: Sequence[str], intercept: bool) -> list[list[str]]:
    """The names in each set of dependent columns, where there are more rows than columns."""
    n, width = rows.X.shape
    if not 0 < width < n - 1:
        return []
    counted = np.arange(n) if rows.weights is None else np.flatnonzero(rows.weights)
    # Columns that are independent on a few rows are so on all, which spares most data a pass.
    sample = counted[:: max(1, len(counted) // (4 * width + 50))]
    with one_blas_thread():
        if not sparse.issparse(rows.X) and not len(_flat_directions(rows.X, sample, intercept)):
            return []
        flat = _flat_directions(rows.X, counted, intercept)
        linked = np.abs(flat.T @ flat) > 1e-7
    group = np.arange(len(linked))
    while not np.array_equal(group, merged := np.where(linked, group, group[:, None]).min(axis=1)):
        group = merged
    names = np.array([*features, *["the intercept"] * intercept], dtype=object)
    return [names[group == each].tolist() for each in np.flatnonzero(np.bincount(group) > 1)]


def _flat_directions(X: Matrix, rows: np.ndarray, intercept: bool) -> np.ndarray:
    """An orthonormal basis of the weights that score 0 on these rows, with columns of one size.

    Adding each row into a few random buckets keeps those weights, and makes the matrix small.
    """
    rng, buckets = np.random.default_rng(0), X.shape[1] + 20
    into = rng.integers(buckets, size=(HASHES, len(rows))) + buckets * np.arange(HASHES)[:, None]
    entries = rng.normal(size=into.size), (into.ravel(), np.tile(rows, HASHES))
    mixing = sparse.csr_array(entries, shape=(HASHES * buckets, X.shape[0]))
    sketch = mixing[:, rows] @ X[rows] if len(rows) < X.shape[0] else mixing @ X
    sketch = sketch.toarray() if sparse.issparse(sketch) else sketch
    if intercept:
        sketch = np.column_stack([sketch, mixing.sum(axis=1)])
    sizes = np.abs(sketch).max(axis=0)
    triangle = np.linalg.qr(sketch / np.where(sizes > 0, sizes, 1), mode="r")
    _, values, directions = np.linalg.svd(triangle)
    return directions[values <= FLAT * values[0]]
