"""From a study's `data` section to a data set: reads it, checks it and says what it found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gdlab import words
from gdlab.data import numeric_labels, preparation, spellings, splits
from gdlab.data.coded import Coded
from gdlab.data.dataset import Dataset
from gdlab.data.encoding import Encoding
from gdlab.data.first_rows import first_rows, row_count
from gdlab.data.labels import Labelling, fit_labels
from gdlab.data.proportions import as_outcomes
from gdlab.data.readers import collection, ranges
from gdlab.data.readers.arrays import Arrays, as_vector
from gdlab.data.readers.bundled import BUNDLED
from gdlab.data.readers.sources import open_file, unpack
from gdlab.data.rows import Examples
from gdlab.data.schema import extract, fit_arrays
from gdlab.data.spec import DataSpec
from gdlab.data.usable import take, usable_rows
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.readers.table import Table


def load(
    spec: DataSpec,
    arrays: Any = None,
    seed: int = 0,
    *,
    row_weights: Any = None,
    opened: Arrays | Table | None = None,
    pooled: Callable[[Coded], Coded] | None = None,
) -> Dataset:
    """Reads and checks the data. `arrays` stands in for a source; `seed` is for a generator.

    `opened` is the file, where it has been read already. If that is only some of its rows, `pooled`
    turns their labels into those of all its rows.
    """
    key = "data.name" if spec.name else "data.use" if spec.generator else "data.path"
    from_file = arrays is None and spec.generator is None
    if spec.numeric_labels:
        numeric_labels.refuse_class_keys(spec)
    with _blaming(key if arrays is None else None):
        source, second = _open(spec, arrays, seed) if opened is None else (opened, None)
        if row_weights is not None:
            row_weights = as_vector(row_weights, row_count(source), "the row weights")[: spec.rows]
            if row_weights.dtype.kind not in "biuf":
                raise InputError("the row weights must be numbers.")
        if spec.rows is not None:
            source = first_rows(source, spec.rows)
        if source.labels is not None and ranges.label_file(spec):
            spec = replace(spec, label=None)
        notes: list[str]
        if isinstance(source, Arrays) and not spec.categorical:
            schema, notes = fit_arrays(source, spec), []
        else:
            from gdlab.data.tabular import fit_table

            source, schema, notes = fit_table(source, spec)
        schema = replace(schema, numeric_labels=spec.numeric_labels)
        notes = [*source.notes, *notes]
        found = extract(source, schema)
        if row_weights is not None:
            found = replace(found, weights=row_weights.astype(np.float64, copy=False))
        if found.labels is None:
            raise InputError(f"{source.origin} has no labels.")
        labelling = Labelling((), (), None)
        if isinstance(found.labels, Coded):
            labels = pooled(found.labels) if pooled else found.labels
            locate = (lambda _: source.origin) if pooled else source.locate
            weighted = found.weights is not None
            labelling = fit_labels(labels, spec, source.origin, locate, from_file, weighted)
            notes += spellings.remarks(labels, "the labels")
        encoding = Encoding(schema, labelling, spec.polynomial)
        if not isinstance(source, Arrays):
            encoding = replace(encoding, separator=source.separator, decimal=source.decimal)
        train = usable_rows(found, source, encoding, spec, notes)
        if schema.levels and len(train.y) < found.X.shape[0]:
            schema, X = schema.without_unused_levels(train.X)
            encoding, train = replace(encoding, schema=schema), replace(train, X=X)
        one_class = train.y.min() == train.y.max() and train.y[0] % 1 == 0
        if from_file and not pooled and labelling.classes and one_class:
            raise InputError(f"the rows kept of {source.origin} have only one class.")
    with _blaming("data.test" if spec.test is not None else None):
        if second is not None and spec.test is not None:
            raise InputError("the data comes with test rows already. Remove data.test.")
        if isinstance(spec.test, Path):
            named = spec.name is not None and not spec.test.exists()
            second = encoding.open(collection.find(spec.test.name) if named else spec.test)
        test = None
        if second is not None:
            notes += second.notes
            found = extract(second, schema, labelling.labels)
            test = usable_rows(found, second, encoding, spec, notes)
    total = len(train.y)
    train, test, folds = _divided(train, test, spec, labelling.proportions)
    dataset = Dataset(spec, notes, encoding, train, test, folds)
    notes[:0] = describe(dataset, source.origin, total, None if second is None else second.origin)
    return dataset


def _divided(
    train: Examples, test: Examples | None, spec: DataSpec, proportions: bool
) -> tuple[Examples, Examples | None, np.ndarray | None]:
    """The training rows, the test rows, and each training row's fold."""

    def strata(rows: Examples) -> np.ndarray:
        return np.zeros(len(rows.y), int) if proportions or spec.numeric_labels else rows.y

    folds = None
    if isinstance(spec.test, int | float):
        held = splits.hold_out(strata(train), spec.test, np.random.default_rng([spec.seed, 0]))
        train, test = take(train, ~held), take(train, held)
    if spec.folds is not None:
        rng = np.random.default_rng([spec.seed, 1])
        folds = splits.assign_folds(strata(train), spec.folds, rng)
    if not proportions:
        return train, test, folds
    # This comes last, so that a row's successes and failures are never on two sides of a split.
    train, origins = as_outcomes(train)
    return train, test and as_outcomes(test)[0], None if folds is None else folds[origins]


