"""The one training loop, for one device's share of a tile.

A tile is a grid of runs. The runs of one stream, a line of that grid, see the same data and the
same batches, which makes their step a matrix product. The step counter is shared by all runs, so
the loops here are real loops, and only the work inside them is vmapped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.engine.mapping import RunMap
from gdlab.engine.prefetching import prefetch
from gdlab.errors import InputError
from gdlab.methods.base import Method, Turn
from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import kernel_loop, slice_of
from gdlab.model.problem import Problem, norm

RUNNING = -1


@dataclass(frozen=True)
class Program:
    """All that sets the compiled code of a group, besides shapes."""

    build: Callable[[Array], Method]  # from a run's numbers; equal builders share compiled code
    batch_size: int | None
    stacked: bool  # whether each stream has data of its own
    small_steps: bool  # whether dispatching their operations would cost more than doing them
    sparse_runs: int  # how many runs share each batch, if the rows are sparse


class Settings(NamedTuple):
    """The numbers in which the runs of a group may differ."""

    numbers: Any  # the method's
    seed: Any
    l2: Any
    l1: Any
    optimum: Any
    tolerance: dict[str, Any]

    def apply(self, problem: Problem) -> Problem:
        return replace(problem, l2=self.l2, l1=self.l1, optimum=self.optimum)


class Live(NamedTuple):
    """What a step changes."""

    weights: Any
    state: Any
    extra_passes: Any
    finite_steps: Any = None  # how many left the weights finite before one did not, if counted


class Seen(NamedTuple):
    """A run as it is reported."""

    weights: Any
    extra_passes: Any


class Watch(NamedTuple):
    """When and where a run stopped. A stopped run goes on computing, and is not looked at again."""

    stopped_at: Any  # RUNNING until then
    last: Seen  # at the stop, and before it at the end of the latest epoch


class Clock(NamedTuple):
    """One call covers the steps start <= t < stop, and looks at the runs before each step."""

    start: Any
    stop: Any  # at most total + 1, since the runs are looked at after their last step too
    total: Any
    epoch: Any  # its steps
    records: Any  # the steps to record, then at least one that is never reached


class Batches(NamedTuple):
    rows: Any  # (steps + 1, batch size), from step `start`
    scale: Any


def first_states(program: Program, problem: Problem, settings: Settings, weights: Array) -> Any:
    def init(problem: Problem, _: None, settings: Settings, weights: Array) -> Any:
        state = program.build(settings.numbers).init(weights, settings.apply(problem))
        # A weakly typed leaf would make the second call of the loop compile again.
        return jax.tree.map(lambda x: jnp.array(x, jnp.asarray(x).dtype), state)

    problem = replace(problem, batch_size=program.batch_size)
    grid = RunMap(weights.shape[:2], program.stacked)
    return grid.restore(grid.each_run(init)(*grid.enter(problem, None, settings, weights)))


def advance(
    program: Program,
    problem: Problem,
    clock: Clock,
    batches: Batches | None,
    settings: Settings,
    live: Live,
    watch: Watch,
) -> tuple[Live, Watch, Seen]:
    """Returns the runs after the clock's steps, and what was seen at each recorded step."""
    problem = replace(problem, batch_size=program.batch_size)
    grid = RunMap(live.weights.shape[:2], program.stacked)
    method = program.build(settings.numbers[0, 0])
    problem, batches, settings, live, watch = grid.enter(problem, batches, settings, live, watch)
    checks_epochs = method.solved is not None or bool(settings.tolerance)
    # Reading a sparse row's weights for all runs at once wants those weights side by side.
    sparse = problem.rows is not None and isinstance(problem.rows.features, Sparse)
    axes = jax.tree.map(lambda x: -1 if sparse and x.shape == live.weights.shape else 0, live)

    def segment(loop: tuple[Array, Array, Live, Watch, Seen]) -> tuple[Any, ...]:
        t, slot, live, watch, records = loop
        at_record = clock.records[slot] == t
        at_epoch = checks_epochs & (t > 0) & (t % clock.epoch == 0)

        def look(problem: Problem, _: None, run: Settings, live: Live, watch: Watch) -> Any:
            full = batches is None
            return _look(
                program, run, run.apply(problem), live, watch, t, at_record, at_epoch, full
            )

        seen, watch, known = grid.each_run(look)(problem, None, settings, live, watch)
        records = jax.tree.map(
            lambda all_, one: lax.dynamic_update_index_in_dim(all_, one, slot, grid.rank),
            records,
            seen,
        )
        slot += at_record
        until = jnp.minimum(clock.records[slot], clock.stop)
        if checks_epochs:
            until = jnp.minimum(until, (t // clock.epoch + 1) * clock.epoch)
        running = jnp.any(watch.stopped_at == RUNNING)

        def renew(problem: Problem, _: None, run: Settings, live: Live) -> tuple[Live, Array]:
            return _renewed(program, run, run.apply(problem), live, t, clock)

        if method.renew:
            live, next_renewals = grid.each_run(renew)(problem, None, settings, live)
            until, known = jnp.minimum(until, next_renewals.min()), None

        def step(t: Array, live: Live) -> Live:
            at = t - clock.start

            def one(problem: Problem, batches: Any, run: Settings, known: Any, live: Live) -> Live:
                turn = turn_at(run, run.apply(problem), batches, live, t, at, known)
                return take_step(program.build(run.numbers), turn, live)

            live = grid.each_run(one, axes)(problem, batches, settings, known, live)
            if batches is None or not program.small_steps or grid.shape[0] > 1:
                return live
            # Reading a table after the step has written it spares XLA a copy.
            leaves = zip(*map(jax.tree.leaves, (live.state, axes.state)), strict=True)
            runs_first = [leaf for leaf, axis in leaves if axis == 0]
            nothing = prefetch(problem, batches.rows, at + 1, runs_first, grid.rank)
            return live._replace(extra_passes=live.extra_passes + nothing)

        stop = jnp.where(running, jnp.minimum(until, clock.total), t)
        steps = partial(kernel_loop, scatters=True) if program.small_steps else lax.fori_loop
        live = grid.runs_from(steps(t, stop, step, grid.runs_to(live, axes)), axes)
        return jnp.where(running, until, clock.stop), slot, live, watch, records

    def blank(one: Array) -> Array:
        shape = (*one.shape[: grid.rank], len(clock.records), *one.shape[grid.rank :])
        return jnp.zeros(shape, one.dtype)

    first = clock.start, jnp.zeros((), int), live, watch, jax.tree.map(blank, watch.last)
    return grid.restore(lax.while_loop(lambda loop: loop[0] < clock.stop, segment, first)[2:])


def take_step(method: Method, turn: Turn, live: Live) -> Live:
    weights, state, extra = method.step(live.state, turn)
    count = live.finite_steps
    if count is not None:
        count += (count == turn.t) & jnp.isfinite(jnp.sum(weights))
    after = Live(weights, state, live.extra_passes + (0 if extra is None else extra), count)
    if jax.tree.structure(after) != jax.tree.structure(live):  # type: ignore[operator]
        raise InputError("a method's step must return a state of the structure that init gave.")
    return jax.tree.map(_as_before, after, live)


def _renewed(
    program: Program, run: Settings, problem: Problem, live: Live, t: Array, clock: Clock
) -> tuple[Live, Array]:
    """The run after its method's `renew`, if that is due, and the next step at which it is."""
    method = program.build(run.numbers)
    period = method.period(problem) if method.period else clock.epoch
    period = jnp.maximum(period, 1).astype(t.dtype)

    def renewed(live: Live) -> Live:
        turn = turn_at(run, problem, None, live, t, t, None)
        assert method.renew is not None
        after = take_step(replace(method, step=method.renew), turn, live)
        return after._replace(finite_steps=live.finite_steps)

    due = (t % period == 0) & (t < clock.total)
    return lax.cond(due, renewed, lambda live: live, live), (t // period + 1) * period


def _as_before(new: Any, old: Array) -> Array:
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise InputError(f"a method's step changed a shape from {old.shape} to {new.shape}.")
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise InputError("a method's step put a float where init gave an integer. Start from 0.0.")
    # A float64 constant in a method must not widen a float32 run.
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def turn_at(
    run: Settings, problem: Problem, batches: Any, live: Live, t: Array, at: Array, known: Any
) -> Turn:
    if batches is None:
        return Turn(live.weights, problem, problem, None, None, t, run.seed, known)
    rows, next_rows = slice_of(batches.rows, at, 2)
    batch = problem.batch(rows, batches.scale)
    return Turn(live.weights, problem, batch, rows, next_rows, t, run.seed)


def _look(
    program: Program,
    run: Settings,
    problem: Problem,
    live: Live,
    watch: Watch,
    t: Array,
    at_record: Array,
    at_epoch: Array,
    full_batch: bool,
) -> tuple[Seen, Watch, Any]:
    """Stops a run that has converged or overflowed. Also returns what the next step can reuse."""
    method = program.build(run.numbers)
    weights = method.output(live.weights, live.state, problem) if method.output else live.weights
    weights = weights if weights is live.weights else weights.astype(live.weights.dtype)
    met = solved = jnp.asarray(method.solved(live.state) if method.solved else False)
    known = None
    if "move" in run.tolerance:
        met |= norm(weights - watch.last.weights) < run.tolerance["move"]
    if run.tolerance.keys() - {"move"}:
        if method.evaluated:
            objective, gradient = method.evaluated(live.state)
        else:
            if full_batch:
                value, gradient = problem.value_and_gradient(weights)
                known = (value, gradient) if weights is live.weights else None
            else:
                value, gradient = lax.cond(
                    at_epoch, problem.value_and_gradient, lambda w: (w.sum(), w), weights
                )
            objective = value + problem.l1_penalty(weights)
        if "objective" in run.tolerance:
            met |= objective < run.tolerance["objective"]
        if "grad_norm" in run.tolerance:
            met |= problem.gradient_norm(weights, gradient) < run.tolerance["grad_norm"]
    # Where one call ends and the next begins depends on the wall clock, so nothing stops there.
    overflowed = (at_record | at_epoch) & ~jnp.isfinite(weights).all()
    running = watch.stopped_at == RUNNING
    stops = running & ((at_epoch & met) | (solved & (t == 0)) | overflowed)
    seen = Seen(weights, live.extra_passes)
    keep = stops | (running & (at_epoch | (t == 0)))
    last = jax.tree.map(lambda new, old: jnp.where(keep, new, old), seen, watch.last)
    return seen, Watch(jnp.where(stops, t, watch.stopped_at), last), known
