"""Tables whose columns have types: DataFrames, Parquet files, and matrices with text in them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gdlab.data.limits import MAX_CELLS
from gdlab.data.readers.cells import Decimal
from gdlab.data.readers.table import Table
from gdlab.errors import InputError


def from_frame(frame: Any, origin: str, labels: np.ndarray | None) -> Table:
    if 0 in frame.shape:
        raise InputError(f"{origin} needs rows and columns, but has shape {frame.shape}.")
    columns = [_arrow(values) for _, values in frame.items()]
    return _table(origin, tuple(map(str, frame.columns)), columns, labels)


def from_matrix(
    X: np.ndarray,
    origin: str,
    labels: np.ndarray | None = None,
    names: tuple[str, ...] | None = None,
) -> Table:
    return _table(origin, names, [_arrow(column) for column in X.T], labels)


def from_labels(labels: Any) -> Table:
    return _table("the labels", None, [_arrow(labels)], None)


def read_parquet(content: bytes, origin: str, decimal: Decimal | None) -> Table:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        size = file.metadata.num_rows * file.metadata.num_columns
        if not 0 < size <= MAX_CELLS:
            raise InputError(f"{origin} has {size:,} cells; it needs 1 to {MAX_CELLS:,}.")
        return from_arrow(file.read(), origin, decimal)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{origin} cannot be read as Parquet: {error}") from None


def from_arrow(stored: pa.Table, origin: str, decimal: Decimal | None) -> Table:
    columns = [column.combine_chunks() for column in stored.columns]
    # A DataFrame's index is no column of it, though Parquet stores it as one, last.
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(columns)), key=lambda j: stored.column_names[j] not in index)
    order = [j for j in order if not stored.column_names[j].startswith("__index_level_")]
    names = tuple(stored.column_names[j] for j in order)
    return _table(origin, names, [columns[j] for j in order], None, decimal)


def _arrow(values: Any) -> pa.Array:
    if hasattr(values, "cat") and values.cat.categories.dtype.kind == "O":
        values = values.cat.rename_categories(str)  # intervals, from pandas.cut
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # a mix of types is read as text is
        column = pa.array([None if value is None else str(value) for value in values])
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _simple(column: pa.Array) -> pa.Array:
    """As numbers, booleans or text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.array(texts, pa.large_string())


def _table(
    origin: str,
    names: tuple[str, ...] | None,
    columns: Sequence[pa.Array],
    labels: np.ndarray | None,
    decimal: Decimal | None = None,
) -> Table:
    factors = frozenset(j for j, each in enumerate(columns) if pa.types.is_dictionary(each.type))
    simple = [_simple(column) for column in columns]
    ranks = {
        j: columns[j].indices.fill_null(0).to_numpy() for j in factors if columns[j].type.ordered
    }
    return Table(
        origin, names, simple, _by_row(origin), decimal, labels=labels, factors=factors, ranks=ranks
    )


def _by_row(origin: str) -> Callable[[int], str]:
    return lambda row: f"{origin}, row {row}"
