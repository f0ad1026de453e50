"""The stages of a study: plan, check, train, tabulate, judge against the optimum, and publish."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from gdlab.engine import hosts
from gdlab.results import store
from gdlab.study.grouping import plan
from gdlab.study.planning import Planner
from gdlab.study.runs import Run
from gdlab.study.trainer import Trainer


def run_study(
    planner: Planner, folder: store.Folder | None, report: bool, show_progress: bool | None
) -> store.Stored:
    """Trains a study's runs, and gives their tables."""
    runs, tiles = plan(planner)
    trainer = Trainer(planner, runs, tiles, folder, show_progress)
    with folder or nullcontext():  # opened only now that the study is known to be sound
        stored = trainer.complete(runs, tiles)
        runs, stored = _followed_up(trainer, runs, stored)
        _publish(folder, stored, runs, report, planner.study.animate)
    return stored


def _followed_up(
    trainer: Trainer, runs: list[Run], stored: store.Stored
) -> tuple[list[Run], store.Stored]:
    """With the runs that depend on the results: wider grids for `tune`, and refits after folds."""
    planner = trainer.planner
    while wider := planner.widened(stored):
        runs, stored = runs + wider, trainer.extend(stored, wider)
    if refits := _refits(planner, runs, stored):
        runs, stored = runs + refits, trainer.extend(stored, refits)
    return runs, trainer.noting(stored, planner.tuner.notes) if planner.tuner.notes else stored


def _publish(folder: store.Folder | None, *arguments: Any) -> None:
    if folder is not None and hosts.leads():
        from gdlab.study.publishing import publish  # slow to import

        publish(folder, *arguments)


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
