"""The host's loop over jobs: it keeps the engine going, saves checkpoints, and stops on request."""

import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gdlab.engine.curves import Curves
from gdlab.engine.resident import Resident
from gdlab.engine.training import Training
from gdlab.experiment.grouping import Job
from gdlab.experiment.tabulating import Outcome
from gdlab.store import Folder

SECONDS_BETWEEN_CHECKPOINTS = 3.0


class Checkpoints:
    """Saves the jobs that have moved on, every few seconds. Without a folder it does nothing."""

    def __init__(self, folder: Folder | None) -> None:
        self._folder = folder
        self._unsaved: dict[str, Callable[[], dict[str, np.ndarray]]] = {}
        self._saved_at = time.monotonic()

    def load(self, job: Job) -> dict[str, np.ndarray] | None:
        return self._folder.load_checkpoint(job.key) if self._folder else None

    def note(self, job: Job, training: Training) -> None:
        if self._folder is not None:
            # A finished job lets go of its data and its state.
            self._unsaved[job.key] = training.saved().copy if training.done else training.saved
            if time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS:
                self.save()

    def save(self) -> None:
        while self._unsaved and self._folder is not None:
            key, arrays = self._unsaved.popitem()
            self._folder.save_checkpoint(key, arrays())
        self._saved_at = time.monotonic()


def train(
    jobs: Sequence[Job],
    optima: Mapping[str, float],
    checkpoints: Checkpoints,
    stop: threading.Event,
    tell: Callable[[float], None],
) -> list[Outcome]:
    """Trains the jobs in turn, until they are done or `stop` is set."""
    outcomes: list[Outcome] = []
    data = LatestData()
    paces: dict[Any, int] = {}
    finished, resumed = 0, False
    for job in jobs:
        if stop.is_set():
            break
        saved = checkpoints.load(job)
        training = Training(job.tile(optima), data.of(job), saved)
        training.pace = paces.get(job.group, training.pace)
        if (resumed or saved is not None) and not training.done:
            earlier = f", with {finished:,} runs done before it" if finished else ""
            at = f"step {training.step:,} of {training.total:,}"
            print(f"Resuming from {at}{earlier}.", file=sys.stderr)
        resumed = training.done
        runs = len(job.runs)
        while not training.done and not stop.is_set():
            training.advance()
            checkpoints.note(job, training)
            tell(finished + runs * training.step / (training.total + 1))
        paces[job.group] = training.pace
        finished += runs
        outcomes.append(Outcome(job, _settled(training, checkpoints), training.done))
        del training
    if stop.is_set():
        checkpoints.save()
    return outcomes


def _settled(training: Training, checkpoints: Checkpoints) -> Curves:
    if not training.done:
        checkpoints.save()
        training.measure(len(training.curves.waiting))
    return training.curves


class LatestData:
    """Holds one job's data at a time, for as long as the next jobs use the same."""

    def __init__(self) -> None:
        self._key: Any = None
        self._data: Resident | None = None

    def of(self, job: Job) -> Resident:
        form = job.group.form
        cases = job.cases if job.placement.stacked else job.cases[:1]
        key = form, cases, job.placement.stacked
        if self._data is None or key != self._key:
            self._data = None
            made = {c: c.resident(form) if c else Resident(form.problem()) for c in set(cases)}
            parts = [made[case] for case in cases]
            self._key, self._data = key, Resident.stacked(parts) if key[2] else parts[0]
        return self._data
