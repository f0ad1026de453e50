"""Which rows can be trained on: labelled with a kept class, and with no cell left empty."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gdlab import words
from gdlab.data.encoding import Encoding, empty_rows
from gdlab.data.labels import NO_CLASS
from gdlab.data.readers.arrays import Arrays
from gdlab.data.rows import Examples
from gdlab.data.schema import Extract
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table


def usable_rows(
    found: Extract, source: Arrays | Table, encoding: Encoding, spec: DataSpec, notes: list[str]
) -> Examples:
    """Refuses or leaves out the other rows, as `spec` says, and adds to `notes` what it did."""
    if found.labels is None:
        raise InputError(f"{source.origin} has no label column.")
    labels = found.labels
    if isinstance(labels, np.ndarray):
        y, unlabelled = labels, np.isnan(labels)
        if (infinite := np.isinf(y)).any():
            raise InputError(f"{source.locate(int(infinite.argmax()))}: the label is infinite.")
    else:
        y, unlabelled = encoding.labelling.number(labels, source.locate), labels.codes < 0
    rows = Examples(found.X, y, found.weights)
    positions = np.arange(len(rows.y))

    def locate(row: int) -> str:
        return source.locate(int(positions[row]))

    def leave_out(mask: np.ndarray, why: str) -> None:
        nonlocal rows, positions
        if mask.any():
            notes.append(f"Left out {words.count(mask.sum(), 'row')} of {source.origin} {why}.")
            rows, positions = take(rows, ~mask), positions[~mask]

    if unlabelled.any() and spec.missing is None:
        raise InputError(
            f"{locate(int(unlabelled.argmax()))}: the label is empty, NaN or marked missing. "
            "Set data.missing to drop or mean to leave such rows out."
        )
    leave_out(unlabelled, "without a label")
    if not spec.numeric_labels:
        leave_out(rows.y == NO_CLASS, "of other classes")
    if rows.weights is not None and spec.missing == "drop":
        leave_out(np.isnan(rows.weights), "without a weight")
    if (
        rows.weights is not None
        and not (valid := (rows.weights >= 0) & (rows.weights < np.inf)).all()
    ):
        row = int(valid.argmin())
        problem = f"a row weight must be a finite number from 0, not {rows.weights[row]}."
        raise InputError(f"{locate(row)}: {problem}", "data.weight")

    advice = "Set data.missing to drop or mean."
    if encoding.schema.levels and encoding.separator:
        advice += ' A level that is spelt NA needs quotes in the file: "NA".'
    gaps = empty_rows(rows.X, encoding.schema, locate, None if spec.missing else advice)
    if spec.missing == "drop":
        leave_out(np.bincount(gaps, minlength=len(rows.y)) > 0, "with empty cells")
    elif len(gaps):
        filled = words.count(len(gaps), "row")
        notes.append(f"Filled in {filled} of {source.origin} with training means.")
    if not len(rows.y):
        raise InputError(f"no row of {source.origin} is left to use.")
    return rows


def take(rows: Examples, mask: np.ndarray) -> Examples:
    kept = np.flatnonzero(mask)
    by_rows = isinstance(rows.X, np.ndarray) and rows.X.flags.c_contiguous
    X = rows.X.take(kept, axis=0) if by_rows else rows.X[kept]
    return Examples(X, rows.y[kept], None if rows.weights is None else rows.weights[kept])
