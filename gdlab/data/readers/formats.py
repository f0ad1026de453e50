"""Other programs' files: Excel, Stata, MATLAB and Weka. Each library is imported when needed."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gdlab import words
from gdlab.data.readers import frames
from gdlab.data.readers.delimited import read_delimited
from gdlab.data.readers.table import Table
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError


@contextmanager
def _reading(origin: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on damaged bytes, these libraries raise errors of every type
        raise InputError(f"{origin} cannot be read as {kind}: {error}") from None


def read_excel(content: bytes, origin: str, spec: DataSpec) -> Table:
    """The first sheet. It goes through the text reader, which finds the header under any titles."""
    import pandas as pd

    with _reading(origin, "Excel"), pd.ExcelFile(io.BytesIO(content), engine="openpyxl") as book:
        name = book.sheet_names[0]
        sheet = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    text = sheet.to_csv(
        header=False, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    table = read_delimited(text.encode(), origin, replace(spec, separator=","))
    table.notes = (f"Read the first sheet of {origin}, {name!r}.",)
    return table


def read_stata(content: bytes, origin: str) -> Table:
    """Values with labels are ordered categories, in the order of their codes."""
    import pandas as pd

    with _reading(origin, "Stata"):
        frame = pd.read_stata(io.BytesIO(content))
    for name, column in frame.select_dtypes("category").items():
        # A label on some values only, as "refused" among ages, does not make categories.
        if not all(isinstance(value, str) for value in column.cat.categories):
            frame[name] = column.astype(object)
    return frames.from_frame(frame, origin, None)


def read_arff(text: bytes, origin: str) -> Table:
    import arff
    import pandas as pd

    # To Weka, an integer attribute is any number, but this library would cut its fraction off.
    text = re.sub(rb"(?im)^([ \t]*@attribute\s.*\s)integer(?=\s*$)", rb"\1real", text)
    with _reading(origin, "ARFF"):
        found = arff.loads(text.decode())
    frame = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
    nominal = {name: "category" for name, kind in found["attributes"] if isinstance(kind, list)}
    return frames.from_frame(frame.astype(nominal), origin, None)


def read_matlab(content: bytes, origin: str) -> tuple[Any, np.ndarray | None]:
    """The matrix, and the vector of labels if there is one: X and y, or else the only ones."""
    from scipy.io import loadmat

    with _reading(origin, "MATLAB"):
        stored = loadmat(io.BytesIO(content), spmatrix=False)
    variables = {name: value for name, value in stored.items() if not name.startswith("__")}
    arrays = {
        name: value
        for name, value in variables.items()
        if np.ndim(value) == 2 and value.dtype.kind in "biuf" and value.shape != (1, 1)
    }
    matrices = [name for name in arrays if name in ("X", "x")]
    matrices = matrices or [name for name in arrays if min(arrays[name].shape) > 1]
    vectors = [name for name in arrays if name in ("y", "Y")]
    vectors = vectors or [name for name in arrays if name not in matrices]
    if len(matrices) != 1 or len(vectors) > 1:
        raise InputError(
            f"{origin} needs a matrix of numbers named X and a vector named y, but holds "
            f"{words.listed(list(variables), 10) or 'nothing'}."
        )
    X = arrays[matrices[0]]
    if not vectors:
        return X, None
    y = arrays[vectors[0]]
    y = y.toarray() if sparse.issparse(y) else y
    y = y.T if y.shape[0] == 1 else y
    # Courses often put the examples in columns.
    return (X.T if X.shape[0] != len(y) == X.shape[1] else X), y
