"""Turns the records of runs into the result tables."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from gdlab.results.conventions import FIXED_MEASURES
from gdlab.study.records import RunRecord, SettingRecord, WeightNames

INTERCEPT = "(intercept)"
# Longer tables hold their text as categories, at a tenth of the memory.
LONGEST_PLAIN = 500_000


def tabulate(records: Sequence[RunRecord]) -> dict[str, pd.DataFrame]:
    if not records:
        return {}
    ids, lengths = [each.id for each in records], [len(each.step) for each in records]
    curves, last = _curves(records), np.cumsum(lengths) - 1
    run_id = _text(ids, np.repeat(np.arange(len(ids)), lengths))
    tables = {
        "runs": _runs(records, {name: column[last] for name, column in curves.items()}),
        "curves": pd.DataFrame({"run_id": run_id} | curves, copy=False),
        "weights": _weights(records, iterates=False),
    }
    if kept := [each for each in records if each.iterates is not None]:
        tables["iterates"] = _weights(kept, iterates=True)
    return tables


def _text(names: Sequence[str], codes: np.ndarray) -> Any:
    if len(codes) <= LONGEST_PLAIN:
        return pd.Series(names, dtype=str).array.take(codes)
    distinct = pd.Categorical(names)
    return pd.Categorical.from_codes(distinct.codes[codes], dtype=distinct.dtype, validate=False)


def _curves(records: Sequence[RunRecord]) -> dict[str, np.ndarray]:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(each, name) for each in records])

    def measures_of(alike: Iterable[RunRecord], names: tuple[str, ...]) -> dict[str, np.ndarray]:
        values = np.concatenate([each.measures for each in alike])
        return dict(zip(names, np.ascontiguousarray(values.T), strict=True))

    # Methods differ in their info, which is empty for the others.
    parts = [
        measures_of(own, names) for names, own in groupby(records, lambda r: r.setting.measures)
    ]
    step, names = joined("step"), dict.fromkeys(name for part in parts for name in part)
    measured = {
        name: np.concatenate([part.get(name, part["objective"] * np.nan) for part in parts])
        for name in names
    }
    measured["gap"] = np.full(len(step), np.nan)
    columns = {"step": step, "passes": joined("passes")}
    columns |= {name: measured[name] for name in (*FIXED_MEASURES, *names)}
    return columns | ({} if records[0].seconds is None else {"seconds": joined("seconds")})


def _runs(records: Sequence[RunRecord], last: dict[str, np.ndarray]) -> pd.DataFrame:
    places: dict[SettingRecord, int] = {}
    codes = np.array([places.setdefault(each.setting, len(places)) for each in records])
    rows = [setting.columns for setting in places]
    names = dict.fromkeys(name for row in rows for name in row)
    settings = {
        # A user's argument may have the name of a measure, or of some method's info.
        f"method.{name}" if name in last else name: _column([row.get(name) for row in rows], codes)
        for name in names
    }
    first = {
        "run_id": [each.id for each in records],
        "method": settings.pop("method"),
        "seed": np.array([each.seed for each in records]),
        "fold": pd.array(settings.pop("fold"), "Int64"),
        "status": [each.status for each in records],
    }
    nan_steps = np.array([each.nan_step for each in records])
    known = nan_steps <= last["step"]  # or else the objective overflowed first
    found = {"nan_step": np.where(known, nan_steps, np.nan)} if known.any() else {}
    return pd.DataFrame(first | last | settings | found, copy=False)


def _column(values: list[Any], codes: np.ndarray) -> np.ndarray:
    """Numbers stay numbers, with NaN where a run has no such setting."""
    kinds = set(map(type, values))
    if kinds in ({int}, {bool}):
        return np.array(values)[codes]
    numbers = all(issubclass(kind, float) or kind in (int, type(None)) for kind in kinds)
    return np.array(values, float if numbers else object)[codes]


class _Names:
    """The names of all features and classes, and for each weight of a run its places in them."""

    def __init__(self) -> None:
        self.features: list[str] = []
        self.classes: list[str] = []
        self._by_value: dict[WeightNames, np.ndarray] = {}
        self._by_identity: dict[Any, np.ndarray] = {}  # since hashing many names is slow

    def places(self, names: WeightNames) -> np.ndarray:
        """Shape (2, weights): of the feature and of the class, class by class."""
        if (
            key := (id(names.features), id(names.classes), names.intercept)
        ) not in self._by_identity:
            if names not in self._by_value:
                self._by_value[names] = self._added(names)
            self._by_identity[key] = self._by_value[names]
        return self._by_identity[key]

    def _added(self, names: WeightNames) -> np.ndarray:
        features = [INTERCEPT] * names.intercept + list(names.features)
        # Of two classes, only the positive one has weights.
        classes = [str(each) for each in names.classes[-1 if len(names.classes) <= 2 else 0 :]]
        classes = classes or [""]  # labels that are numbers
        count = len(classes) * len(features)
        label, feature = np.divmod(np.arange(count, dtype=np.int32), len(features))
        places = np.stack([feature + len(self.features), label + len(self.classes)])
        self.features += features
        self.classes += classes
        return places


def _weights(records: Sequence[RunRecord], iterates: bool) -> pd.DataFrame:
    """A row for each run, (recorded step,) class and feature."""
    names, values, steps, places = _Names(), [], [], []
    for record in records:
        own = names.places(record.setting.names)
        values.append(record.in_file_units(iterates).ravel())
        places.append(np.tile(own, len(record.step)) if iterates else own)
        if iterates:
            steps.append(np.repeat(record.step, own.shape[1]))
    of_run = np.repeat(np.arange(len(records), dtype=np.int32), [len(each) for each in values])
    feature, label = np.concatenate(places, axis=1)
    columns = {"run_id": _text([each.id for each in records], of_run)}
    columns |= {"step": np.concatenate(steps)} if iterates else {}
    columns |= {
        "feature": _text(names.features, feature),
        "class": _text(names.classes, label),
        "weight": np.concatenate(values, dtype=np.float64),
    }
    return pd.DataFrame(columns, copy=False)
