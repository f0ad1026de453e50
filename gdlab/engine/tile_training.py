"""Trains one tile in calls of a fraction of a second, between which the host can save or stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdlab.engine import nans
from gdlab.engine.curves import Curves
from gdlab.engine.descent import RUNNING, Batches, Descent, Ending, Progress, Snapshot
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import Placement, fetch
from gdlab.engine.groups import Group, traits_of
from gdlab.engine.loop import Clock
from gdlab.engine.measurer import Measurer
from gdlab.engine.programs import Jit
from gdlab.engine.replay import one_part, stop_at_nans
from gdlab.engine.sampling import Sampler
from gdlab.engine.sweep import RunNumbers
from gdlab.engine.tile_programs import Streams, tile_programs
from gdlab.methods.seeding import is_typed_key
from gdlab.model import hints
from gdlab.model.features.memory import aligned_zeros
from gdlab.system.blas import one_blas_thread
from gdlab.system.cores import cores, side_by_side

SECONDS_PER_CALL = 0.25
MOST_GROWTH = 32
SNAPSHOT_BYTES = 32 << 20
MOST_SNAPSHOTS = 4096
MOST_ROW_NUMBERS = 1 << 22
MOST_BATCHES = 1 << 17
# A method that stops by itself seldom records more.
SOLVER_RECORDS = 16
ROWS_FOR_A_THREAD = 1 << 17
# Past this many multiplications on a device, a dense step gains nothing from being one kernel.
LARGEST_SMALL_STEP = 1 << 15
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Tile:
    """Runs to train together. Arrays have the shape (streams, runs, ...)."""

    group: Group
    placement: Placement
    devices: tuple[Any, ...]  # all there are, which measuring uses
    numbers: RunNumbers
    weights: np.ndarray
    samplers: list[Sampler] | None  # one for each stream, unless every step sees all rows
    epoch: int  # its steps
    records: np.ndarray  # the steps to record, from 0 to the last
    keeps_iterates: bool = False
    timed: bool = False


class TileTraining:
    """A tile on its way. Call `advance` until it is `done`, and then read its `curves`."""

    measured = True  # False only keeps the weights, which saves compiling a second program

    def __init__(self, tile: Tile, data: DeviceData, saved: dict[str, np.ndarray] | None = None):
        self.tile, self.data = tile, data
        group, placement = tile.group, tile.placement
        self.total = int(tile.records[-1])
        self.step, self.seconds = 0, 0.0
        self.pace = 1  # the steps of the next call, which grow until a call takes long enough
        self._going = np.ones(len(tile.weights), bool)  # the streams that still need batches
        self.grid = streams, runs = tile.weights.shape[:2]
        flat = tile.weights.reshape(streams * runs, *tile.weights.shape[2:])
        self.curves = Curves.blank(flat, len(tile.records), tile.keeps_iterates, group.form.columns)
        expected = SOLVER_RECORDS if traits_of(group).method.solved else len(tile.records)
        points = streams * runs * min(expected, len(tile.records))
        self.measurer = Measurer(group.form, placement, streams, tile.devices, points)
        if self.measured:
            self.measurer.compile_ahead(data, tile.numbers.penalties)
        self.most_snapshots = _capacity(
            len(tile.records), SNAPSHOT_BYTES // flat.nbytes, MOST_SNAPSHOTS
        )

        self._small_steps = placement.platform == "cpu" and _has_small_steps(tile)
        self.numbers, weights, zeros, running = placement.put_streams(
            (tile.numbers, tile.weights, np.zeros(self.grid), np.full(self.grid, RUNNING))
        )
        if jax.tree.leaves(traits_of(group).state):
            state = self._programs()[0](data.on(placement), None, (self.numbers, weights))
        else:
            state = traits_of(group).state
        counts = placement.put_streams(np.zeros(self.grid, int)) if group.own_code else None
        self.progress = Progress(weights, state, zeros, counts)
        self.ending = Ending(running, Snapshot(weights, zeros))
        if saved is not None:
            self._restore(saved)
        if tile.timed:
            self._call(self.step)  # compiles
            self.measurer.wait_until_compiled()

    @property
    def done(self) -> bool:
        return self.step > self.total

    def advance(self) -> None:
        """Makes one call, and measures what it recorded once there is enough of that."""
        began, records, start = time.perf_counter(), self.tile.records, self.step
        first = int(np.searchsorted(records, start))
        stop = min(start + self.pace, start + self._most_steps(), self.total + 1)
        # A timed run ends its calls at recorded steps, so that the clock is read there.
        beyond = first + (int(records[first] == start) if self.tile.timed else self.most_snapshots)
        if beyond < len(records):
            stop = min(stop, int(records[beyond]))
        stopped_at, snapshots = self._call(stop)
        before, self.seconds = self.seconds, self.seconds + time.perf_counter() - began
        self._record(first, stop, stopped_at, snapshots, before)
        self._going = (stopped_at == RUNNING).any(axis=1)
        self.step = stop if self._going.any() else self.total + 1
        waiting = len(self.curves.waiting)
        self.measure(waiting if self.done else waiting - waiting % self.measurer.capacity)
        growth = SECONDS_PER_CALL / (time.perf_counter() - began)
        self.pace = max(int(min((stop - start) * growth, self.pace * MOST_GROWTH)), 1)

    def measure(self, count: int) -> None:
        if self.measured:
            self.curves.measure(count, self._measures)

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

    def _most_steps(self) -> int:
        if self.tile.samplers is None:
            return self.total + 1
        per_step = self.grid[0] * self.tile.samplers[0].batch_size
        return _capacity(self.total + 1, MOST_ROW_NUMBERS // per_step, MOST_BATCHES)

    @one_blas_thread()
    def _call(self, stop: int) -> tuple[np.ndarray, Snapshot]:
        tile = self.tile
        records = np.full(self.most_snapshots + 1, NEVER)
        coming = tile.records[np.searchsorted(tile.records, self.step) :][: self.most_snapshots]
        records[: len(coming)] = coming
        clock = Clock(*np.array([stop, self.total, tile.epoch]), records)  # type: ignore[call-arg]
        start, batches = np.int64(self.step), self._batches(stop)

        def train_until(stop: int, state: Any) -> tuple[Progress, Ending, Snapshot]:
            streams = Streams(
                batches, self.numbers, self.progress._replace(state=None), self.ending
            )
            times = start, clock._replace(stop=np.int64(stop))
            arguments = self.data.on(tile.placement), times, streams, state
            return self._training_program(arguments)(*arguments)

        if nans.watched():
            self._stop_at_nans(range(self.step, stop), batches, train_until)
        self.progress, self.ending, snapshots = train_until(stop, self.progress.state)
        return fetch((self.ending.stopped_at, snapshots if stop > records[0] else None))

    def _programs(self) -> tuple[Jit, Jit]:
        return tile_programs(self.tile.group, self.tile.placement, self.grid[1], self._small_steps)

    def _training_program(self, arguments: tuple[Any, ...]) -> Jit:
        if self._small_steps and hints.NEEDS_HINT and not self._programs()[1].compiles(*arguments):
            # Before 0.12, only compiling shows that XLA cannot put some product in a kernel.
            self._small_steps = False
        return self._programs()[1]

    def _stop_at_nans(self, steps: range, batches: Any, train_until: Callable[..., Any]) -> None:
        group, stacked = self.tile.group, self.tile.placement.stacked

        def trial(stop: int) -> tuple[Progress, Ending]:
            return train_until(stop, jax.tree.map(jax.numpy.copy, self.progress.state))[:2]

        def descent_at(stream: int, run: int) -> Descent:
            data = group.set_up(one_part(self.data.train, stream if stacked else ()))
            own = batches and one_part(batches, stream)._replace(first_step=steps.start)
            return one_part(self.numbers, (stream, run)).descent(group.build, data, own)

        stop_at_nans(steps, self.progress, trial, descent_at)

    def _batches(self, stop: int) -> Batches | None:
        samplers = self.tile.samplers
        if samplers is None:
            return None
        shape = len(samplers), self._most_steps() + 1, samplers[0].batch_size
        rows, count = aligned_zeros(shape, "int32"), stop + 1 - self.step

        def draw(streams: np.ndarray) -> None:
            for i in streams.tolist():
                rows[i, :count] = samplers[i].batches(self.step, stop + 1)

        going = np.flatnonzero(self._going)
        threads = min(cores(), len(going) * count * rows.shape[2] // ROWS_FOR_A_THREAD, len(going))
        side_by_side(draw, np.array_split(going, max(threads, 1)))
        scales = np.array([sampler.scale for sampler in samplers], self.tile.weights.dtype)
        return self.tile.placement.put_streams(Batches(rows, scales, None))

    def _record(
        self, first: int, stop: int, stopped_at: np.ndarray, snapshots: Snapshot, at: float
    ) -> None:
        records, runs, stopped_at = self.tile.records, self.grid[1], stopped_at.ravel()
        steps = records[first : np.searchsorted(records, stop)]
        alive = np.where(stopped_at == RUNNING, NEVER, stopped_at)
        slot, run = np.nonzero(steps[:, None] < alive)
        if len(run):
            weights, passes = (x[run // runs, run % runs, slot] for x in snapshots)
            self.curves.add(run, first + slot, steps[slot], weights, passes, at)
        run = np.flatnonzero(stopped_at >= self.step)
        if len(run):
            weights, passes = (x[run // runs, run % runs] for x in fetch(self.ending.last))
            row = np.searchsorted(records, stopped_at[run])
            self.curves.add(run, row, stopped_at[run], weights, passes, self.seconds)
            self.curves.converged[run] = True
            if self.progress.finite_steps is not None:
                counts = fetch(self.progress.finite_steps).ravel()[run]
                self.curves.nan_step[run] = np.where(counts < stopped_at[run], counts + 1, np.nan)

    def _measures(self, run: np.ndarray, weights: np.ndarray) -> np.ndarray:
        penalties = jax.tree.map(lambda x: x.ravel()[run], self.tile.numbers.penalties)
        return self.measurer(self.data, run // self.grid[1], weights, penalties)


def _has_small_steps(tile: Tile) -> bool:
    size, form = tile.group.batch_size, tile.group.form
    if size is None:
        return False
    streams, runs = tile.weights.shape[:2]
    work = size * form.size * streams // len(tile.placement.devices)
    # Runs that share a dense batch make a product of two matrices, which a library does faster.
    return size == 1 or form.sparse or (runs == 1 and work <= LARGEST_SMALL_STEP)


def _capacity(wanted: int, *limits: int) -> int:
    """A buffer's length. Rounding it up lets studies of about one length share a program."""
    return max(min(max(1 << (wanted - 1).bit_length(), 64), *limits), 1)
