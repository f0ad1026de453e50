"""From a study's `data` section to rows that are ready to train on."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from gdlab.data import collection, splits, transforms
from gdlab.data.arrays import Arrays, as_vector
from gdlab.data.bundled import BUNDLED
from gdlab.data.encoding import Encoding, empty_rows
from gdlab.data.labels import NO_CLASS, fit_labels
from gdlab.data.rows import Rows, Split
from gdlab.data.schema import Extract, extract, fit_arrays
from gdlab.data.sources import open_file, unpack
from gdlab.data.spec import DataSpec, Label
from gdlab.errors import InputError, unknown_name

if TYPE_CHECKING:
    from gdlab.data.table import Table


@dataclass(frozen=True)
class Dataset:
    """The rows hold NaN where a cell is to be filled in, which each split does for itself."""

    spec: DataSpec
    notes: list[str]
    _encoding: Encoding
    _train: Rows
    _test: Rows | None
    _fold_of_row: np.ndarray | None

    @property
    def classes(self) -> tuple[Label, ...]:
        return tuple(self._encoding.labelling.classes)

    @cached_property
    def features(self) -> Sequence[str]:
        names = self._encoding.schema.features()
        if self.spec.polynomial == 1:
            return tuple(names)
        return tuple(transforms.term_name(term, names) for term in self._encoding.terms)

    @cached_property
    def digest(self) -> str:
        arrays = [self._fold_of_row]
        for rows in filter(None, (self._train, self._test)):
            X = rows.X
            arrays += [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
            arrays += [rows.y, rows.weights]
        shapes = [None if array is None else array.shape for array in arrays]
        about = [self.features, self.classes, self.spec.standardize, shapes]
        state = xxhash.xxh3_128(json.dumps(about).encode())
        for array in (array for array in arrays if array is not None):
            dtype = np.float64 if array.dtype.kind == "f" else np.int64
            for block in transforms.row_blocks(array):
                state.update(np.ascontiguousarray(array[block], dtype).data)
        return state.hexdigest()

    def split(self, fold: int | None = None) -> Split:
        """All training rows with the `data.test` rows, or the other folds with this one."""
        train, test = self._train, self._test
        if fold is not None:
            if self._fold_of_row is None or fold not in range(self.spec.folds or 0):
                raise IndexError(f"there is no fold {fold}")
            held = self._fold_of_row == fold
            train, test = _take(train, ~held), _take(train, held)
        fill = self._means(train)
        train = Rows(self._encoding.finish(train.X, fill), train.y, train.weights)
        test = test and Rows(self._encoding.finish(test.X, fill), test.y, test.weights)
        for rows in filter(None, (train, test)):
            if rows.weights is not None and not rows.weights.any():
                part = "training" if rows is train else "held-out"
                raise InputError(f"the weights of the {part} rows are all zero.", "data.weight")
        if not self.spec.standardize:
            return Split(train, test)
        return Split(train, test, *transforms.center_and_scale(train.X, train.weights))

    def encoding(self) -> dict[str, Any]:
        """What `read_for_prediction` needs, for the split without a fold."""
        fill = self._means(self._train)
        return replace(self._encoding, fill=None if fill is None else fill.tolist()).to_json()

    def _means(self, train: Rows) -> np.ndarray | None:
        if self.spec.missing != "mean":
            return None
        means = transforms.present_means(train.X, train.weights)
        if np.isnan(means).any():
            name = self._encoding.schema.parts()[int(np.isnan(means).argmax())][0]
            problem = f"{name!r} is empty in every training row, so it has no mean."
            raise InputError(f"{problem} Leave it out with data.features.", "data.missing")
        return means


def load(spec: DataSpec, arrays: Any = None, seed: int = 0, *, row_weights: Any = None) -> Dataset:
    """Reads and checks the data. `arrays` stands in for a source; `seed` is for a generator."""
    key = "data.name" if spec.name else "data.use" if spec.generator else "data.path"
    from_file = arrays is None and spec.generator is None
    with _blaming(key if arrays is None else None):
        source, second = _open(spec, arrays, seed)
        if isinstance(source, Arrays) and not spec.categorical:
            schema, notes = fit_arrays(source, spec), []
        else:
            from gdlab.data.tabular import fit_table

            source, schema, notes = fit_table(source, spec)
        notes = [*source.notes, *notes]
        found = extract(source, schema)
        if row_weights is not None:
            found = replace(found, weights=as_vector(row_weights, found.X.shape[0], "the weights"))
        if found.labels is None:
            raise InputError(f"{source.origin} has no labels.")
        labelling = fit_labels(found.labels, spec, source.origin, source.locate, from_file)
        encoding = Encoding(schema, labelling, spec.polynomial)
        if not isinstance(source, Arrays):
            encoding = replace(encoding, separator=spec.separator, decimal=source.decimal)
        train = _usable(found, source, encoding, spec, notes)
        if schema.levels and len(train.y) < found.X.shape[0]:
            schema, columns = schema.without_unused_levels(train.X)
            encoding, train = (
                replace(encoding, schema=schema),
                replace(train, X=train.X[:, columns]),
            )
        if from_file and train.y.min() == train.y.max():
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
            test = _usable(extract(second, schema), second, encoding, spec, notes)
    total, folds = len(train.y), None
    if isinstance(spec.test, int | float):
        held = splits.hold_out(train.y, spec.test, np.random.default_rng([spec.seed, 0]))
        train, test = _take(train, ~held), _take(train, held)
    if spec.folds is not None:
        folds = splits.assign_folds(train.y, spec.folds, np.random.default_rng([spec.seed, 1]))
    dataset = Dataset(spec, notes, encoding, train, test, folds)
    notes[:0] = _describe(dataset, source.origin, total, second and second.origin)
    return dataset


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
        _check_arguments(spec.generator, tuple(spec.arguments))
        made = spec.generator(np.random.default_rng(seed), **spec.arguments)
        return unpack(made, f"the output of {getattr(spec.generator, '__name__', 'data.use')}")
    if spec.name in BUNDLED:
        return BUNDLED[spec.name](), None
    return open_file(Path(spec.path or collection.find(str(spec.name))), spec), None


@lru_cache(maxsize=32)
def _check_arguments(generator: Any, names: tuple[str, ...]) -> None:
    """Tells a mistake in the config from a TypeError in the user's code, which is left alone."""
    signature = inspect.signature(generator)
    try:
        signature.bind(None, **dict.fromkeys(names))
    except TypeError as error:
        valid = list(signature.parameters)[1:]
        for name in names:
            if name not in valid:
                raise InputError(unknown_name("argument", name, valid), f"data.{name}") from None
        raise InputError(f"the generator cannot be called: {error}.") from None


