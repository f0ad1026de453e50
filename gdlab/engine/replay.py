"""Finds the step that first gave a run a NaN or an infinity, and takes it again in Python."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.engine import loop, nans
from gdlab.engine.devices import fetch
from gdlab.engine.loop import RUNNING, Clock, Live, Program, Watch
from gdlab.methods.seeding import is_typed_key
from gdlab.model.problem import Problem


def stop_at_nans(
    advance: Callable[[Clock], Any], program: Program, data: Problem, clock: Clock, streams: Any
) -> None:
    """Raises at the line that spoils a run within the clock's steps, if any does."""
    batches, settings, before, _ = streams

    def until(stop: int) -> tuple[Live, Watch]:
        return advance(clock._replace(stop=np.int64(stop)))[:2]

    def spoilt_runs(stop: int) -> np.ndarray:
        return np.argwhere(_newly_spoilt(before, *until(stop)))

    if not len(spoilt_runs(clock.stop)):
        return
    steps = range(clock.start, clock.stop)
    t = steps[bisect_left(steps, True, key=lambda t: len(spoilt_runs(t + 1)) > 0)]
    stream, run = spoilt_runs(t + 1)[0]
    own, live = _part((settings, until(t)[0]), (stream, run))
    problem = own.apply(_part(data, stream if program.stacked else ()))
    problem = replace(problem, batch_size=program.batch_size)
    batches, step, at = _part(batches, stream), jnp.asarray(t), jnp.asarray(t - clock.start)
    with nans.raised_at_its_line(f"step {t:,} of a run, counting from 0"):
        turn = loop.turn_at(own, problem, batches, live, step, at, None)
        loop.take_step(program.build(own.numbers), turn, live)


def _newly_spoilt(before: Live, after: Live, watch: Watch) -> np.ndarray:
    """For each stream and run. A state may hold infinities on purpose, and NaNs from the start."""
    weights, stopped_at, last = fetch((after.weights, watch.stopped_at, watch.last.weights))

    def in_each_run(found: np.ndarray) -> np.ndarray:
        return np.asarray(found.reshape(*stopped_at.shape, -1).any(axis=-1))

    spoilt = in_each_run(nans.spoilt(weights))
    for old, new in zip(jax.tree.leaves(before.state), jax.tree.leaves(after.state), strict=True):
        if jnp.issubdtype(new.dtype, jnp.floating) and new.size:
            old, new = fetch((old, new))
            spoilt |= in_each_run(nans.spoilt(new) & np.isnan(new) & ~np.isnan(old))
    # A stopped run goes on computing, but only what it stopped with counts.
    return np.where(stopped_at == RUNNING, spoilt, in_each_run(nans.spoilt(last)))


def _part(tree: Any, index: Any) -> Any:
    """On the default device, since the arrays are spread over several."""

    def part(x: Any) -> jax.Array:
        if is_typed_key(x):
            data = part(jax.random.key_data(x))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return jnp.asarray(np.asarray(fetch(x))[index])

    return jax.tree.map(part, tree)
