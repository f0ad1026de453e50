"""Which columns of the data play which part, and reading any source by that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from gdlab.data import numeric_labels
from gdlab.data.coded import Coded, code_numbers
from gdlab.data.columns import Names
from gdlab.data.readers.arrays import Arrays, numbered
from gdlab.data.rows import Matrix
from gdlab.data.spec import DataSpec, Label
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table


@dataclass(frozen=True)
class Schema:
    """Positions count the columns of the training data."""

    width: int
    given_names: Sequence[str] | None = None
    index_base: int | None = None
    inputs: Sequence[int] | None = None  # None for all the columns
    levels: dict[str, list] = field(default_factory=dict)  # by the name of a categorical column
    label: int | None = None
    weight: int | None = None
    verbatim: bool = False  # whether the levels came with types, as a DataFrame's do
    numeric_labels: bool = False

    @property
    def names(self) -> Sequence[str]:
        return self.given_names or numbered(self.width, self.index_base or 0)

    @property
    def input_positions(self) -> Sequence[int]:
        return range(self.width) if self.inputs is None else self.inputs

    @property
    def input_names(self) -> Sequence[str]:
        names = self.names
        return names if self.inputs is None else [names[j] for j in self.inputs]

    def features(self) -> Sequence[str]:
        if not self.levels:
            return self.input_names
        return [name if level is None else f"{name}={level}" for name, level in self.parts()]

    def parts(self) -> list[tuple[str, object]]:
        """The column and the level, if any, behind each feature."""
        return [
            (name, level)
            for name in self.input_names
            for level in (self.levels[name][1:] if name in self.levels else [None])
        ]

    def without_unused_levels(self, X: Matrix) -> tuple[Schema, Matrix]:
        """The schema and the columns that these rows would have had in a file of their own."""
        if X.shape[0] > 10_000 and self.without_unused_levels(X[:10_000])[0] == self:
            return self, X
        levels, columns, start = {}, [], 0
        ones = np.asarray((X == 1).sum(axis=0)).ravel()
        for name in self.input_names:
            if name not in self.levels:
                columns.append(start)
                start += 1
                continue
            end = start + len(self.levels[name]) - 1
            first_is_used = (X[:, start:end].sum(axis=1) == 0).any()
            used = np.flatnonzero([first_is_used, *ones[start:end]]).tolist() or [0]
            levels[name] = [self.levels[name][number] for number in used]
            columns += [start + number - 1 for number in used[1:]]
            start = end
        return replace(self, levels=levels), X[:, columns]


@dataclass(frozen=True)
class Extract:
    """A source's rows in the model's columns, with NaN for empty cells."""

    X: Matrix
    labels: Coded | np.ndarray | None  # numeric labels are floats
    weights: np.ndarray | None


def fit_arrays(source: Arrays, spec: DataSpec) -> Schema:
    width = source.X.shape[1]
    check_labelled_once(source, spec)
    if spec.features is None and spec.weight is None:
        return Schema(width, source.given_names, source.index_base)
    weight, inputs = choose_inputs(Names(source.names, source.origin), spec, None)
    return Schema(width, source.given_names, source.index_base, inputs, weight=weight)


def check_labelled_once(source: Arrays | Table, spec: DataSpec) -> None:
    if spec.label is not None and source.labels is not None:
        problem = f"{source.origin} comes with its labels. Remove data.label, which is for tables."
        raise InputError(problem, "data.label")


def choose_inputs(names: Names, spec: DataSpec, label: int | None) -> tuple[int | None, list[int]]:
    """The weight column and the feature columns."""
    weight = None if spec.weight is None else names.position(spec.weight, "data.weight")
    if weight is not None and weight == label:
        raise InputError("the label cannot be the row weight too.", "data.weight")
    if spec.features is None:
        inputs = [j for j in range(len(names.names)) if j not in (label, weight)]
    else:
        inputs = names.positions(spec.features, "data.features")
    if label in inputs:
        raise InputError("the label cannot be a feature too.", "data.features")
    if not inputs:
        raise InputError(f"{names.origin} has no column left to use as a feature.")
    return weight, inputs


def extract(
    source: Arrays | Table, schema: Schema, known: Sequence[Label] = (), weighted: bool = True
) -> Extract:
    """`known` has the training data's labels, where `source` is other data."""
    if not isinstance(source, Arrays) or schema.levels or schema.label is not None:
        from gdlab.data.tabular import extract_table

        return extract_table(source, schema, known, weighted)
    X, weights = source.X, None
    if X.shape[1] == schema.width:
        if schema.weight is not None and weighted:
            weights = X[:, [schema.weight]] @ np.ones(1)
        X = X if schema.inputs is None else X[:, list(schema.inputs)]
    elif X.shape[1] != len(schema.input_positions):
        problem = f"has {X.shape[1]:,} columns, but the training data has {schema.width:,}."
        raise InputError(f"{source.origin} {problem}")
    return Extract(X, labels_beside(source.labels, schema, known), weights)


def labels_beside(
    labels: np.ndarray | None, schema: Schema, known: Sequence[Label]
) -> Coded | np.ndarray | None:
    """Of labels that are in no column."""
    if labels is None:
        return None
    return numeric_labels.of_vector(labels) if schema.numeric_labels else code_labels(labels, known)


def code_labels(labels: np.ndarray, known: Sequence[Label]) -> Coded:
    if labels.dtype.kind in "biuf":
        return code_numbers(labels)
    from gdlab.data.readers.frames import from_labels

    return from_labels(labels).coded(0, known)