def _usable(
    found: Extract, source: Arrays | Table, encoding: Encoding, spec: DataSpec, notes: list[str]
) -> Rows:
    """The rows without those that `data.classes` and `data.missing` leave out."""
    if found.labels is None:
        raise InputError(f"{source.origin} has no label column.")
    weights = _checked_weights(found.weights, source)
    rows = Rows(found.X, encoding.labelling.number(found.labels, source.locate), weights)
    kept, locate = None, source.locate
    if rows.y.min() == NO_CLASS:
        unlabelled = found.labels.codes < 0
        if unlabelled.any() and spec.missing is None:
            place = locate(int(unlabelled.argmax()))
            advice = "Set data.missing to drop or mean to leave such rows out."
            raise InputError(f"{place}: the label is empty, NaN or marked missing. {advice}")
        kept = np.flatnonzero(rows.y != NO_CLASS)
        other = len(rows.y) - len(kept) - unlabelled.sum()
        for count, why in ((unlabelled.sum(), "without a label"), (other, "of other classes")):
            notes += [f"Left out {_rows(count)} of {source.origin} {why}."] * bool(count)
        rows = _take(rows, kept)

    advice = None if spec.missing else "Set data.missing to drop or mean."
    gaps = empty_rows(
        rows.X, encoding.schema, lambda row: locate(row if kept is None else kept[row]), advice
    )
    if len(gaps) and spec.missing == "drop":
        notes.append(f"Left out {_rows(len(gaps))} of {source.origin} with empty cells.")
        rows = _take(rows, np.delete(np.arange(len(rows.y)), gaps))
    elif len(gaps):
        notes.append(f"Filled in {_rows(len(gaps))} of {source.origin} with training means.")
    if not len(rows.y):
        raise InputError(f"no row of {source.origin} is left to use.")
    return rows


def _checked_weights(weights: np.ndarray | None, source: Arrays | Table) -> np.ndarray | None:
    if weights is None:
        return None
    if weights.dtype.kind not in "biuf":
        raise InputError("row weights must be numbers.", "data.weight")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = int(bad.argmax())
        problem = f"a row weight must be a finite number from 0, not {weights[row]}."
        raise InputError(f"{source.locate(row)}: {problem}", "data.weight")
    return weights.astype(np.float64, copy=False)


def _take(rows: Rows, which: np.ndarray) -> Rows:
    return Rows(rows.X[which], rows.y[which], None if rows.weights is None else rows.weights[which])


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * int(count != 1)}"


def _describe(dataset: Dataset, origin: str, total: int, second: str | None) -> list[str]:
    train, test, classes = dataset._train, dataset._test, dataset.classes
    width = len(dataset.features)
    lines = [f"Read {origin}: {_rows(total)}, {width:,} feature{'s' * (width != 1)}."]
    counts = np.bincount(train.y, minlength=len(classes)).tolist()
    if len(classes) == 2:
        lines.append(
            f"The positive label is {classes[1]} ({counts[1]:,} of the training rows), "
            f"against {classes[0]} ({counts[0]:,})."
        )
    else:
        listed = ", ".join(f"{c} ({k:,})" for c, k in zip(classes[:10], counts, strict=False))
        more = ", ..." * (len(classes) > 10)
        lines.append(f"{len(classes)} classes, with their training rows: {listed}{more}.")
    if test is not None:
        lines.append(
            f"Testing on {_rows(len(test.y))}, {f'from {second}' if second else 'held out'}."
        )
    return lines
