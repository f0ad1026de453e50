"""Trains one tile in calls of a fraction of a second, between which the host can save or stop."""

import time
from typing import Any

import jax
import numpy as np

from gdlab.engine import nans
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import fetch
from gdlab.engine.drawing import draw_side_by_side
from gdlab.engine.groups import traits_of
from gdlab.engine.loop import Clock
from gdlab.engine.progress import RUNNING, Allowance, Batches, Ending, Progress, Snapshot
from gdlab.engine.recorder import Recorder
from gdlab.engine.replay import stop_at_nans
from gdlab.engine.tile_programs import Streams, TilePrograms
from gdlab.engine.tiles import Tile
from gdlab.methods.seeding import is_typed_key
from gdlab.system.blas import one_blas_thread

SECONDS_PER_CALL = 0.25
MOST_GROWTH = 32
# Larger buffers are fresh memory from the system at each call, which costs more than filling them.
SNAPSHOT_BYTES = 4 << 20
MOST_SNAPSHOTS = 4096
MOST_ROW_NUMBERS = 1 << 22
MOST_BATCHES = 1 << 17
# Passes are added up step by step, so a budget counts as spent within this much rounding.
PASSES_ROUNDING = 1e-9
NEVER = np.iinfo(np.int64).max


class TileTraining:
    """A tile on its way. Call `advance` until it is `done`, and then read its `curves`."""

    def __init__(
        self,
        tile: Tile,
        data: DeviceData,
        saved: dict[str, np.ndarray] | None = None,
        measured: bool = True,
    ) -> None:
        self.tile, self.data, self.programs = tile, data, TilePrograms(tile)
        self.recorder = Recorder(tile, data, measured)
        self.curves = self.recorder.curves
        self.step, self.seconds = 0, 0.0
        self.pace = 1  # the steps of the next call, which grow until a call takes long enough
        self._going = np.ones(len(tile.places), bool)  # the streams that still need batches
        self.numbers = tile.placement.put_streams(tile.numbers)
        self.progress, self.ending = self._at_the_start()
        if saved is not None:
            self._restore(saved)
        if tile.timed:
            self._call(self.step)  # compiles
            self.recorder.measurer.wait_until_compiled()

    @property
    def done(self) -> bool:
        return self.step > self.tile.total

    def advance(self) -> None:
        """Makes one compiled call, and records what it brings back."""
        began, steps = time.perf_counter(), range(self.step, self._next_stop())
        stopped_at, snapshots = self._call(steps.stop)
        self._record(steps, stopped_at, snapshots, time.perf_counter() - began)
        growth = SECONDS_PER_CALL / (time.perf_counter() - began)
        self.pace = max(int(min(len(steps) * growth, self.pace * MOST_GROWTH)), 1)

    @one_blas_thread()
    def _call(self, stop: int) -> tuple[np.ndarray, Snapshot]:
        """Runs `train_tile` up to this step. Returns where runs have stopped, and the snapshots."""
        clock, state = self._clock(stop), self.progress.state
        stateless = self.progress._replace(state=None)
        streams = Streams(self._batches(stop), self.numbers, stateless, self.ending)
        arguments = self.data.on(self.tile.placement), (np.int64(self.step), clock), streams, state
        train_tile = self.programs.compiled_train_tile(*arguments)
        if nans.watched():
            stop_at_nans(self.tile, self.data.train, train_tile, *arguments)
        self.progress, self.ending, snapshots = train_tile(*arguments)
        return fetch((self.ending.stopped_at, snapshots if stop > clock.records[0] else None))

    def _record(
        self, steps: range, stopped_at: np.ndarray, snapshots: Snapshot, took: float
    ) -> None:
        seconds = self.seconds, self.seconds + took
        self.recorder.add(steps, stopped_at, snapshots, self.progress, self.ending, seconds)
        self._going = (stopped_at == RUNNING).any(axis=1)
        self.step = steps.stop if self._going.any() else self.tile.total + 1
        self.seconds += took
        self.recorder.measure(everything=self.done)

    def _next_stop(self) -> int:
        records, start = self.tile.records, self.step
        stop = min(start + self.pace, start + self._most_steps(), self.tile.total + 1)
        first = int(np.searchsorted(records, start))
        # A timed run ends its calls at recorded steps, so that the clock is read there.
        count = int(records[first] == start) if self.tile.timed else self._most_snapshots()
        beyond = first + count
        return min(stop, int(records[beyond])) if beyond < len(records) else stop

    def _clock(self, stop: int) -> Clock:
        tile, most = self.tile, self._most_snapshots()
        coming = tile.records[np.searchsorted(tile.records, self.step) :][:most]
        records = np.full(most + 1, NEVER)
        records[: len(coming)] = coming
        return Clock(np.int64(stop), np.int64(tile.total), np.int64(tile.epoch), records)

    def _batches(self, stop: int) -> Batches | None:
        if (samplers := self.tile.samplers) is None:
            return None
        steps, going = range(self.step, stop + 1), np.flatnonzero(self._going)
        room, dtype = self._most_steps() + 1, self.tile.group.form.dtype
        return self.tile.placement.put_streams(
            draw_side_by_side(samplers, going, steps, room, dtype)
        )

    def _most_steps(self) -> int:
        tile = self.tile
        if tile.group.batch_size is None:
            return tile.total + 1
        per_step = len(tile.places) * tile.group.batch_size
        return _capacity(tile.total + 1, MOST_ROW_NUMBERS // per_step, MOST_BATCHES)

    def _most_snapshots(self) -> int:
        tile = self.tile
        return _capacity(len(tile.records), SNAPSHOT_BYTES // tile.weights.nbytes, MOST_SNAPSHOTS)

    def _at_the_start(self) -> tuple[Progress, Ending]:
        tile, traits = self.tile, traits_of(self.tile.group)

        def each_run(value: Any) -> jax.Array:
            return tile.placement.put_streams(np.full(tile.places.shape, value))

        weights, state = tile.placement.put_streams(tile.weights), traits.state
        if jax.tree.leaves(state):
            state = self.programs.first_states(self.data.on(tile.placement), self.numbers, weights)
        start = Snapshot(weights, each_run(0.0), {name: each_run(np.nan) for name in traits.info})
        counts = each_run(0) if tile.group.own_code else None
        progress = Progress(weights, state, start.extra_passes, start.info, counts)
        if tile.passes is None:
            return progress, Ending(each_run(RUNNING), start)
        allowance = Allowance(each_run(tile.passes * (1 - PASSES_ROUNDING)), each_run(0))
        return progress._replace(allowance=allowance), Ending(
            each_run(RUNNING), start, each_run(False)
        )

    def saved(self) -> dict[str, np.ndarray]:
        """All that is needed to carry on from here."""
        leaves = [] if self.done else jax.tree.leaves((self.progress, self.ending))
        plain = [jax.random.key_data(x) if is_typed_key(x) else x for x in leaves]
        plain = [np.array(fetch(x)) for x in plain]  # the next call writes over the state
        arrays: dict[str, Any] = {f"leaf{i}": leaf for i, leaf in enumerate(plain)}
        return arrays | self.curves.arrays() | {"at": np.array([self.step, self.seconds])}

    def _restore(self, saved: dict[str, np.ndarray]) -> None:
        def restored(i: int, like: jax.Array) -> jax.Array:
            if is_typed_key(like):
                data = self.tile.placement.put_streams(saved[f"leaf{i}"])
                return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
            return self.tile.placement.put_streams(saved[f"leaf{i}"].view(like.dtype))

        self.step, self.seconds = int(saved["at"][0]), float(saved["at"][1])
        self.curves.restore(saved)
        if not self.done:
            leaves, structure = jax.tree.flatten((self.progress, self.ending))
            leaves = [restored(i, leaf) for i, leaf in enumerate(leaves)]
            self.progress, self.ending = jax.tree.unflatten(structure, leaves)


def _capacity(wanted: int, *limits: int) -> int:
    """A buffer's length. Rounding it up lets studies of about one length share a program."""
    return max(min(max(1 << (wanted - 1).bit_length(), 64), *limits), 1)