@contextmanager
def _blaming(key: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.key = error.key or key
        raise


def _open(spec: DataSpec, arrays: Any, seed: int) -> tuple[Arrays | Table, Arrays | Table | None]:
    given = sum(each is not None for each in (arrays, spec.path, spec.name, spec.generator))
    if given != 1:
        sources = "data.path, data.name, data.use or arrays from Python"
        raise InputError(f"the data needs one source, and has {given}: give {sources}.", "data")
    if arrays is not None:
        return unpack(arrays, "the data")
    if spec.generator is not None:
        made = spec.generator(np.random.default_rng(seed), **spec.arguments)
        return unpack(made, f"the output of {getattr(spec.generator, '__name__', 'data.use')}")
    if spec.name in BUNDLED:
        return BUNDLED[spec.name](), None
    return open_file(Path(spec.path or collection.find(str(spec.name))), spec), None


def describe(
    dataset: Dataset, origin: str, total: int, second: str | None, counts: Sequence[int] = ()
) -> list[str]:
    train, test, classes = dataset.raw_train, dataset.raw_test, dataset.classes
    width = len(dataset.inputs)
    lines = [f"Read {origin}: {words.count(total, 'row')}, {words.count(width, 'feature')}."]
    if classes and not counts:
        counts = np.bincount(train.y, minlength=len(classes)).tolist()
    if dataset.numeric_labels:
        lines.append(f"The labels are numbers, from {train.y.min():.6g} to {train.y.max():.6g}.")
    elif dataset.fitted.labelling.proportions:
        assert train.weights is not None
        lines.append(
            f"The labels are proportions: {train.weights @ train.y:,.6g} of the "
            f"{train.weights.sum():,.6g} training trials are positive. Each row counts as two, "
            "for its successes and its failures."
        )
    elif len(classes) == 2:
        lines.append(
            f"The positive label is {classes[1]} ({counts[1]:,} of the training rows), "
            f"against {classes[0]} ({counts[0]:,})."
        )
    else:
        listed = words.listed([f"{c} ({k:,})" for c, k in zip(classes, counts, strict=True)], 10)
        lines.append(f"{len(classes)} classes, with their training rows: {listed}.")
    if test is not None:
        whence = f"from {second}" if second else "held out"
        lines.append(f"Testing on {words.count(len(test.y), 'row')}, {whence}.")
    if done := preparation.in_words(dataset.spec):
        lines.append(
            f"The rows are {done}. The weights belong to the "
            f"{words.count(len(dataset.features), 'feature')} that this gives, not to the data's "
            "own units."
        )
    lines += dataset.transformed.notes if dataset.transformed else []
    return lines
