"""The host's loop over tiles: it drives the engine, saves checkpoints, and stops on request."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gdlab.engine import hosts
from gdlab.engine.tile_training import TileTraining
from gdlab.engine.tiles import Tile
from gdlab.optimum.answers import Optimum
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.filling import LatestData, filled
from gdlab.study.records import Outcome
from gdlab.study.runs import Resolved, Run


def train_tiles(
    tiles: Sequence[Tile[Run]],
    optima: Mapping[Resolved, Optimum],
    checkpoints: Checkpoints,
    stop: threading.Event,
    tell: Callable[[float], None],
) -> list[Outcome]:
    """Trains the tiles in turn, until they are done or `stop` is set on any process."""
    outcomes: list[Outcome] = []
    data, finished = LatestData(), 0
    paces: dict[Any, int] = {}
    for tile in tiles:
        if stopped(stop):
            break
        training = TileTraining(filled(tile, optima), data.of(tile), checkpoints.load(tile))
        checkpoints.announce(tile, training, finished)
        program, runs = (tile.group, tile.places.shape), len(tile.runs)
        training.pace = paces.get(program, training.pace)
        try:
            while not training.done:
                began = time.monotonic()
                training.advance()
                stopping = _between_calls(tile, training, checkpoints, stop, began)
                tell(finished + runs * training.step / (tile.total + 1))
                if stopping:
                    break
        finally:
            checkpoints.wait()
        training.recorder.measure(everything=True)
        paces[program], finished = training.pace, finished + runs
        outcomes.append(Outcome(tile, training.curves, training.done))
        del training
    return outcomes


def _between_calls(
    tile: Tile[Run],
    training: TileTraining,
    checkpoints: Checkpoints,
    stop: threading.Event,
    began: float,
) -> bool:
    """Saves a checkpoint if one is due, and says whether to stop."""
    due = checkpoints.due(time.monotonic() - began)
    stopping, due, training.pace = _agreed(stop, due, training.pace)
    # A finished tile is saved at once, since the next may take long to compile.
    if (last := stopping or training.done) or due:
        checkpoints.save(tile, training, in_background=not last)
    return stopping


def stopped(stop: threading.Event) -> bool:
    """Whether any process has been told to stop. It waits for them all."""
    return _agreed(stop)[0]


def _agreed(stop: threading.Event, due: bool = False, pace: int = 1) -> tuple[bool, bool, int]:
    """Whether to stop, whether to save, and the steps of the next call: the same on all hosts."""
    stops, dues, paces = zip(*hosts.gather("call", [stop.is_set(), due, pace]), strict=True)
    if any(stops):
        stop.set()
    return any(stops), dues[0], min(paces)
