"""Finds the step that first gave a run a NaN or an infinity, and takes it again in Python."""

from bisect import bisect_left
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.engine import nans
from gdlab.engine.devices import fetch
from gdlab.engine.loop import Clock
from gdlab.engine.programs import Jit
from gdlab.engine.progress import RUNNING, Ending, Progress
from gdlab.engine.tile_programs import Streams
from gdlab.engine.tiles import Tile
from gdlab.methods.seeding import is_typed_key
from gdlab.model.problem import Problem


def stop_at_nans(
    tile: Tile,
    on_host: Problem,
    train_tile: Jit,
    data: Problem,
    times: tuple[Any, Clock],
    streams: Streams,
    state: Any,
) -> None:
    """Raises at the line that spoils a run within a call with these arguments, if any does."""
    (start, clock), before = times, streams.progress._replace(state=state)
    steps = range(start, clock.stop)

    def until(stop: int) -> tuple[Progress, Ending]:
        shorter = start, clock._replace(stop=np.int64(stop))
        return train_tile(data, shorter, streams, jax.tree.map(jnp.copy, state))[:2]

    def spoilt_runs(stop: int) -> np.ndarray:
        return np.argwhere(_newly_spoilt(before, *until(stop)))

    if not len(spoilt_runs(steps.stop)):
        return
    t = steps[bisect_left(steps, True, key=lambda t: len(spoilt_runs(t + 1)) > 0)]
    stream, run = spoilt_runs(t + 1)[0]
    problem = tile.group.set_up(one_part(on_host, stream if tile.placement.stacked else ()))
    batches = streams.batches and one_part(streams.batches, stream)._replace(first_step=steps.start)
    numbers, progress = one_part((streams.numbers, until(t)[0]), (stream, run))
    descent = numbers.descent(tile.group.build, problem, batches)
    with nans.raised_at_its_line(f"step {t:,} of a run, counting from 0"):
        descent.step(progress, jnp.asarray(t))


def _newly_spoilt(before: Progress, after: Progress, ending: Ending) -> np.ndarray:
    """For each stream and run. A state may hold infinities on purpose, and NaNs from the start."""
    weights, stopped_at, last = fetch((after.weights, ending.stopped_at, ending.last.weights))

    def in_each_run(found: np.ndarray) -> np.ndarray:
        return np.asarray(found.reshape(*stopped_at.shape, -1).any(axis=-1))

    spoilt = in_each_run(nans.spoilt(weights))
    for old, new in zip(jax.tree.leaves(before.state), jax.tree.leaves(after.state), strict=True):
        if jnp.issubdtype(new.dtype, jnp.floating) and new.size:
            old, new = fetch((old, new))
            spoilt |= in_each_run(nans.spoilt(new) & np.isnan(new) & ~np.isnan(old))
    # A stopped run goes on computing, but only what it stopped with counts.
    return np.where(stopped_at == RUNNING, spoilt, in_each_run(nans.spoilt(last)))


def one_part(tree: Any, index: Any) -> Any:
    """This index of each array, gathered on the default device."""

    def part(x: Any) -> jax.Array:
        if is_typed_key(x):
            data = part(jax.random.key_data(x))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return jnp.asarray(np.asarray(fetch(x))[index])

    return jax.tree.map(part, tree)
