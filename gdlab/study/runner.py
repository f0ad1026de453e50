"""Runs a study from its config to its results."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gdlab.config.study import Study, load_study
from gdlab.distributed import cluster
from gdlab.distributed.parts import choose_planner
from gdlab.distributed.shared_folder import open_folder
from gdlab.engine import hosts
from gdlab.engine.devices import numerics
from gdlab.report.painter import Painter
from gdlab.report.results import Results
from gdlab.results import store
from gdlab.study import driving
from gdlab.study.check_first import check_before_training
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.collinearity import add_collinear_columns
from gdlab.study.device_choice import devices_for
from gdlab.study.grouping import Job, plan_jobs
from gdlab.study.judging.optima import Optima
from gdlab.study.manifest import manifest
from gdlab.study.planning import Planner
from gdlab.study.progress_bar import progress_bar
from gdlab.study.runs import Run
from gdlab.study.tabulating import tabulate
from gdlab.system.interruption import deferred_interrupts

Config = str | os.PathLike[str] | Mapping[str, Any] | Study


def run(
    config: Config,
    data: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    row_weights: Any = None,
    report: bool | Painter = True,
    distributed: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Results:
    """Trains every run that a config asks for, and returns their results.

    `config` is a YAML file or a dict. `data` is `(X, y)`, `(X, y, X_test, y_test)` or a DataFrame,
    in place of the config's source. `row_weights` has a number for each of its rows, or of a file's
    or a named set's, in place of `data.weight`; a weight acts as that many repeats.

    With `out`, the results and their report are written to that folder, and runs that it already
    has are not trained again. `distributed` makes this one of several processes: `{}` under SLURM,
    or its `coordinator`, `processes` and `process_id`.
    """
    study = load_study(config, overrides)
    with cluster.joined(distributed), study.citing(), numerics():
        planner, notes = choose_planner(study, data, row_weights)
        runs = planner.runs()
        devices = devices_for(study, runs)
        jobs = plan_jobs(runs, devices, study.timed)
        about = manifest(planner, devices, check_before_training(jobs), notes)
        if study.gap or out is not None:  # a bare fit, as the estimator's is, pays for no summary
            add_collinear_columns(about["data"], runs)
        with open_folder(out) as folder:
            trainer = _Trainer(study, devices, about, folder, progress)
            stored = trainer.complete(runs, jobs)
            if refits := _refits(planner, runs, stored):
                jobs = plan_jobs(refits, devices, study.timed)
                refitted = trainer.complete(refits, jobs)
                # The refits name only the winners' data, which merging would take for newer data.
                noted = {"notes": refitted.manifest["notes"]}
                stored = store.merge(stored, store.Stored(refitted.tables, noted))
            if folder is not None and hosts.leads():
                from gdlab.study.publishing import publish

                publish(folder, stored, [*runs, *refits], report, study.animate)
    return Results(stored)


class _Trainer:
    """What the sweep and the refits of one call share."""

    def __init__(
        self, study: Study, devices: tuple[Any, ...], about: dict[str, Any],
        folder: store.Folder | None, progress: bool | None,
    ) -> None:  # fmt: skip
        self.study, self.devices, self.about = study, devices, about
        self.folder, self.progress = folder, hosts.leads() and progress
        self.optima = Optima(study.gap, folder)

    def complete(self, runs: list[Run], jobs: list[Job]) -> store.Stored:
        """The results of these runs, of which it trains those that the folder lacks."""
        cluster.check_alike(runs, self.devices)
        folder, checkpoints = self.folder, Checkpoints(self.folder, self.about["versions"])
        jobs = checkpoints.remaining(
            runs, jobs, lambda some: plan_jobs(some, self.devices, self.study.timed)
        )
        with deferred_interrupts() as stop:
            optima, began = self.optima.before_training(jobs, stop), time.monotonic()
            with progress_bar(sum(len(job.runs) for job in jobs), self.progress) as tell:
                outcomes = driving.train(jobs, optima, checkpoints, stop, tell)
            if driving.stopped(stop) and folder is not None:
                done = folder.done()  # a finished run is never replaced by an interrupted copy
                runs = [run for run in runs if run.id not in done]
            smoothness = self.study.gap or folder is not None
            stored = store.Stored(tabulate(runs, outcomes, smoothness), self.about)
            try:
                earlier = folder.stored if folder else None
                stored = self.optima.judged(runs, stored, earlier, time.monotonic() - began, stop)
            finally:  # whatever becomes of the optimum, the trained runs are kept
                if folder is not None:
                    folder.add(stored)
        if driving.stopped(stop):
            raise KeyboardInterrupt
        if folder is None:
            return stored
        checkpoints.tidy()
        return folder.stored.only(run.id for run in runs)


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
