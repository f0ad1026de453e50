"""A data set that has been read, and its splits, which are ready to train on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from gdlab.data import preparation, transforms
from gdlab.data.encoding import Encoding
from gdlab.data.hashing import digest_of, hashed, hashed_rows
from gdlab.data.rows import Examples, Split
from gdlab.data.spec import DataSpec, Label
from gdlab.data.transformed import Transformed, prepared, survey
from gdlab.data.usable import take
from gdlab.errors import InputError

MAX_REREAD_BYTES = 64 << 20


@dataclass(frozen=True)
class Dataset:
    """The raw rows hold NaN where a cell is to be filled in, which each split does for itself."""

    spec: DataSpec
    notes: list[str]
    fitted: Encoding
    raw_train: Examples
    raw_test: Examples | None
    fold_of_row: np.ndarray | None

    @property
    def classes(self) -> tuple[Label, ...]:
        """Empty where the labels are numeric."""
        return tuple(self.fitted.labelling.classes)

    @property
    def numeric_labels(self) -> bool:
        return self.fitted.schema.numeric_labels

    @property
    def nbytes(self) -> int:
        """About the memory that one split takes."""
        if self.transformed:
            return self.transformed.nbytes
        stored = sum(rows.X.size for rows in (self.raw_train, self.raw_test) if rows)
        return 8 * stored * len(self.features) // max(self.raw_train.X.shape[1], 1)

    @property
    def features(self) -> Sequence[str]:
        return self.transformed.features if self.transformed else self.inputs

    @cached_property
    def inputs(self) -> Sequence[str]:
        """The features before any transform."""
        names = self.fitted.schema.features()
        if self.spec.polynomial == 1:
            return tuple(names)
        return tuple(transforms.term_name(term, names) for term in self.fitted.terms)

    @cached_property
    def transformed(self) -> Transformed | None:
        if self.spec.transform is None:
            return None
        folds = [None, *range(self.spec.folds or 0)]
        return survey(self.spec, map(self._unscaled, folds), self.inputs)

    @cached_property
    def digest(self) -> str:
        """A transformer is known by its output, so an edit or a new release of it counts."""
        about = [self.features, self.classes, self.spec.standardize, hashed(self.fold_of_row)]
        about += ["normalize"] * self.spec.normalize
        about += self.transformed.digests if self.transformed else []
        return digest_of([about, *self._hashes])

    @cached_property
    def rows_digest(self) -> str:
        """The same for the same rows, however they are standardised or expanded.

        A table's file stands for its cells, so that another choice of columns counts as the same.
        """
        spec, schema = self.spec, self.fitted.schema
        files = [Path(each) for each in (spec.path, spec.test) if isinstance(each, str | Path)]
        small = all(file.is_file() and file.stat().st_size <= MAX_REREAD_BYTES for file in files)
        if spec.path and schema.label is not None and small:
            cells = [xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files]
            kept = [hashes and hashes[-2:] for hashes in self._hashes]  # labels and row weights
            content = [cells, kept, spec.seed, spec.missing]
        else:
            content = [list(schema.features()), *self._hashes]
        about = [self.classes, hashed(self.fold_of_row), content]
        return digest_of(about)

    @cached_property
    def _hashes(self) -> list[Any]:
        return [self.hashed_train(), self.raw_test and hashed_rows(self.raw_test)]

    def hashed_train(self) -> list[Any]:
        return hashed_rows(self.raw_train)

    def split(self, fold: int | None = None, intercept: bool = True) -> Split:
        """All training rows with the `data.test` rows, or the other folds with this one."""
        split, spec = self._unscaled(fold), self.spec
        if spec.transform or spec.normalize:
            fitted = preparation.fit_preparation(spec, split.train)
            split = prepared(split, fitted.for_model(intercept))
            if self.transformed:
                self.transformed.check(split, fold)
        elif spec.standardize:
            center, spread = transforms.center_and_spread(split.train.X, split.train.weights)
            split = replace(split, center=center, scale=transforms.scale_of(spread), spread=spread)
        return split

    def _unscaled(self, fold: int | None) -> Split:
        train, test = self.raw_train, self.raw_test
        if fold is not None:
            if self.fold_of_row is None or fold not in range(self.spec.folds or 0):
                raise IndexError(f"there is no fold {fold}")
            held = self.fold_of_row == fold
            train, test = take(train, ~held), take(train, held)
        fill = self._means(train)
        train = Examples(self.fitted.finish(train.X, fill), train.y, train.weights)
        test = test and Examples(self.fitted.finish(test.X, fill), test.y, test.weights)
        for rows in filter(None, (train, test)):
            if rows.weights is not None and not rows.weights.any():
                part = "training" if rows is train else "held-out"
                raise InputError(f"the weights of the {part} rows are all zero.", "data.weight")
        return Split(train, test)

    def encoding(self) -> dict[str, Any]:
        """What `read_for_prediction` needs, for the split without a fold."""
        fill = self._means(self.raw_train)
        filled = replace(self.fitted, fill=None if fill is None else fill.tolist())
        return replace(filled, preparation=self._stored_preparation()).to_json()

    def _stored_preparation(self) -> dict[str, Any] | None:
        if self.transformed:
            return self.transformed.stored
        if not self.spec.normalize:
            return None
        train = self._unscaled(None).train
        return preparation.to_json(preparation.fit_preparation(self.spec, train), train.X)

    def _means(self, train: Examples) -> np.ndarray | None:
        if self.spec.missing != "mean":
            return None
        means = transforms.present_means(train.X, train.weights)
        if np.isnan(means).any():
            name = self.fitted.schema.parts()[int(np.isnan(means).argmax())][0]
            problem = f"{name!r} is empty in every training row, so it has no mean."
            raise InputError(f"{problem} Leave it out with data.features.", "data.missing")
        return means
