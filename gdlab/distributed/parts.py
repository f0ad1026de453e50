"""Data of which each process reads and keeps only its own rows.

A part is a run of whole blocks of the data's digest, so the digest, and with it every run's id, is
that of the file read whole. Classes, scaling and constants are pooled over the parts. A study that
needs more of the data than such sums has every process read all of it, and says why.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdlab.config.study import Study
from gdlab.data import transforms
from gdlab.data.coded import Coded
from gdlab.data.dataset import Dataset
from gdlab.data.hashing import DIGEST_ROWS
from gdlab.data.loading import describe, load
from gdlab.data.readers import ranges
from gdlab.data.rows import Examples, Split
from gdlab.data.spec import DataSpec
from gdlab.engine import hosts
from gdlab.engine.devices import choose_devices
from gdlab.engine.groups import Form, traits_of
from gdlab.model.design import Design
from gdlab.model.features.layout import Layout, choose_layout
from gdlab.study.cases import Case, DataCache, DataSource
from gdlab.study.grouping import groups_of
from gdlab.study.planning import Planner


class NeedsAllRows(Exception):
    """Raised on all processes alike, with the reason."""


def choose_planner(study: Study, arrays: Any, row_weights: Any) -> Planner:
    """One that reads in parts where the study allows it."""
    files = {each.data.path for each in study.settings if each.data}
    if hosts.processes() == 1 or arrays is not None or not any(map(ranges.format_of, files)):
        return Planner(study, arrays, row_weights)
    try:
        _require(row_weights is None, "there are row weights from Python")
        _check_settings(study)
        planner = _PartPlanner(study)
        resolved = list(dict.fromkeys(run.resolved for run in planner.runs()))
        for each, group in groups_of(resolved, choose_devices("cpu", 0, 0)).items():
            method, use = traits_of(group).method, each.setting.method.use
            _require(group.batch_size is None, f"{use} draws batches")
            _require(method.splits_rows and not method.needs_optimum, f"{use} needs all rows")
    except NeedsAllRows as reason:
        whole = Planner(study, arrays, row_weights)
        whole.notes.append(f"Every process read all of the data, not a part, because {reason}.")
        return whole
    planner.notes.append(
        f"Each of the {hosts.processes()} processes read only its part of the data."
    )
    return planner


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NeedsAllRows(otherwise)


def _check_settings(study: Study) -> None:
    _require(not study.gap, "the optimum needs all rows (`gap: false` does without it)")
    for setting in study.settings:
        spec, method = setting.data, setting.method
        _require(spec and ranges.format_of(spec.path), "some of it is neither Parquet nor .npy")
        _require(not method.batch_size, f"{method.use} draws batches")
        _require(setting.model.init != "least_squares", "model.init is least_squares")
        _require(not setting.model.network, "model.network is set")
        assert spec is not None
        for key in ("classes", "missing", "folds", "rows", "transform"):
            _require(getattr(spec, key) is None, f"data.{key} is set")
        _require(not spec.numeric_labels, "the labels are numbers, not classes")
        _require(not spec.normalize, "data.normalize is set")
        _require(spec.polynomial == 1, "data.polynomial is set")
        _require(not isinstance(spec.test, float), "data.test is a share, not a file")


@dataclass(frozen=True)
class _Part(Dataset):
    """Its training rows are this process's. It agrees with the others once, when it is read."""

    n: int = 0
    weight: float = 0.0
    scaling: tuple[np.ndarray, ...] = ()

    def split(self, fold: int | None = None, intercept: bool = True) -> Split:
        center, spread = self.scaling
        if not self.spec.standardize:
            return Split(self.raw_train, self.raw_test, spread=spread)
        return Split(self.raw_train, self.raw_test, center, transforms.scale_of(spread), spread)

    def hashed_train(self) -> list[Any]:
        return [
            parts[0] and [[self.n, *parts[0][0][1:]], "".join(blocks for _, blocks in parts)]
            for parts in zip(*hosts.gather("digest", super().hashed_train()), strict=True)
        ]


