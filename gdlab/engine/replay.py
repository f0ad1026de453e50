"""Finds the step that first gave a run a NaN or an infinity, and takes it again in Python."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.engine import nans
from gdlab.engine.descent import RUNNING, Descent, Ending, Progress
from gdlab.engine.devices import fetch
from gdlab.methods.seeding import is_typed_key


def stop_at_nans(
    steps: range,
    before: Progress,
    until: Callable[[int], tuple[Progress, Ending]],
    descent_at: Callable[[int, int], Descent],
) -> None:
    """Raises at the line that spoils a run of a tile within these steps, if any does.

    `until(stop)` trains a copy of the tile, and `descent_at(stream, run)` gives one of its runs.
    """

    def spoilt_runs(stop: int) -> np.ndarray:
        return np.argwhere(_newly_spoilt(before, *until(stop)))

    if not len(spoilt_runs(steps.stop)):
        return
    t = steps[bisect_left(steps, True, key=lambda t: len(spoilt_runs(t + 1)) > 0)]
    stream, run = spoilt_runs(t + 1)[0]
    descent, progress = descent_at(stream, run), one_part(until(t)[0], (stream, run))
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
