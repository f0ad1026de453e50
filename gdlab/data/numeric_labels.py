"""Labels that are any numbers, as a regression has, and not classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table

WHY = "model.loss takes labels that are numbers"


def refuse_class_keys(spec: DataSpec) -> None:
    for key in ("positive", "classes"):
        if getattr(spec, key) is not None:
            raise InputError(f"{WHY}, so there are no classes. Remove data.{key}.", f"data.{key}")


def of_column(table: Table, j: int) -> np.ndarray:
    """Float64, with NaN where a row has no label."""
    from gdlab.data.readers.table import NotANumber

    try:
        return table.numbers(j)
    except NotANumber as error:
        problem = f"{table.locate(error.row)}: the label {error.text!r} is not a number"
        raise InputError(f"{problem}, and {WHY}.", "data.label") from None


def of_vector(labels: np.ndarray) -> np.ndarray:
    """The same for labels that came beside the features."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf":
        return labels.astype(np.float64)
    from gdlab.data.readers.frames import from_labels

    return of_column(from_labels(labels), 0)
