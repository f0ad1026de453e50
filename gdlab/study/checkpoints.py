"""What a folder keeps of unfinished work, so that a later command carries on bit for bit.

A plan lists runs that were cut into tiles together. A later command that asks for all of them cuts
them in the same way, whatever else it asks for, and so finds each tile's checkpoint. The files are
PLAN, PLAN.JOB and, for the rows of a long curve that no longer change, PLAN.JOB.FIRST_ROW.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from gdlab import words
from gdlab.engine import hosts
from gdlab.engine.curves import ARRAYS, BY_ROW
from gdlab.engine.tile_training import TileTraining
from gdlab.engine.tiles import Tile
from gdlab.results.store import Folder
from gdlab.study.outside.reruns import Reruns
from gdlab.study.planning import digest
from gdlab.study.runs import Run
from gdlab.system import interruption

SECONDS_BETWEEN = 4.0
# A state too large to gather from other hosts in this share of the time is saved less often.
MOST_SHARE = 0.05
SMALLEST_PIECE_BYTES = 1 << 20
# The one file that belongs to no plan.
UNFINISHED_OPTIMA = "optima.unfinished"

Arrays = dict[str, np.ndarray]
Training = TileTraining | Reruns


class Checkpoints:
    """Without a folder, it does nothing."""

    def __init__(self, folder: Folder | None, versions: Any = None) -> None:
        self._folder, self._versions = folder, versions
        self._names: dict[Tile[Run], str] = {}
        self._resumed: set[Tile[Run]] = set()
        self._found: set[str] = set()
        self._rows_saved = 0  # of the tile in hand, in pieces
        self._saved_at, self._copying = time.monotonic(), 0.0
        self._writing: Future[None] | None = None

    def remaining(
        self,
        runs: Sequence[Run],
        tiles: list[Tile[Run]],
        cut: Callable[[list[Run]], list[Tile[Run]]],
    ) -> list[Tile[Run]]:
        """The tiles for the runs that the folder lacks. `tiles` are those for all of the runs."""
        if self._folder is None:
            return tiles
        done, unclaimed = self._folder.done(), {run.id: run for run in runs}
        if count := len(done & unclaimed.keys()):
            _say(f"{count:,} of {len(runs):,} runs are done already.")
        self._found, plans = set(self._folder.checkpoint_keys()), {}
        for plan, ids in self._plans(self._folder).items():
            if all(each in unclaimed for each in ids):
                plans[plan] = [unclaimed.pop(each) for each in ids]
        earlier = set(plans)
        if new := [each for each in unclaimed if each not in done]:
            self._folder.save_checkpoint(plan := digest(new), {"ids": np.array(new, "S")})
            plans[plan] = [unclaimed[each] for each in new]
        for plan, own in plans.items():
            for tile in tiles if own == runs else cut(own):
                name = f"{plan}.{digest(_key(tile), self._versions)}"
                # Finished tiles are tabulated again, so that the rows keep an unbroken run's order.
                if name in self._found or not done.issuperset(run.id for run in tile.runs):
                    self._names[tile] = name
                    self._resumed |= {tile} if plan in earlier else set()
        saved = {key for key in self._found - earlier if key.partition(".")[0] in earlier}
        if saved and self._names and saved.isdisjoint(self._names.values()):
            _say("The checkpoints are from other devices or versions, so they cannot be used.")
        return list(self._names)

    def tidy(self) -> None:
        """Drops all that belongs to plans whose runs are in the tables."""
        if (folder := self._folder) is not None:
            keys, done = set(folder.checkpoint_keys()) - {UNFINISHED_OPTIMA}, folder.done()
            kept = {plan for plan, ids in self._plans(folder).items() if not done.issuperset(ids)}
            folder.drop_checkpoints(key for key in keys if key.partition(".")[0] not in kept)

    @staticmethod
    def _plans(folder: Folder) -> dict[str, list[str]]:
        keys = [key for key in folder.checkpoint_keys() if "." not in key]
        saved = {key: folder.load_checkpoint(key) for key in keys}
        return {key: each["ids"].astype(str).tolist() for key, each in saved.items() if each}

    def load(self, tile: Tile[Run]) -> Arrays | None:
        self._rows_saved, self._saved_at, self._copying = 0, time.monotonic(), 0.0
        if self._folder is None or self._names[tile] not in self._found:
            return None
        name, pieces, rows = self._names[tile], [], 0
        if (last := self._folder.load_checkpoint(name)) is None:
            return None
        while rows < last["first_row"]:
            if (piece := self._folder.load_checkpoint(f"{name}.{rows}")) is None:
                return None
            pieces.append(piece)
            rows += piece["step"].shape[1]
        if rows != last["first_row"]:
            return None
        self._rows_saved = rows
        return last | {key: np.concatenate([p[key] for p in (*pieces, last)], 1) for key in BY_ROW}

    def announce(self, tile: Tile[Run], training: Training, runs_before: int) -> None:
        """Names the first step that an earlier command left to do."""
        if tile in self._resumed:
            self._resumed.remove(tile)
            if not (training.done and self._resumed):
                at = f"step {min(training.step, training.tile.total):,} of {training.tile.total:,}"
                before = f", after {words.count(runs_before, 'finished run')}"
                _say(f"Resuming from {at}{before * bool(runs_before)}.")
                self._resumed.clear()

    def due(self, next_call: float) -> bool:
        """Whether to save now, rather than after another call of this many seconds."""
        interval = max(SECONDS_BETWEEN - next_call, self._copying / MOST_SHARE)
        busy = self._writing is not None and not self._writing.done()
        return not busy and time.monotonic() - self._saved_at > interval

    def save(self, tile: Tile[Run], training: Training, in_background: bool = False) -> None:
        if (folder := self._folder) is None:
            return
        self.wait()
        self._saved_at = time.monotonic()
        name, first, files = self._names[tile], self._rows_saved, {}
        arrays = training.saved()
        # A row may still change until it is measured.
        coming = np.searchsorted(training.tile.records, training.step)
        settled = training.curves.waiting_at[:, 1].min(initial=min(coming, arrays["step"].shape[1]))
        piece = _rows(arrays, first, settled)
        if sum(each.nbytes for each in piece.values()) >= SMALLEST_PIECE_BYTES:
            files[f"{name}.{first}"], first = piece, int(settled)
        arrays |= _rows(arrays, first, None) | {"first_row": np.array(first)}
        if in_background:  # training goes on changing the curves, unlike what devices gave
            arrays |= {key: arrays[key].copy() for key in ARRAYS}
        files[name], self._rows_saved = arrays, first
        self._copying = time.monotonic() - self._saved_at

        def write() -> None:
            with interruption.saving:
                for key, content in files.items():
                    folder.save_checkpoint(key, content)

        if in_background:
            writer = ThreadPoolExecutor(1)
            self._writing = writer.submit(write)
            writer.shutdown(wait=False)
        else:
            write()

    def wait(self) -> None:
        """Until the last save is written. Raises its error, as that of a full disk."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()


def _key(tile: Tile[Run]) -> str:
    """Equal for tiles that compute the same numbers, bit for bit."""
    machine = tile.devices[0].device_kind, len(tile.devices)
    return digest([twins[0].id for twins in tile.twins], tile.places.shape, machine)


def _rows(arrays: Arrays, start: int, stop: int | None) -> Arrays:
    return {key: arrays[key][:, start:stop] for key in BY_ROW}


def _say(message: str) -> None:
    if hosts.leads():
        print(message, file=sys.stderr, flush=True)
