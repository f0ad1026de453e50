"""The formats of which a range of rows can be read without the rest: .npy and Parquet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gdlab.data.readers.arrays import Arrays, as_matrix, as_vector
from gdlab.data.readers.files import DAMAGED
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table

NPY, PARQUET = b"\x93NUM", b"PAR1"


def format_of(path: Path | None) -> bytes | None:
    """NPY, PARQUET or None. A pipe is left unread."""
    if path is None or not path.is_file():
        return None
    with _reading(path), path.open("rb") as file:
        start = file.read(4)
    return start if start in (NPY, PARQUET) else None


def row_count(path: Path) -> int:
    if format_of(path) == NPY:
        return len(_mapped(path))
    from pyarrow import parquet

    with _reading(path):
        return parquet.read_metadata(path).num_rows


def label_file(spec: DataSpec) -> Path | None:
    """Labels for a .npy matrix may be in a second file beside it, which `data.label` names."""
    named = isinstance(spec.label, str) and spec.label.lower().endswith(".npy")
    return Path(spec.path).parent / str(spec.label) if named and spec.path else None


def read_range(path: Path, spec: DataSpec, rows: slice = slice(None)) -> Arrays | Table:
    source = (_npy if format_of(path) == NPY else _parquet)(path, spec, rows)

    def locate(row: int) -> str:
        return f"{path.name}, row {row + rows.start}"

    if not rows.start:
        return source
    if isinstance(source, Arrays):
        return replace(source, first_row=rows.start)
    source.locate = locate
    return source


def _npy(path: Path, spec: DataSpec, rows: slice) -> Arrays | Table:
    whole, labels = _mapped(path), None
    if beside := label_file(spec):
        labels = as_vector(_mapped(beside), len(whole), beside.name)[rows]
    elif spec.path == path and spec.label is None:
        raise InputError(
            f"{path.name} needs data.label: the position of its label column (-1 is the last), "
            "or the name of a .npy file beside it that holds the labels.",
            "data.label",
        )
    X = as_matrix(whole[rows], path.name)
    if X.dtype.kind == "f" and (labels is not None or spec.label is None):
        return Arrays(X, labels, path.name)
    from gdlab.data.readers.frames import from_matrix

    return from_matrix(np.asarray(X), path.name, labels)


def _mapped(path: Path) -> np.ndarray:
    """Only the pages that are looked at get read. Nothing is unpickled."""
    with _reading(path):
        array = np.lib.format.open_memmap(path, "r")
    if not array.ndim:
        raise InputError(f"{path.name} holds a single number, not rows.")
    return np.asarray(array)


def _parquet(path: Path, spec: DataSpec, rows: slice) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    from gdlab.data.readers.frames import from_arrow

    with _reading(path), parquet.ParquetFile(path) as file:
        sizes = np.array([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
        ends = sizes.cumsum()
        groups = np.flatnonzero((ends > rows.start) & (ends - sizes < rows.stop))
        at, batches = int((ends - sizes)[groups[0]]), []
        for batch in file.iter_batches(row_groups=groups.tolist()):
            if at + len(batch) > rows.start:
                batches.append(batch[max(rows.start - at, 0) : rows.stop - at])
            if (at := at + len(batch)) >= rows.stop:
                break
        return from_arrow(pa.Table.from_batches(batches), path.name, spec.decimal)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGED as error:
        raise InputError(f"{path.name} cannot be read: {error}") from None
