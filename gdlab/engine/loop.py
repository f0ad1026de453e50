"""The one training loop. `train` gives it a `Descent`, and a study a `Sweep` of many.

The loop goes from event to event: a recorded step, the end of an epoch at which a run may stop, a
method's renewal, or the end of a run's passes. Between two events it only takes steps, and
that keeps those fast.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.engine.descent import Descent
from gdlab.engine.progress import RUNNING, Ending, Progress, Snapshot
from gdlab.engine.sweep import Sweep
from gdlab.model.batching import any_run


class Clock(NamedTuple):
    """The steps that all runs share."""

    stop: Any  # of this call: at most total + 1, since runs are looked at after the last step too
    total: Any
    epoch: Any  # the steps in one
    records: Any  # the steps to record, then at least one that is never reached


class LoopState(NamedTuple):
    t: Any
    recorded: Any  # how many snapshots are filled
    progress: Progress
    ending: Ending
    snapshots: Snapshot  # with an axis of recorded steps after those of the runs

    @classmethod
    def at(cls, t: Any, progress: Progress, ending: Ending, clock: Clock) -> "LoopState":
        axis = ending.stopped_at.ndim

        def blank(one: Array) -> Array:
            return jnp.zeros((*one.shape[:axis], len(clock.records), *one.shape[axis:]), one.dtype)

        return cls(t, jnp.zeros((), int), progress, ending, jax.tree.map(blank, ending.last))


def to_the_stop(runs: Descent | Sweep, clock: Clock, state: LoopState) -> LoopState:
    """Trains until the clock's stop."""
    return lax.while_loop(lambda s: s.t < clock.stop, partial(to_next_event, runs, clock), state)


def to_next_event(runs: Descent | Sweep, clock: Clock, state: LoopState) -> LoopState:
    """Deals with the event at step t, and then takes the steps up to the next one."""
    state, event, known = _at_event(runs, clock, state)
    running = any_run(jnp.any(state.ending.stopped_at == RUNNING))
    stop = jnp.where(running, jnp.minimum(event, clock.total), state.t)
    progress = runs.steps(state.progress, state.t, stop, known)
    reached = jnp.where(running, progress.reached(event), clock.stop)
    return state._replace(t=reached, progress=progress)


def _at_event(
    runs: Descent | Sweep, clock: Clock, state: LoopState
) -> tuple[LoopState, Array, Any]:
    """Stops, records and renews the runs where that is due.

    Also returns the next event's step, and any value and gradient that the next step can reuse.
    """
    t, recorded, progress, ending, snapshots = state
    at_record = clock.records[recorded] == t
    at_epoch = may_stop(runs) & (t > 0) & (t % clock.epoch == 0)
    snapshot, ending, known = runs.judge(progress, ending, t, at_record, at_epoch)
    # A snapshot that is not due goes into the next free place too, and is written over.
    snapshots, recorded = _written(snapshots, recorded, snapshot), recorded + at_record
    progress = progress.without_spent_allowances()

    event = jnp.minimum(clock.records[recorded], clock.stop)
    if may_stop(runs):
        event = jnp.minimum(event, (t // clock.epoch + 1) * clock.epoch)
    if runs.method.renew:
        progress, next_renewals = runs.renew(progress, t, clock.total, clock.epoch)
        event, known = jnp.minimum(event, next_renewals.min()), None
    return LoopState(t, recorded, progress, ending, snapshots), event, known


def _written(snapshots: Snapshot, place: Array, snapshot: Snapshot) -> Snapshot:
    axis = snapshot.extra_passes.ndim  # the first after those of the runs
    write = partial(lax.dynamic_update_index_in_dim, index=place, axis=axis)
    return jax.tree.map(write, snapshots, snapshot)


def may_stop(runs: Descent | Sweep) -> bool:
    """Whether the end of each epoch is an event."""
    return runs.method.solved is not None or bool(runs.tolerance)
