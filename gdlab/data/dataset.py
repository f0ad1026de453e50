"""From a study's `data` section to rows that are ready to train on."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from gdlab import words
from gdlab.data import collection, ranges, splits, transforms
from gdlab.data.arrays import Arrays, as_vector
from gdlab.data.bundled import BUNDLED
from gdlab.data.encoding import Encoding
from gdlab.data.labels import Coded, fit_labels
from gdlab.data.rows import Rows, Split
from gdlab.data.schema import extract, fit_arrays
from gdlab.data.sources import open_file, unpack
from gdlab.data.spec import DataSpec, Label
from gdlab.data.usable import take, usable_rows
from gdlab.errors import InputError

if TYPE_CHECKING:
    from gdlab.data.table import Table

DIGEST_ROWS = 4096
MAX_REREAD_BYTES = 64 << 20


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

    @property
    def nbytes(self) -> int:
        """About the memory that one split takes."""
        stored = sum(rows.X.size for rows in (self._train, self._test) if rows)
        return 8 * stored * len(self.features) // max(self._train.X.shape[1], 1)

    @cached_property
    def features(self) -> Sequence[str]:
        names = self._encoding.schema.features()
        if self.spec.polynomial == 1:
            return tuple(names)
        return tuple(transforms.term_name(term, names) for term in self._encoding.terms)

    @cached_property
    def digest(self) -> str:
        about = [self.features, self.classes, self.spec.standardize, _hashed(self._fold_of_row)]
        return xxhash.xxh3_128_hexdigest(json.dumps([about, *self._hashes]).encode())

    @cached_property
    def rows_digest(self) -> str:
        """The same for the same rows, however they are standardised or expanded.

        A table's file stands for its cells, so that another choice of columns counts as the same.
        """
        spec, schema = self.spec, self._encoding.schema
        files = [Path(each) for each in (spec.path, spec.test) if isinstance(each, str | Path)]
        small = all(file.is_file() and file.stat().st_size <= MAX_REREAD_BYTES for file in files)
        if spec.path and schema.label is not None and small:
            cells = [xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files]
            kept = [hashes and hashes[-2:] for hashes in self._hashes]  # labels and row weights
            content = [cells, kept, spec.seed, spec.missing]
        else:
            content = [list(schema.features()), *self._hashes]
        about = [self.classes, _hashed(self._fold_of_row), content]
        return xxhash.xxh3_128_hexdigest(json.dumps(about).encode())

    @cached_property
    def _hashes(self) -> list[Any]:
        return [self._hashed_train(), self._test and _hashed_rows(self._test)]

    def _hashed_train(self) -> list[Any]:
        return _hashed_rows(self._train)

    def split(self, fold: int | None = None) -> Split:
        """All training rows with the `data.test` rows, or the other folds with this one."""
        train, test = self._train, self._test
        if fold is not None:
            if self._fold_of_row is None or fold not in range(self.spec.folds or 0):
                raise IndexError(f"there is no fold {fold}")
            held = self._fold_of_row == fold
            train, test = take(train, ~held), take(train, held)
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


def _hashed_rows(rows: Rows) -> list[Any]:
    X = rows.X
    stored = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
    return [_hashed(array) for array in (*stored, rows.y, rows.weights)]


def _hashed(array: np.ndarray | None) -> list[Any] | None:
    """The shape, and a hash for each block of rows, so that hosts can each hash their own."""
    if array is None:
        return None
    dtype, hashes = np.float64 if array.dtype.kind == "f" else np.int64, []
    for start in range(0, len(array), DIGEST_ROWS):
        rows, state = array[start : start + DIGEST_ROWS], xxhash.xxh3_128()
        for block in transforms.row_blocks(rows):
            state.update(np.ascontiguousarray(rows[block], dtype).data)
        hashes.append(state.hexdigest())
    return [array.shape, "".join(hashes)]


def load(
    spec: DataSpec, arrays: Any = None, seed: int = 0, *, row_weights: Any = None,
    part: tuple[Arrays | Table, Callable[[Coded], Coded]] | None = None,
) -> Dataset:  # fmt: skip
    """Reads and checks the data. `arrays` stands in for a source; `seed` is for a generator.

    `part` is some of the file's rows, and a function from their labels to those of all its rows.
    """
    key = "data.name" if spec.name else "data.use" if spec.generator else "data.path"
    from_file = arrays is None and spec.generator is None
    with _blaming(key if arrays is None else None):
        source, second = (part[0], None) if part else _open(spec, arrays, seed)
        if source.labels is not None and ranges.label_file(spec):
            spec = replace(spec, label=None)
        notes: list[str]
        if isinstance(source, Arrays) and not spec.categorical:
            schema, notes = fit_arrays(source, spec), []
        else:
            from gdlab.data.tabular import fit_table

            source, schema, notes = fit_table(source, spec)
        notes = [*source.notes, *notes]
        found = extract(source, schema)
        if row_weights is not None:
            weights = as_vector(row_weights, found.X.shape[0], "the row weights")
            if weights.dtype.kind not in "biuf":
                raise InputError("the row weights must be numbers.")
            found = replace(found, weights=weights.astype(np.float64, copy=False))
        if found.labels is None:
            raise InputError(f"{source.origin} has no labels.")
        labels = part[1](found.labels) if part else found.labels
        locate = (lambda _: source.origin) if part else source.locate
        labelling = fit_labels(labels, spec, source.origin, locate, from_file)
        encoding = Encoding(schema, labelling, spec.polynomial)
        if not isinstance(source, Arrays):
            encoding = replace(encoding, separator=source.separator, decimal=source.decimal)
        train = usable_rows(found, source, encoding, spec, notes)
        if schema.levels and len(train.y) < found.X.shape[0]:
            schema, X = schema.without_unused_levels(train.X)
            encoding, train = replace(encoding, schema=schema), replace(train, X=X)
        if from_file and not part and train.y.min() == train.y.max():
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
            test = usable_rows(extract(second, schema), second, encoding, spec, notes)
    total, folds = len(train.y), None
    if isinstance(spec.test, int | float):
        held = splits.hold_out(train.y, spec.test, np.random.default_rng([spec.seed, 0]))
        train, test = take(train, ~held), take(train, held)
    if spec.folds is not None:
        folds = splits.assign_folds(train.y, spec.folds, np.random.default_rng([spec.seed, 1]))
    dataset = Dataset(spec, notes, encoding, train, test, folds)
    notes[:0] = describe(dataset, source.origin, total, None if second is None else second.origin)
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
        made = spec.generator(np.random.default_rng(seed), **spec.arguments)
        return unpack(made, f"the output of {getattr(spec.generator, '__name__', 'data.use')}")
    if spec.name in BUNDLED:
        return BUNDLED[spec.name](), None
    return open_file(Path(spec.path or collection.find(str(spec.name))), spec), None


def describe(
    dataset: Dataset, origin: str, total: int, second: str | None, counts: Sequence[int] = ()
) -> list[str]:
    train, test, classes = dataset._train, dataset._test, dataset.classes
    width = len(dataset.features)
    lines = [f"Read {origin}: {words.count(total, 'row')}, {words.count(width, 'feature')}."]
    counts = counts or np.bincount(train.y, minlength=len(classes)).tolist()
    if len(classes) == 2:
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
    return lines