def _read_part(spec: DataSpec) -> _Part:
    assert spec.path is not None
    n = ranges.row_count(spec.path)
    blocks, count = -(-n // DIGEST_ROWS), hosts.processes()
    _require(blocks >= count, f"{spec.path.name} has too few rows to share out")
    start, stop = (DIGEST_ROWS * (blocks * (hosts.index() + i) // count) for i in (0, 1))
    own = load(spec, opened=ranges.read_range(spec.path, spec, slice(start, stop)), pooled=_pooled)
    _require(not own.fitted.labelling.proportions, "its labels are proportions")
    rows, weights = own.raw_train, own.raw_train.weights
    left_out = any(note.startswith("Left out column") for note in own.notes)
    weight = len(rows.y) if weights is None else weights.sum()
    facts = [own.encoding(), isinstance(rows.X, np.ndarray), left_out, float(weight)]
    encodings, dense, dropped, part_weights = zip(*hosts.gather("part", facts), strict=True)
    _require(not any(dropped), "some columns may not be features (data.features settles that)")
    _require(encodings.count(encodings[0]) == count, "its parts differ in their columns' levels")
    _require(all(dense), "it is mostly one-hot columns")
    _require(all(part_weights), "one part has no row with a weight")
    _require(len(own.features) > 2, "the figures of one or two features need all rows")
    scaling = _scaling(rows, np.divide(part_weights, sum(part_weights)))
    counts = hosts.total(np.bincount(rows.y, minlength=len(own.classes))).astype(int)
    own.notes[:2] = describe(own, spec.path.name, n, None, counts.tolist())[:2]
    shared = {each.name: getattr(own, each.name) for each in fields(own)}
    return _Part(**shared, n=n, weight=sum(part_weights), scaling=scaling)


def _pooled(labels: Coded) -> Coded:
    """The labels of all parts, as often as they occur but in no order."""
    _require(not labels.ordered, "its labels are ordered categories")
    counts: dict[Any, int] = {}
    for values, own in hosts.gather("labels", [labels.values, labels.counts().tolist()]):
        for value, count in zip(values, own, strict=True):
            counts[value] = counts.get(value, 0) + count
    codes = np.arange(len(counts), dtype=np.int32)
    return replace(labels, codes=np.repeat(codes, list(counts.values())), values=list(counts))


def _scaling(rows: Examples, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = [each.tolist() for each in transforms.center_and_spread(rows.X, rows.weights)]
    centers, spreads = np.moveaxis(np.array(hosts.gather("scaling", own)), 1, 0)
    center = centers[0] + shares @ (centers - centers[0])
    return center, np.sqrt(shares @ (spreads**2 + (centers - center) ** 2))


class _PartSource(DataSource):
    def __init__(self, spec: DataSpec, seed: int, cache: DataCache, *_: None) -> None:
        self.spec, self.seed, self.cache = spec, seed, cache
        self._kept = part = _read_part(spec)
        self.digest, self.features, self.classes = part.digest, part.features, part.classes


@dataclass(frozen=True, eq=False)
class _PartDesign(Design):
    """A part's rows, with their shares of the whole objective and its sums over all parts."""

    divisor: float = 1.0
    all_rows: int = 0

    @cached_property
    def shares(self) -> np.ndarray:
        return (np.ones(self.n) if self.row_weights is None else self.row_weights) / self.divisor

    def transposed_times(self, slopes: np.ndarray) -> np.ndarray:
        return hosts.total(super().transposed_times(slopes))

    def gram(self) -> np.ndarray:
        return hosts.total(super().gram())

    @cached_property
    def largest_row(self) -> float:
        own = super().largest_row / self.n
        return self.all_rows * max(hosts.gather("largest row", own))

    @cached_property
    def mean_row(self) -> float:
        # A part's mean is the sum of its shares times its squared lengths, so the parts' add up.
        return float(hosts.total(np.array(super().mean_row)))


class _PartCase(Case):
    in_parts = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.n = self.design.all_rows

    @property
    def design(self) -> _PartDesign:
        part, own = self.source.dataset, super().design
        assert isinstance(part, _Part)
        divisor = part.weight if self.reduction == "mean" else 1.0
        shared = {each.name: getattr(own, each.name) for each in fields(own)}
        return _PartDesign(**shared, divisor=divisor, all_rows=part.n)

    @cached_property
    def largest_eigenvalue(self) -> float:
        # Hosts of different makes round differently, and must take steps of the same size.
        return hosts.gather("L", self.design.largest_eigenvalue)[0]

    def layouts(
        self, dtype: str, platform: str, devices: int, dense: bool = False
    ) -> tuple[Layout, Layout | None]:
        """Every device gets as many rows as the fullest. Padding has a share of 0 anywhere."""
        key = dtype, platform, devices, dense
        if key not in self._layouts:
            own, test = self.design, self._prepared().test
            rows = -(-own.n // len(jax.local_devices(backend=platform)))
            ones = np.broadcast_to(1.0, (max(hosts.gather("rows", rows)), own.X.shape[1]))
            one = choose_layout(replace(own, X=ones), dtype, platform)
            self._layouts[key] = _times(one, devices), choose_layout(test, *key) if test else None
        return self._layouts[key]

    def _own_layout(self, form: Form) -> Layout:
        layout = form.layout
        assert layout is not None
        platform = [key[1] for key, each in self._layouts.items() if each[0] == layout][-1]
        return _times(layout, len(jax.local_devices(backend=platform)))


def _times(layout: Layout, shards: int) -> Layout:
    """The layout of this many shards like its own."""
    rows, size = (each // layout.shards * shards for each in (layout.padded_rows, layout.bytes))
    return replace(layout, padded_rows=rows, shards=shards, bytes=size, in_parts=True)


class _PartPlanner(Planner):
    source_type, case_type = _PartSource, _PartCase
