"""Opening data of any format, as a matrix with its labels or as a table."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gdlab.data.readers import ranges
from gdlab.data.readers.arrays import Arrays, as_matrix, as_vector, read_npz
from gdlab.data.readers.files import as_text, read_bytes, refuse_other_formats, zip_members
from gdlab.data.readers.libsvm import is_libsvm, read_libsvm
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table

# Before Stata 13, a file starts with its version, its byte order and a 1.
STATA = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")
ARFF = re.compile(rb"(?i)(\s|%[^\n]*\n)*@relation\s")


def open_file(
    path: Path, spec: DataSpec, width: int | None = None, base: int | None = None
) -> Arrays | Table:
    """The format is told from the content. `width` and `base` are a training file's."""
    if ranges.format_of(path) == ranges.NPY:
        return ranges.read_range(path, spec)
    content = read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        return _open_archive(content, path, spec)
    if content.startswith(b"MATLAB 5.0 MAT-file"):
        return _open_matlab(content, path.name)
    if STATA.match(content):
        from gdlab.data.readers.formats import read_stata

        return read_stata(content, path.name)
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content):
        from gdlab.data.readers.frames import read_parquet

        return read_parquet(content, path.name, spec.decimal)
    if content.startswith(b"\x93NUMPY"):
        raise InputError(f"{path.name} is a .npy file, which is read in place. Unpack it first.")
    content = as_text(content, path)
    if ARFF.match(content):
        from gdlab.data.readers.formats import read_arff

        return read_arff(content, path.name)
    if spec.separator is None and is_libsvm(content, expected=base is not None):
        return read_libsvm(content, path.name, width, base)
    from gdlab.data.readers.delimited import read_delimited

    return read_delimited(content, path.name, spec)


def _open_archive(content: bytes, path: Path, spec: DataSpec) -> Arrays | Table:
    members = zip_members(content, path)
    if "xl/workbook.xml" in members:
        from gdlab.data.readers.formats import read_excel

        return read_excel(content, path.name, spec)
    if not any(member.endswith(".npy") for member in members):
        refuse_other_formats(content, path)
    found = read_npz(content, path)
    return from_python(found["X"], found.get("y"), path.name)


def _open_matlab(content: bytes, origin: str) -> Arrays | Table:
    """A matrix without a vector of labels is a table, with the labels in one of its columns."""
    from gdlab.data.readers.formats import read_matlab
    from gdlab.data.readers.frames import from_matrix

    X, y = read_matlab(content, origin)
    if y is None and isinstance(X, np.ndarray):
        return from_matrix(X, origin)
    return from_python(X, y, origin)


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def from_python(X: Any, y: Any, origin: str) -> Arrays | Table:
    matrix = X if is_frame(X) else as_matrix(X, origin)
    labels = None if y is None else as_vector(y, matrix.shape[0], f"y of {origin}")
    column = y.iloc[:, 0] if is_frame(y) else y
    if getattr(getattr(column, "dtype", None), "ordered", False):
        labels = sys.modules["pandas"].Series(column)  # an array would lose the categories' order
    if not is_frame(X) and matrix.dtype.kind == "f":
        return Arrays(matrix, labels, origin)
    from gdlab.data.readers import frames

    return (frames.from_frame if is_frame(X) else frames.from_matrix)(matrix, origin, labels)


def unpack(data: Any, origin: str) -> tuple[Arrays | Table, Arrays | Table | None]:
    """The training and test rows of what `run` was given, or a generator returned."""
    if is_frame(data):
        return from_python(data, None, "the DataFrame"), None
    if not isinstance(data, tuple | list) or len(data) not in (2, 4):
        raise InputError(f"{origin} must be (X, y), (X, y, X_test, y_test) or a DataFrame.")
    test = from_python(data[2], data[3], f"the test rows of {origin}") if len(data) == 4 else None
    return from_python(data[0], data[1], origin), test
