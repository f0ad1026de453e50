"""The stages of a study: plan, check, train, tabulate, judge against the optimum, and publish."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax

from gdlab.engine import hosts
from gdlab.errors import InputError
from gdlab.results import store
from gdlab.study import driving
from gdlab.study.check_first import check_before_training
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.collinearity import add_collinear_columns
from gdlab.study.device_choice import devices_for
from gdlab.study.grouping import Job, plan_jobs
from gdlab.study.judging.optima import Optima
from gdlab.study.manifest import manifest
from gdlab.study.planning import Planner, digest
from gdlab.study.progress_bar import progress_bar
from gdlab.study.records import records_of
from gdlab.study.runs import Run
from gdlab.study.tabulating import tabulate
from gdlab.system.interruption import deferred_interrupts


def run_study(
    planner: Planner, folder: store.Folder | None, report: bool, progress: bool | None
) -> store.Stored:
    """The folder is opened only once the study is known to be sound."""
    study, runs = planner.study, planner.runs()
    devices = devices_for(study, runs)
    jobs = plan_jobs(runs, devices, study.timed)
    about = manifest(planner, devices, check_before_training(jobs))
    if study.gap or folder is not None:  # a bare fit pays for no summary
        add_collinear_columns(about["data"], runs)
    with nullcontext() if folder is None else folder:
        trainer = _Trainer(planner, devices, about, folder, Optima(study.gap, folder), progress)
        stored = trainer.complete(runs, jobs)
        if refits := _refits(planner, runs, stored):
            refitted = trainer.complete(refits, trainer.jobs_for(refits))
            # The refits name only the winners' data, which merging would take for newer data.
            noted = {"notes": refitted.manifest["notes"]}
            stored = store.merge(stored, store.Stored(refitted.tables, noted))
        if folder is not None and hosts.leads():
            from gdlab.study.publishing import publish

            publish(folder, stored, [*runs, *refits], report, study.animate)
    return stored


@dataclass(frozen=True)
class _Trainer:
    """What the sweep and the refits of one call share."""

    planner: Planner
    devices: tuple[Any, ...]
    about: dict[str, Any]  # the manifest
    folder: store.Folder | None
    optima: Optima
    progress: bool | None

    def jobs_for(self, runs: list[Run]) -> list[Job]:
        return plan_jobs(runs, self.devices, self.planner.study.timed)

    def complete(self, runs: list[Run], jobs: list[Job]) -> store.Stored:
        """The results of these runs, of which it trains those that the folder lacks."""
        _check_hosts_agree(runs, self.devices)
        folder, checkpoints = self.folder, Checkpoints(self.folder, self.about["versions"])
        jobs = checkpoints.remaining(runs, jobs, self.jobs_for)
        with deferred_interrupts() as stop:
            optima, began = self.optima.before_training(jobs, stop), time.monotonic()
            count = sum(len(job.runs) for job in jobs)
            with progress_bar(count, hosts.leads() and self.progress) as tell:
                outcomes = driving.train_jobs(jobs, optima, checkpoints, stop, tell)
            if driving.stopped(stop) and folder is not None:
                done = folder.done()  # a finished run is never replaced by an interrupted copy
                runs = [run for run in runs if run.id not in done]
            smoothness = self.planner.study.gap or folder is not None
            stored = store.Stored(tabulate(records_of(runs, outcomes, smoothness)), self.about)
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
