"""All that is learnt from the training data, stored so that other files are read the same way."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gdlab.data import transforms
from gdlab.data.coded import Coded
from gdlab.data.labels import NO_CLASS, Labelling
from gdlab.data.readers.arrays import Arrays
from gdlab.data.readers.sources import from_python, open_file
from gdlab.data.rows import Matrix
from gdlab.data.schema import Schema, extract
from gdlab.data.spec import DataSpec
from gdlab.data.spellings import identity
from gdlab.errors import InputError


@dataclass(frozen=True)
class Encoding:
    schema: Schema
    labelling: Labelling
    polynomial: int = 1
    fill: list[float] | None = None  # under `missing: mean`, the training rows' means
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    preparation: dict[str, Any] | None = None  # what follows `finish`, as preparation.py stores it

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Encoding":
        parts = {
            "schema": Schema(**stored["schema"]),
            "labelling": Labelling(**stored["labelling"]),
        }
        return Encoding(**{**stored, **parts})

    @cached_property
    def terms(self) -> list[tuple[int, ...]]:
        first: dict[str, int] = {}
        groups = [
            None if level is None else first.setdefault(name, position)
            for position, (name, level) in enumerate(self.schema.parts())
        ]
        return transforms.polynomial_terms(groups, self.polynomial)

    def finish(self, X: Matrix, fill: np.ndarray | None) -> Matrix:
        """From the schema's columns to the model's."""
        X = X if fill is None else transforms.fill(X, fill)
        return X if self.polynomial == 1 else transforms.expand(X, self.terms)

    def open(self, path: Path) -> Any:
        """Another file of the same columns, which may have been saved in another way.

        What is ambiguous in it is read as it was in the training file.
        """
        schema = self.schema
        hints = DataSpec(features=tuple(schema.input_names) if schema.given_names else None)
        if self.separator and self.separator not in ",;\t|  ":  # the usual ones are found anew
            hints = replace(hints, separator=self.separator)
        values = chain(self.labelling.labels, *schema.levels.values())
        if any(isinstance(each, str) and not isinstance(identity(each), str) for each in values):
            # Codes such as 250.10 must stay text, whichever column they turn up in.
            hints = replace(hints, categorical=tuple(range(schema.width)))
        try:
            source = open_file(path, hints, schema.width, schema.index_base)
        except InputError as error:
            if error.key != "data.header":
                raise
            # A header would have been known by its names.
            source = open_file(path, replace(hints, header=False))
        if not isinstance(source, Arrays):
            source.decimal = source.decimal or self.decimal
        return source


def empty_rows(
    X: Matrix, schema: Schema, locate: Callable[[int], str], advice: str | None
) -> np.ndarray:
    """The rows with a NaN. With `advice` to give they are refused, as an infinity always is."""
    if transforms.all_finite(X):
        return np.empty(0, int)
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1])))
    values = transforms.stored(X := X[suspects])
    infinite = np.isinf(values)
    rows, columns = transforms.marked_cells(X, infinite if infinite.any() else np.isnan(values))
    cell = f"{locate(suspects[rows[0]])}: {schema.parts()[columns[0]][0]!r}"
    if infinite.any():
        raise InputError(f"{cell} is infinite.")
    rows = suspects[np.unique(rows)]
    if advice is not None:
        count = f"{len(rows):,} rows have such cells" if len(rows) > 1 else "no other row has one"
        raise InputError(f"{cell} is empty, NaN or marked missing; {count}. {advice}")
    return rows


def read_for_prediction(
    encoding: dict[str, Any], data: Any, keep_empty: bool = False, notes: list[str] | None = None
) -> tuple[Matrix, np.ndarray | None]:
    """A row for each row of a file, DataFrame or matrix, in the model's columns and its own units.

    The class numbers are None without a label column, and -1 where a row's label is empty or
    was left out by `data.classes`. A model of proportions or of numeric labels gets those instead,
    as floats. With `keep_empty`, a cell that has no mean to fill it is NaN.
    """
    fitted = Encoding.from_json(encoding)
    is_path = isinstance(data, str | os.PathLike)
    source = fitted.open(Path(data)) if is_path else from_python(data, None, "the data")
    if notes is not None:
        notes += source.notes
    found = extract(source, fitted.schema, fitted.labelling.labels, weighted=False)
    fill = None if fitted.fill is None else np.array(fitted.fill)
    advice = "Fill it in, or train with data.missing: mean." if fill is None else None
    empty_rows(found.X, fitted.schema, source.locate, None if keep_empty else advice)
    y = found.labels if isinstance(found.labels, np.ndarray) else None
    if isinstance(found.labels, Coded) and found.labels.values:
        labelling = fitted.labelling
        is_libsvm = isinstance(source, Arrays) and source.index_base is not None
        if is_libsvm and len(found.labels.values) == 1 and labelling.others is None:
            # That format's custom is to fill unknown labels with one placeholder, such as 0.
            labelling = replace(labelling, others=NO_CLASS)
        y = labelling.number(found.labels, source.locate)
    return fitted.finish(found.X, fill), y
