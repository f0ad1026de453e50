"""The host's loop over tiles: it drives the engine, saves checkpoints, and stops on request."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gdlab.engine import hosts
from gdlab.engine.tile_training import TileTraining
from gdlab.engine.tiles import Tile
from gdlab.optimum.answers import Optimum
from gdlab.study.checkpoints import Checkpoints, Training
from gdlab.study.filling import LatestData, filled
from gdlab.study.outside.reruns import Reruns
from gdlab.study.records import Outcome
from gdlab.study.runs import Resolved, Run


@dataclass
class Driver:
    optima: Mapping[Resolved, Optimum]
    checkpoints: Checkpoints
    interrupt: threading.Event
    tell: Callable[[float], None]  # how many runs are done, for a progress bar
    _data: LatestData = field(default_factory=LatestData)
    _paces: dict[Any, int] = field(default_factory=dict)  # of each program, for its next tile
    _finished: int = 0  # runs

    def drive_all(self, tiles: Sequence[Tile[Run]]) -> list[Outcome]:
        """Trains the tiles in turn, until they are done or any process is interrupted."""
        try:
            return [self.drive(tile) for tile in tiles if not interrupted(self.interrupt)]
        finally:
            self.checkpoints.wait()

    def drive(self, tile: Tile[Run]) -> Outcome:
        training, stopping = self._begun(tile), False
        while not (training.done or stopping):
            began = time.monotonic()
            training.advance()
            stopping = self._between_calls(tile, training, time.monotonic() - began)
        return self._ended(tile, training)

    def _begun(self, tile: Tile[Run]) -> Training:
        kind = Reruns if tile.first.resolved.solver else TileTraining
        training = kind(filled(tile, self.optima), self._data.of(tile), self.checkpoints.load(tile))
        self.checkpoints.announce(tile, training, self._finished)
        training.pace = self._paces.get((tile.group, tile.places.shape), training.pace)
        return training

    def _between_calls(self, tile: Tile[Run], training: Training, took: float) -> bool:
        """Saves a checkpoint if one is due, and says whether to stop."""
        due = self.checkpoints.due(took)
        stopping, due, training.pace = _agreed(self.interrupt, due, training.pace)
        # A finished tile is saved at once, since the next may take long to compile.
        if (last := stopping or training.done) or due:
            self.checkpoints.save(tile, training, in_background=not last)
        self.tell(self._finished + sum(map(len, tile.twins)) * training.step / (tile.total + 1))
        return stopping

    def _ended(self, tile: Tile[Run], training: Training) -> Outcome:
        training.recorder.measure(everything=True)
        self._paces[tile.group, tile.places.shape] = training.pace
        self._finished += len(tile.runs)
        return Outcome(tile, training.curves, training.done)


def interrupted(interrupt: threading.Event) -> bool:
    """Whether any process has been told to stop. It waits for them all."""
    return _agreed(interrupt)[0]


def _agreed(interrupt: threading.Event, due: bool = False, pace: int = 1) -> tuple[bool, bool, int]:
    """Whether to stop, whether to save, and the steps of the next call: the same on all hosts."""
    stops, dues, paces = zip(*hosts.gather("call", [interrupt.is_set(), due, pace]), strict=True)
    if any(stops):
        interrupt.set()
    return any(stops), dues[0], min(paces)
