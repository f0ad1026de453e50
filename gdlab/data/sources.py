"""Opening data of any format, as a matrix with its labels or as a table."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gdlab.data import ranges
from gdlab.data.arrays import Arrays, as_matrix, as_vector, read_npz
from gdlab.data.files import as_text, read_bytes
from gdlab.data.libsvm import is_libsvm, read_libsvm
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.table import Table


def open_file(
    path: Path, spec: DataSpec, width: int | None = None, base: int | None = None
) -> Arrays | Table:
    """The format is told from the content. `width` and `base` are a training file's."""
    if ranges.format_of(path) == ranges.NPY:
        return ranges.read_range(path, spec)
    content = read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        found = read_npz(content, path)
        return from_python(found["X"], found.get("y"), path.name)
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content):
        from gdlab.data.frames import read_parquet

        return read_parquet(content, path.name, spec.decimal)
    if content.startswith(b"\x93NUMPY"):
        raise InputError(f"{path.name} is a .npy file, which is read in place. Unpack it first.")
    content = as_text(content, path)
    if spec.separator is None and is_libsvm(content, expected=base is not None):
        return read_libsvm(content, path.name, width, base)
    from gdlab.data.delimited import read_delimited

    return read_delimited(content, path.name, spec)


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def from_python(X: Any, y: Any, origin: str) -> Arrays | Table:
    matrix = X if is_frame(X) else as_matrix(X, origin)
    labels = None if y is None else as_vector(y, matrix.shape[0], f"y of {origin}")
    if not is_frame(X) and matrix.dtype.kind == "f":
        return Arrays(matrix, labels, origin)
    from gdlab.data import frames

    return (frames.from_frame if is_frame(X) else frames.from_matrix)(matrix, origin, labels)


def unpack(data: Any, origin: str) -> tuple[Arrays | Table, Arrays | Table | None]:
    """The training and test rows of what `run` was given, or a generator returned."""
    if is_frame(data):
        return from_python(data, None, "the DataFrame"), None
    if not isinstance(data, tuple | list) or len(data) not in (2, 4):
        raise InputError(f"{origin} must be (X, y), (X, y, X_test, y_test) or a DataFrame.")
    test = from_python(data[2], data[3], f"the test rows of {origin}") if len(data) == 4 else None
    return from_python(data[0], data[1], origin), test
