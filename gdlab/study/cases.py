"""A case: one split of one data set, in the form that a model trains on."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gdlab.data.dataset import Dataset
from gdlab.data.loading import load
from gdlab.data.rows import Examples, Split
from gdlab.data.spec import DataSpec
from gdlab.engine import hosts
from gdlab.engine.device_data import DeviceData
from gdlab.engine.groups import Form
from gdlab.errors import InputError
from gdlab.model.design import Design, Units
from gdlab.model.features.layout import Layout, choose_layout, lay_out
from gdlab.model.problem import Problem

CACHE_BYTES = 256 << 20
Made = TypeVar("Made")


class DataCache:
    """Keeps what can be made again, within a budget, so many seeds or folds need no more memory."""

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], Made], size: Callable[[Made], int]) -> Made:
        if key not in self._items:
            while self._bytes > CACHE_BYTES:
                self._bytes -= self._items.popitem(last=False)[1][1]
            made = make()
            self._items[key] = made, size(made)
            self._bytes += self._items[key][1]
        self._items.move_to_end(key)
        return self._items[key][0]


class DataSource:
    """A data set. A generated one is made again when it is needed, and any other is kept."""

    def __init__(
        self,
        spec: DataSpec,
        seed: int,
        cache: DataCache,
        arrays: Any = None,
        row_weights: Any = None,
    ) -> None:
        self.spec, self.seed, self.cache = spec, seed, cache
        self.digest = ""
        self._kept = None
        if spec.generator is None or arrays is not None:
            self._kept = load(spec, arrays, row_weights=row_weights)
        loaded = self.dataset
        self.digest, self.features, self.classes = loaded.digest, loaded.features, loaded.classes

    @property
    def dataset(self) -> Dataset:
        return self._kept or self.cache.get(self, self._generate, lambda made: made.nbytes)

    def _generate(self) -> Dataset:
        made = load(self.spec, seed=self.seed)
        if self.digest and made.digest != self.digest:
            message = "the generator gave other data for the same seed. Draw from its `rng` alone."
            raise InputError(message, "data.use")
        return made


@dataclass(frozen=True, eq=False)
class _Prepared:
    split: Split
    train: Design
    test: Design | None


class Case:
    in_parts = False  # whether `design` and `split` hold only this process's training rows

    def __init__(
        self, source: DataSource, fold: int | None, intercept: bool, reduction: str
    ) -> None:
        self.source, self.fold, self.intercept, self.reduction = source, fold, intercept, reduction
        design = self.design
        self.n, self.weights_shape = design.n, design.weights_shape
        self.units = Units(design.center, design.scale, intercept)
        self.centred = intercept and design.center is not None
        self._layouts: dict[tuple[str, str, int, bool], tuple[Layout, Layout | None]] = {}
        if not design.width:
            raise InputError("there are no features and no intercept.", "model.intercept")

    @property
    def split(self) -> Split:
        return self._prepared().split

    @property
    def design(self) -> Design:
        return self._prepared().train

    @cached_property
    def largest_eigenvalue(self) -> float:
        return self.design.largest_eigenvalue

    @cached_property
    def largest_row(self) -> float:
        return self.design.largest_row

    @cached_property
    def mean_row(self) -> float:
        return self.design.mean_row

    @cached_property
    def total_weight(self) -> float:
        """`n`, if each row were repeated as often as its weight says."""
        own = self.design.total_weight
        return float(hosts.total(np.array(own))) if self.in_parts else own

    @cached_property
    def largest_repeated_row(self) -> float:
        """`largest_row`, likewise."""
        if (design := self.design).row_weights is None:
            return self.largest_row
        return design.longest_counted_row * (self.total_weight if self.reduction == "sum" else 1)

    @cached_property
    def least_squares(self) -> np.ndarray:
        return self.design.least_squares()

    def layouts(
        self, dtype: str, platform: str, devices: int, dense: bool = False
    ) -> tuple[Layout, Layout | None]:
        """Of the training rows and of the test rows."""
        key = dtype, platform, devices, dense
        if key not in self._layouts:
            made = self._prepared()
            train = choose_layout(made.train, *key)
            self._layouts[key] = train, choose_layout(made.test, *key) if made.test else None
        return self._layouts[key]

    def device_data(self, form: Form) -> DeviceData:
        def problem(design: Design, layout: Layout | None, n: int) -> Problem:
            assert layout is not None
            return form.problem(lay_out(design, layout), np.array(n, np.int32))

        train, test = problem(self.design, self._own_layout(form), self.n), self._prepared().test
        held = problem(test, form.test_layout, test.n) if test else None
        return DeviceData(train, held, self.in_parts)

    def _own_layout(self, form: Form) -> Layout | None:
        """Of the training rows that this process holds."""
        return form.layout

    def _prepared(self) -> _Prepared:
        return self.source.cache.get(self, self._prepare, lambda _: self.source.dataset.nbytes)

    def _prepare(self) -> _Prepared:
        split = self.source.dataset.split(self.fold, self.intercept)

        def design(rows: Examples) -> Design:
            model = self.intercept, len(self.source.classes), self.reduction
            return Design(rows.X, rows.y, rows.weights, split.center, split.scale, *model)

        return _Prepared(split, design(split.train), design(split.test) if split.test else None)


def device_data_of(case: Case | None, form: Form) -> DeviceData:
    """An objective has no case, and so no rows."""
    return case.device_data(form) if case else DeviceData(form.problem())
