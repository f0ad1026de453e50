"""`data.rows`: a source, cut off after so many rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gdlab import words
from gdlab.data.readers.arrays import Arrays
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table


def row_count(source: Arrays | Table) -> int:
    return source.X.shape[0] if isinstance(source, Arrays) else len(source)


def first_rows(source: Arrays | Table, count: int) -> Arrays | Table:
    """Nothing is learnt from the later rows, but a matrix keeps its width."""
    total = row_count(source)
    if count > total:
        has = words.count(total, "row")
        raise InputError(f"{source.origin} has {has}, fewer than {count:,}.", "data.rows")
    labels = None if source.labels is None else source.labels[:count]
    notes = (*source.notes, f"Kept the first {count:,} of its {words.count(total, 'row')}.")
    if isinstance(source, Arrays):
        # A view would keep all the rows in memory.
        return replace(source, X=source.X[:count].copy(), labels=labels, notes=notes)
    columns = [column[:count] for column in source.columns]
    ranks = {j: each[:count] for j, each in source.ranks.items()}
    return replace(source, columns=columns, ranks=ranks, labels=labels, notes=notes)
