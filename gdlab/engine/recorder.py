"""Turns what a tile's calls bring back into its curves."""

from typing import Any

import jax
import numpy as np

from gdlab.engine.curves import Curves
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import fetch
from gdlab.engine.groups import traits_of
from gdlab.engine.measurer import Measurer
from gdlab.engine.progress import RUNNING, Ending, Progress, Snapshot
from gdlab.engine.tiles import Tile

# A method that stops by itself seldom records more.
SOLVER_RECORDS = 16


class Recorder:
    """Unless it is `measured` it only keeps the weights, which saves compiling a second program."""

    def __init__(self, tile: Tile, data: DeviceData, measured: bool) -> None:
        self.tile, self.data, self.measured = tile, data, measured
        form, traits, rows = tile.group.form, traits_of(tile.group), len(tile.records)
        weights = tile.weights.reshape(-1, *form.weights_shape)
        columns = *form.columns, *tile.host_measures, *traits.info
        self.curves = Curves.blank(weights, rows, tile.keeps_iterates, columns)
        points = len(weights) * (min(SOLVER_RECORDS, rows) if traits.method.solved else rows)
        self.measurer = Measurer(form, tile.placement, len(tile.places), tile.devices, points)
        if measured:
            self.measurer.compile_ahead(data, tile.numbers.penalties)

    def add(
        self,
        steps: range,
        stopped_at: np.ndarray,
        snapshots: Snapshot,
        progress: Progress,
        ending: Ending,
        seconds: tuple[float, float],
    ) -> None:
        """The rows of one call, which took these steps between these two times."""
        records, curves, stopped_at = self.tile.records, self.curves, stopped_at.ravel()
        first, beyond = np.searchsorted(records, [steps.start, steps.stop])
        due = records[first:beyond]
        slot, run = np.nonzero(
            due[:, None] < np.where(stopped_at == RUNNING, steps.stop, stopped_at)
        )
        if len(run):
            curves.add(run, first + slot, due[slot], self._of(snapshots, run, slot), seconds[0])
        if not len(run := np.flatnonzero(stopped_at >= steps.start)):
            return
        last, out_of_passes, counts = self._of(fetch((*ending[1:], progress.finite_steps)), run)
        step = stopped_at[run]
        curves.add(run, np.searchsorted(records, step), step, last, seconds[1])
        curves.converged[run] = True if out_of_passes is None else ~out_of_passes
        if counts is not None:
            curves.nan_step[run] = np.where(counts < step, counts + 1, np.nan)

    def measure(self, everything: bool) -> None:
        """Scores the weights that wait: all of them, or as many as fill whole calls."""
        waiting = len(self.curves.waiting)
        if self.measured:
            count = waiting if everything else waiting - waiting % self.measurer.capacity
            self.curves.measure(count, self._measures)

    def _of(self, tree: Any, run: np.ndarray, *further: np.ndarray) -> Any:
        index = *np.unravel_index(run, self.tile.places.shape), *further
        return jax.tree.map(lambda x: x[index], tree)

    def _measures(self, run: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tile = self.tile
        penalties = self._of(tile.numbers.penalties, run)
        found = self.measurer(self.data, run // tile.places.shape[1], weights, penalties)
        on_host = [each(tile.places.ravel()[run], weights) for each in tile.host_measures.values()]
        return np.column_stack([found, *on_host])
