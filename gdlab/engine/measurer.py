"""Scores weights on all rows.

The loop only keeps the weights at recorded steps. Scoring many of them at once here makes that a
matrix product, in one compiled program that all methods share.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.engine import hosts, nans
from gdlab.engine.ahead import compile_ahead
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import Placement, fetch, memory_for_runs
from gdlab.engine.groups import Form
from gdlab.engine.mapping import RunMap
from gdlab.engine.measures import ALWAYS, HELD_OUT, MEASURES, Measure, measure
from gdlab.engine.replay import one_part
from gdlab.engine.tiles import CACHED_NUMBERS, FEWEST_RUNS
from gdlab.model.features.layout import Layout
from gdlab.model.penalties import Penalty
from gdlab.model.problem import Problem

# A call with this many multiplications costs no more than its overhead, so it is never made
# smaller. That lets studies of any size on small data share one program.
FREE_WORK = 1 << 21
# Where a round takes under a few milliseconds and there are many, one call makes several.
BRIEF_WORK, ROUNDS = 1 << 26, 16
# Wide sparse data is one long block. With more points, each call would get fresh memory from the
# system for their scores, which takes longer than computing them.
FEWEST_SPARSE_POINTS = 16


@lru_cache(maxsize=64)
def _program(placement: Placement, measures: tuple[tuple[str, Measure], ...]) -> Callable[..., Any]:
    def one(data: Problem, _: None, weights: Array, penalties: dict[str, Penalty]) -> Array:
        found = measure(measures, weights, replace(data, penalties=penalties))
        return jnp.stack([value.astype(weights.dtype) for value in found.values()])

    def every(problem: Problem, used: Array, points: tuple[Array, Any]) -> Array:
        streams, rounds, width = points[0].shape[:3]
        grid = RunMap((streams, width), placement.stacked)

        def score(i: Any, found: Array) -> Array:
            own = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, i, 1, keepdims=False), points)
            values = grid.restore(grid.each_run(one)(*grid.enter(problem, None, *own)))
            return lax.dynamic_update_index_in_dim(found, values, i, 1)

        blank = jnp.zeros((streams, rounds, width, len(measures)), points[0].dtype)
        return score(0, blank) if rounds == 1 else lax.fori_loop(0, used, score, blank)

    return placement.spread(every)


class Measurer:
    """Scores weights on one tile's data, in calls of a fixed shape: rounds of `width` a stream."""

    def __init__(
        self, form: Form, training: Placement, streams: int, devices: tuple[Any, ...], points: int
    ) -> None:
        self.form = form
        self.wait_until_compiled: Callable[[], Any] = lambda: None
        if training.stacked:
            self.placement = training
        else:
            splits_rows = training.splits_rows if form.sparse else _by_rows(form, devices, points)
            self.placement = Placement(devices, splits_rows)
            streams = 1 if splits_rows else len(devices)
        self.streams = streams
        self.width = _width(form, -(-points // streams), streams, devices)
        brief = self.width * _work(form) * streams < BRIEF_WORK
        small = ROUNDS * self.capacity * form.size < 1 << 19
        self.rounds = ROUNDS if brief and small and points > ROUNDS * self.capacity else 1

    @property
    def capacity(self) -> int:
        """The weights in one round."""
        return self.streams * self.width

    def __call__(
        self,
        data: DeviceData,
        stream: np.ndarray,
        weights: np.ndarray,
        penalties: dict[str, Penalty],
    ) -> np.ndarray:
        """The form's `columns` for each of the weights, on the data of its stream.

        Each number of the penalties has a value for each of the weights.
        """
        if self.placement.stacked:
            order = np.argsort(stream, kind="stable")
            place = np.empty_like(order)
            place[order] = np.arange(len(order)) - np.searchsorted(stream[order], stream[order])
        else:
            place, stream = np.divmod(np.arange(len(weights)), self.streams)
        call, round_, place = np.unravel_index(place, (len(place), self.rounds, self.width))
        measures = np.full((len(weights), len(self.form.columns)), np.nan)
        self.wait_until_compiled()
        for number in range(call.max() + 1):
            chosen = np.flatnonzero(call == number)
            at, points = (stream[chosen], round_[chosen], place[chosen]), self._blank(penalties)
            pairs = zip(*map(jax.tree.leaves, (points, (weights, penalties))), strict=True)
            for blank, values in pairs:
                blank[at] = values[chosen]
            calls = self._calls(data, int(at[1].max()) + 1, points)
            found = fetch([program(*arguments) for program, *arguments in calls])
            found = np.concatenate(found, axis=-1)[at]
            measures[chosen, : found.shape[1]] = found
        if nans.watched() and len(spoilt := np.flatnonzero(nans.spoilt(measures[:, 0]))):
            first = spoilt[0]
            index = stream[first] if self.placement.stacked else ()
            problem = replace(one_part(data.train, index), penalties=one_part(penalties, first))
            with nans.raised_at_its_line("the objective at a recorded step"):
                problem.value(jnp.asarray(weights[first]))
        return measures

    def compile_ahead(self, data: DeviceData, penalties: dict[str, Penalty]) -> None:
        shape = self.streams, self.rounds, self.width
        key = self.form, self.placement, shape, jax.tree.structure(penalties)
        self.wait_until_compiled = compile_ahead(
            key, lambda: self._calls(data, 1, self._blank(penalties))
        )

    def _blank(self, penalties: dict[str, Penalty]) -> tuple[np.ndarray, dict[str, Penalty]]:
        """Room for a call's weights, and for the numbers of their penalties."""
        shape, form = (self.streams, self.rounds, self.width), self.form
        numbers = jax.tree.map(lambda _: np.zeros(shape, form.dtype), penalties)
        return np.zeros(shape + form.weights_shape, form.dtype), numbers

    def _calls(self, data: DeviceData, rounds: int, points: Any) -> list[tuple[Any, ...]]:
        """The program for the training rows with its arguments, and that for any test rows."""
        on, measures = self.placement, (*_builtin(ALWAYS), *self.form.measures)
        calls = [(_program(on, measures), data.on(on), rounds, on.put_streams(points))]
        if data.test is not None:
            if on.splits_rows and not _divides(self.form.test_layout, on.devices):
                on = Placement(on.devices[:1])
            program = _program(on, _builtin(HELD_OUT))
            calls.append((program, data.on(on, test=True), rounds, on.put_streams(points)))
        return calls


def _builtin(names: tuple[str, ...]) -> tuple[tuple[str, Measure], ...]:
    return tuple((name, MEASURES[name]) for name in names)


def _by_rows(form: Form, devices: tuple[Any, ...], points: int) -> bool:
    """Whether devices share out dense rows, rather than the weights that are to be scored."""
    if (layout := form.layout) is None or not layout.divides(len(devices)):
        return False
    # The cores of one machine would each read all of the wide weights, and then add gradients up.
    cores = devices[0].platform == "cpu" and hosts.processes() == 1
    return not (cores and form.size > layout.block_rows and points >= FEWEST_RUNS * len(devices))


def _divides(layout: Layout | None, devices: tuple[Any, ...]) -> bool:
    return layout is not None and layout.divides(len(devices))


def _work(form: Form) -> int:
    """About the multiplications that scoring one weight vector takes."""
    return (form.layout.padded_rows if form.layout else 1) * (form.size + 32)


def _width(form: Form, wanted: int, streams: int, devices: tuple[Any, ...]) -> int:
    layouts = [layout for layout in (form.layout, form.test_layout) if layout]
    rows = max((layout.block_rows for layout in layouts), default=1) * form.numbers_per_row
    on_a_device = -(-streams // len(devices))
    needed = 4 * (rows + form.size) * on_a_device * np.dtype(form.dtype).itemsize
    most = memory_for_runs(devices, form.data_bytes) // needed
    if devices[0].platform == "cpu":
        fewest = (
            (FEWEST_SPARSE_POINTS if form.sparse else FEWEST_RUNS)
            // form.numbers_per_row
            // on_a_device
        )
        most = min(most, max(CACHED_NUMBERS // (max(rows, form.size) * on_a_device), fewest))
    if wanted == 2 and not form.sparse:
        wanted = 1  # two products with a vector take less than one with so thin a matrix
    wanted = max(wanted, FREE_WORK // (_work(form) * streams))
    return min(1 << (wanted - 1).bit_length(), 1 << max(int(most), 1).bit_length() - 1)
