"""The stages of a study: plan, check, train, tabulate, judge against the optimum, and publish."""

import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax

from gdlab.engine import hosts
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.results import store
from gdlab.study import driving
from gdlab.study.check_first import check_before_training
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.collinearity import add_collinear_columns
from gdlab.study.grouping import plan, plan_tiles
from gdlab.study.judging.optima import Optima
from gdlab.study.manifest import asked_for, manifest
from gdlab.study.planning import Planner, digest
from gdlab.study.progress_bar import progress_bar
from gdlab.study.records import Outcome, records_of
from gdlab.study.runs import Run
from gdlab.study.tabulating import tabulate
from gdlab.system.interruption import deferred_interrupts


def run_study(
    planner: Planner, folder: store.Folder | None, report: bool, progress: bool | None
) -> store.Stored:
    """The folder is opened only once the study is known to be sound."""
    study, (runs, tiles) = planner.study, plan(planner)
    about = manifest(planner, tiles[0].devices, check_before_training(tiles))
    if study.gap or folder is not None:  # a bare fit pays for no summary
        add_collinear_columns(about["data"], runs)
    with nullcontext() if folder is None else folder:
        trainer = _Trainer(
            planner, tiles[0].devices, about, folder, Optima(study.gap, folder), progress
        )
        stored = trainer.complete(runs, tiles)
        while wider := planner.widened(stored):
            runs, stored = runs + wider, trainer.extend(stored, wider)
        if refits := _refits(planner, runs, stored):
            runs, stored = runs + refits, trainer.extend(stored, refits)
        if notes := planner.tuner.notes:
            stored = trainer.noting(stored, notes)
        if folder is not None and hosts.leads():
            from gdlab.study.publishing import publish

            publish(folder, stored, runs, report, study.animate)
    return stored


@dataclass(frozen=True)
class _Trainer:
    """What the sweep, its widenings and its refits share."""

    planner: Planner
    devices: tuple[Any, ...]
    about: dict[str, Any]  # the manifest
    folder: store.Folder | None
    optima: Optima
    progress: bool | None

    def complete(self, runs: list[Run], tiles: list[Tile[Run]]) -> store.Stored:
        """The results of these runs, of which it trains those that the folder lacks."""
        _check_hosts_agree(runs, self.devices)
        checkpoints = Checkpoints(self.folder, self.about["versions"])
        tiles = checkpoints.remaining(runs, tiles, self._tiles_for)
        with deferred_interrupts() as stop:
            optima, began = self.optima.before_training(tiles, stop), time.monotonic()
            count = sum(len(tile.runs) for tile in tiles)
            with progress_bar(count, hosts.leads() and self.progress) as tell:
                outcomes = driving.train_tiles(tiles, optima, checkpoints, stop, tell)
            stored = self._judged_and_saved(runs, outcomes, began, stop)
        if driving.stopped(stop):
            raise KeyboardInterrupt
        checkpoints.tidy()
        return stored if self.folder is None else self.folder.stored.only(run.id for run in runs)

    def extend(self, stored: store.Stored, runs: list[Run]) -> store.Stored:
        """The results so far, and those of these runs."""
        self.about.update(asked_for(self.planner))
        more = self.complete(runs, self._tiles_for(runs))
        # Its manifest may name only some of the data, which merging would take for newer data.
        news = asked_for(self.planner) | {"notes": more.manifest["notes"]}
        return store.merge(stored, store.Stored(more.tables, news))

    def noting(self, stored: store.Stored, notes: list[str]) -> store.Stored:
        noted = store.Stored({}, {"notes": stored.manifest["notes"] + notes})
        if self.folder is not None:
            self.folder.add(noted)
        return store.merge(stored, noted)

    def _tiles_for(self, runs: list[Run]) -> list[Tile[Run]]:
        return plan_tiles(runs, self.devices, self.planner.study.timed)

    def _judged_and_saved(
        self, runs: list[Run], outcomes: list[Outcome], began: float, stop: threading.Event
    ) -> store.Stored:
        folder = self.folder
        if driving.stopped(stop) and folder is not None:
            done = folder.done()  # a finished run is never replaced by an interrupted copy
            runs = [run for run in runs if run.id not in done]
        smoothness = self.planner.study.gap or folder is not None
        stored = store.Stored(tabulate(records_of(runs, outcomes, smoothness)), dict(self.about))
        try:
            earlier = folder.stored if folder else None
            stored = self.optima.judged(runs, stored, earlier, time.monotonic() - began, stop)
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


def _refits(planner: Planner, runs: Sequence[Run], stored: store.Stored) -> list[Run]:
    """Each method's best cross-validated setting, to train again on all rows."""
    folded = {
        (run.labels["setting_id"], run.labels["data_id"]): run
        for run in reversed(runs)
        if run.resolved.case and run.resolved.case.fold is not None
    }
    if not folded:
        return []
    from gdlab.results.selection import Ranking

    best = Ranking(stored).best
    winners = zip(best["setting_id"], best["data_id"], strict=True)
    return [planner.refit(folded[winner]) for winner in winners if winner in folded]
