"""Takes runs to their results: trains them, makes their tables, and judges them."""

import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax

from gdlab.engine import hosts
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.results import store
from gdlab.study.check_first import check_before_training
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.collinearity import add_collinear_columns
from gdlab.study.driving import Driver, interrupted
from gdlab.study.grouping import plan_tiles
from gdlab.study.judging.optima import Optima
from gdlab.study.manifest import asked_for, manifest
from gdlab.study.planning import Planner, digest
from gdlab.study.progress_bar import progress_bar
from gdlab.study.records import Outcome, records_of
from gdlab.study.runs import Run
from gdlab.study.tabulating import tabulate
from gdlab.system.interruption import deferred_interrupts


class Trainer:
    """What a study's sweep, its widenings and its refits share. Making one checks the gradients."""

    def __init__(
        self,
        planner: Planner,
        runs: list[Run],
        tiles: list[Tile[Run]],
        folder: store.Folder | None,
        show_progress: bool | None,
    ) -> None:
        self.planner, self.folder, self.devices = planner, folder, tiles[0].devices
        self.show_progress = hosts.leads() and show_progress
        self.about = manifest(planner, self.devices, check_before_training(tiles))
        self.summarised = planner.study.gap or folder is not None  # a bare fit pays for no summary
        if self.summarised:
            add_collinear_columns(self.about["data"], runs)

    @cached_property
    def optima(self) -> Optima:
        return Optima(self.planner.study.gap, self.folder)

    def complete(self, runs: list[Run], tiles: list[Tile[Run]]) -> store.Stored:
        """The results of these runs, of which it trains those that the folder lacks."""
        _check_hosts_agree(runs, self.devices)
        checkpoints = Checkpoints(self.folder, self.about["versions"])
        tiles = checkpoints.remaining(runs, tiles, self._tiles_for)
        with deferred_interrupts() as interrupt:
            optima, began = self.optima.before_training(tiles, interrupt), time.monotonic()
            with progress_bar(sum(len(tile.runs) for tile in tiles), self.show_progress) as tell:
                outcomes = Driver(optima, checkpoints, interrupt, tell).drive_all(tiles)
            stored = self._judged_and_saved(runs, outcomes, began, interrupt)
        if interrupted(interrupt):
            raise KeyboardInterrupt
        checkpoints.tidy()
        return stored if self.folder is None else self.folder.stored.only(run.id for run in runs)

    def extend(self, stored: store.Stored, runs: list[Run]) -> store.Stored:
        """The results so far, and those of these runs."""
        asked = asked_for(self.planner)
        self.about.update(asked)
        more = self.complete(runs, self._tiles_for(runs))
        # Its manifest may name only some of the data, which merging would take for newer data.
        news = asked | {"notes": more.manifest["notes"]}
        return store.merge(stored, store.Stored(more.tables, news))

    def noting(self, stored: store.Stored, notes: list[str]) -> store.Stored:
        noted = store.Stored({}, {"notes": stored.manifest["notes"] + notes})
        if self.folder is not None:
            self.folder.add(noted)
        return store.merge(stored, noted)

    def _tiles_for(self, runs: list[Run]) -> list[Tile[Run]]:
        return plan_tiles(runs, self.devices, self.planner.study.timed)

    def _judged_and_saved(
        self, runs: list[Run], outcomes: list[Outcome], began: float, interrupt: threading.Event
    ) -> store.Stored:
        folder = self.folder
        if interrupted(interrupt) and folder is not None:
            done = folder.done()  # a finished run is never replaced by an interrupted copy
            runs = [run for run in runs if run.id not in done]
        stored = store.Stored(
            tabulate(records_of(runs, outcomes, self.summarised)), dict(self.about)
        )
        try:
            earlier = folder.stored if folder else None
            stored = self.optima.judged(runs, stored, earlier, time.monotonic() - began, interrupt)
        finally:  # whatever becomes of the optimum, the trained runs are kept
            if folder is not None:
                folder.add(stored)
        return stored


def _check_hosts_agree(runs: Sequence[Run], devices: tuple[Any, ...]) -> None:
    """Refuses processes that would not compile the same programs for the same runs."""
    if hosts.processes() == 1:
        return
    own = {
        "version of JAX": jax.__version__,
        "config, data or code": digest([run.id for run in runs]),
        "device": devices[0].platform,
    }
    first, *others = hosts.gather("study", own)
    for number, other in enumerate(others, 1):
        for what in (what for what in own if other[what] != first[what]):
            raise InputError(f"process {number} has another {what} than process 0.")
