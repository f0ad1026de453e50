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
from gdlab.engine.tiles import CACHED_NUMBERS, FEWEST_RUNS
from gdlab.model.features.layout import Layout
from gdlab.model.problem import Problem, Rows
from gdlab.results.conventions import MEASURES as RECORDED

MEASURES = tuple(name for name in RECORDED if name != "gap")
# A call with this many multiplications costs no more than its overhead, so it is never made
# smaller. That lets studies of any size on small data share one program.
FREE_WORK = 1 << 21
# Where a round takes under a few milliseconds and there are many, one call makes several.
BRIEF_WORK, ROUNDS = 1 << 26, 16
# Wide sparse data is one long block. With more points, each call would get fresh memory from the
# system for their scores, which takes longer than computing them.
FEWEST_SPARSE_POINTS = 16


def _is_wrong(scores: Array, labels: Array) -> Array:
    return (scores > 0 if scores.ndim == labels.ndim else scores.argmax(axis=-1)) != labels


def _measures(problem: Problem, weights: Array) -> Array:
    if problem.function is not None:
        value, gradient = problem.value_and_gradient(weights)
        loss, accuracy = problem.function(weights).astype(value.dtype), value * jnp.nan
    else:

        def term(rows: Rows) -> tuple[Array, ...]:
            scores, value, gradient = problem.terms(rows, weights)
            return value, gradient, rows.weighed(_is_wrong, scores).sum(), rows.shares.sum()

        value, gradient, wrong, shares = problem.total(term)
        loss, accuracy = value / shares, jnp.maximum(1 - wrong / shares, 0)
        value, gradient = problem.add_l2(weights, value, gradient)
    objective = value + problem.l1_penalty(weights)
    return jnp.stack([objective, loss, problem.gradient_norm(weights, gradient), accuracy])


@lru_cache(maxsize=64)
def _program(placement: Placement, test: bool) -> Callable[..., Any]:
    def one(problem: Problem, _: None, weights: Array, penalties: Array) -> Array:
        measures = _measures(replace(problem, l2=penalties[0], l1=penalties[1]), weights)
        return measures[1::2] if test else measures

    def every(problem: Problem, used: Array, points: tuple[Array, Array]) -> Array:
        streams, rounds, width, _ = points[1].shape
        grid = RunMap((streams, width), placement.stacked)

        def score(i: Any, found: Array) -> Array:
            own = (lax.dynamic_index_in_dim(each, i, 1, keepdims=False) for each in points)
            measures = grid.restore(grid.each_run(one)(*grid.enter(problem, None, *own)))
            return lax.dynamic_update_index_in_dim(found, measures, i, 1)

        blank = jnp.zeros((streams, rounds, width, 2 if test else 4), points[0].dtype)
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
        l2: np.ndarray,
        l1: np.ndarray,
    ) -> np.ndarray:
        """MEASURES of each of the weights, on the data of its stream."""
        if self.placement.stacked:
            order = np.argsort(stream, kind="stable")
            place = np.empty_like(order)
            place[order] = np.arange(len(order)) - np.searchsorted(stream[order], stream[order])
        else:
            place, stream = np.divmod(np.arange(len(weights)), self.streams)
        call, round_, place = np.unravel_index(place, (len(place), self.rounds, self.width))
        measures, penalties = np.full((len(weights), len(MEASURES)), np.nan), np.c_[l2, l1]
        self.wait_until_compiled()
        for number in range(call.max() + 1):
            chosen = np.flatnonzero(call == number)
            at, points = (stream[chosen], round_[chosen], place[chosen]), self._blank_points()
            points[0][at], points[1][at] = weights[chosen], penalties[chosen]
            calls = self._calls(data, int(at[1].max()) + 1, points)
            found = fetch([program(*arguments) for program, *arguments in calls])
            measures[chosen, : 2 + 2 * len(found)] = np.concatenate(found, axis=-1)[at]
        if nans.watched() and len(spoilt := np.flatnonzero(nans.spoilt(measures[:, 0]))):
            first = spoilt[0]
            index = stream[first] if self.placement.stacked else ()
            problem = jax.tree.map(lambda x: jnp.asarray(x[index]), data.train)
            with nans.raised_at_its_line("the objective at a recorded step"):
                replace(problem, l2=l2[first]).value(jnp.asarray(weights[first]))
        return measures

    def compile_ahead(self, data: DeviceData) -> None:
        key = self.form, self.placement, self.streams, self.rounds, self.width
        self.wait_until_compiled = compile_ahead(
            key, lambda: self._calls(data, 1, self._blank_points())
        )

    def _blank_points(self) -> tuple[np.ndarray, ...]:
        """For a call's weights, and for their l2 and l1."""
        shape, form = (self.streams, self.rounds, self.width), self.form
        return tuple(np.zeros(shape + each, form.dtype) for each in (form.weights_shape, (2,)))

    def _calls(self, data: DeviceData, rounds: int, points: Any) -> list[tuple[Any, ...]]:
        """The program for the training rows with its arguments, and that for any test rows."""
        places = {False: self.placement}
        if data.test is not None:
            devices = self.placement.devices
            whole = self.placement.splits_rows and not _divides(self.form.test_layout, devices)
            places[True] = Placement(devices[:1]) if whole else self.placement
        return [
            (_program(on, test), data.on(on, test), rounds, on.put_streams(points))
            for test, on in places.items()
        ]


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
    rows = max((layout.block_rows for layout in layouts), default=1) * form.outputs
    on_a_device = -(-streams // len(devices))
    needed = 4 * (rows + form.size) * on_a_device * np.dtype(form.dtype).itemsize
    most = memory_for_runs(devices, form.data_bytes) // needed
    if devices[0].platform == "cpu":
        fewest = (
            (FEWEST_SPARSE_POINTS if form.sparse else FEWEST_RUNS) // form.outputs // on_a_device
        )
        most = min(most, max(CACHED_NUMBERS // (max(rows, form.size) * on_a_device), fewest))
    if wanted == 2 and not form.sparse:
        wanted = 1  # two products with a vector take less than one with so thin a matrix
    wanted = max(wanted, FREE_WORK // (_work(form) * streams))
    return min(1 << (wanted - 1).bit_length(), 1 << max(int(most), 1).bit_length() - 1)
