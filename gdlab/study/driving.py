"""The host's loop over jobs: it keeps the engine going, saves checkpoints, and stops on request."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gdlab.engine import hosts
from gdlab.engine.device_data import DeviceData
from gdlab.engine.tile_training import TileTraining
from gdlab.study.cases import device_data_of
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.grouping import Job
from gdlab.study.records import Outcome


def train_jobs(
    jobs: Sequence[Job],
    optima: Mapping[str, float],
    checkpoints: Checkpoints,
    stop: threading.Event,
    tell: Callable[[float], None],
) -> list[Outcome]:
    """Trains the jobs in turn, until they are done or `stop` is set on any process."""
    outcomes: list[Outcome] = []
    data = LatestData()
    paces: dict[Any, int] = {}
    finished = 0
    optima = hosts.gather("optima", optima)[0]
    for job in jobs:
        if stopped(stop):
            break
        training = TileTraining(job.tile(optima), data.of(job), checkpoints.load(job))
        checkpoints.announce(job, training, finished)
        program, runs = (job.group, job.places.shape), len(job.runs)
        training.pace, stopping = paces.get(program, training.pace), False
        try:
            while not (training.done or stopping):
                began = time.monotonic()
                training.advance()
                due = checkpoints.due(time.monotonic() - began)
                stopping, due, training.pace = _agreed(stop, due, training.pace)
                # A finished job is saved at once, since the next may take long to compile.
                if (last := stopping or training.done) or due:
                    checkpoints.save(job, training, in_background=not last)
                tell(finished + runs * training.step / (training.total + 1))
        finally:
            checkpoints.wait()
        training.measure(len(training.curves.waiting))
        paces[program] = training.pace
        finished += runs
        outcomes.append(Outcome(job, training.curves, training.done))
        del training
    return outcomes


def stopped(stop: threading.Event) -> bool:
    """Whether any process has been told to stop. It waits for them all."""
    return _agreed(stop)[0]


def _agreed(stop: threading.Event, due: bool = False, pace: int = 1) -> tuple[bool, bool, int]:
    """Whether to stop, whether to save, and the steps of the next call: the same on all hosts."""
    stops, dues, paces = zip(*hosts.gather("call", [stop.is_set(), due, pace]), strict=True)
    if any(stops):
        stop.set()
    return any(stops), dues[0], min(paces)


class LatestData:
    """Holds one job's data at a time, for as long as the next jobs use the same."""

    def __init__(self) -> None:
        self._key: Any = None
        self._data: DeviceData | None = None

    def of(self, job: Job) -> DeviceData:
        form = job.group.form
        cases = job.cases if job.placement.stacked else job.cases[:1]
        key = form, cases, job.placement.stacked
        if self._data is None or key != self._key:
            self._data = None
            made = {case: device_data_of(case, form) for case in set(cases)}
            parts = [made[case] for case in cases]
            self._key, self._data = key, DeviceData.stacked(parts) if key[2] else parts[0]
        return self._data
