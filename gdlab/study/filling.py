"""Fills in a tile's arrays and finds its data, when its turn comes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from gdlab.engine.device_data import DeviceData
from gdlab.engine.sweep import RunNumbers
from gdlab.engine.tiles import Tile
from gdlab.optimum.answers import Optimum
from gdlab.study.cases import Case, device_data_of
from gdlab.study.runs import Resolved, Run


def filled(tile: Tile[Run], optima: Mapping[Resolved, Optimum]) -> Tile[Run]:
    runs, group = [twins[0] for twins in tile.twins], tile.group
    own = [run.resolved for run in runs]
    known = [optima.get(each) for each in own]

    def spread(values: Sequence[Any], dtype: Any = group.form.dtype) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.array(values, np.float64).astype(dtype)[tile.places]

    absent = group.penalties_with(0)
    penalties = [jax.tree.leaves(absent | each.penalties) for each in own]
    numbers = RunNumbers(
        method=spread([each.numbers for each in own]),
        seed=spread([run.seed for run in runs], np.uint32),
        penalties=group.penalties.unflatten(map(spread, zip(*penalties, strict=True))),
        optimum=spread([each.value if each else np.nan for each in known]),
        tolerance={k: spread([each.tolerance[k] for each in own]) for k in group.tolerances},
    )
    asked = "squared_distance" in (own[0].setting.measures or ())
    return replace(
        tile,
        numbers=numbers,
        weights=spread([run.resolved.start(run.seed) for run in runs]),
        samplers=[runs[i].sampler() for i in tile.places[:, 0]] if group.batch_size else None,
        host_measures={"squared_distance": partial(_squared_distances, known)} if asked else {},
    )


def _squared_distances(
    optima: Sequence[Optimum | None], run: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """In NumPy, since the minimisers may fill a space whose basis is too large to send along."""
    found = np.full(len(run), np.nan)
    order = np.argsort(run, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(run[order])) + 1):
        if optimum := optima[run[own[0]]]:
            with np.errstate(all="ignore"):
                found[own] = optimum.squared_distances(weights[own])
    return found


def cases_of(tile: Tile[Run]) -> list[Case | None]:
    """One for each stream."""
    return [tile.twins[place][0].resolved.case for place in tile.places[:, 0]]


class LatestData:
    """Holds one tile's data at a time, for as long as the next tiles use the same."""

    def __init__(self) -> None:
        self._key: Any = None
        self._data: DeviceData | None = None

    def of(self, tile: Tile[Run]) -> DeviceData:
        form = tile.group.form
        cases = cases_of(tile)[: None if tile.placement.stacked else 1]
        key = form, cases, tile.placement.stacked
        if self._data is None or key != self._key:
            self._data = None
            made = {case: device_data_of(case, form) for case in set(cases)}
            parts = [made[case] for case in cases]
            self._key, self._data = key, DeviceData.stacked(parts) if key[2] else parts[0]
        return self._data
