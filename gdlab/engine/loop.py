"""The one training loop, for one device's share of a tile.

A tile is a grid of runs. The runs of one stream, a line of that grid, see the same data and the
same batches, which makes their step a matrix product. The step counter is shared by all runs, so
the loops here are real loops, and only the work inside them is vmapped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.errors import InputError
from gdlab.methods.base import Method, Turn
from gdlab.model.kernels import kernel_loop
from gdlab.model.problem import Problem, norm
from gdlab.model.sparse import Sparse

RUNNING = -1


@dataclass(frozen=True)
class Program:
    """All that sets the compiled code of a group, besides shapes."""

    build: Callable[[Array], Method]  # from a run's numbers; equal builders share compiled code
    stacked: bool  # whether each stream has data of its own
    small_steps: bool  # whether dispatching their operations would cost more than doing them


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

    return _each_run(init, program, weights.shape[:2])(problem, None, settings, weights)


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
    grid = live.weights.shape[:2]
    solves = program.build(settings.numbers[0, 0]).solved is not None
    checks_epochs = solves or bool(settings.tolerance)
    # Reading a sparse row's weights for all runs at once wants those weights side by side.
    last = problem.rows is not None and isinstance(problem.rows.features, Sparse)

    def segment(loop: tuple[Array, Array, Live, Watch, Seen]) -> tuple[Any, ...]:
        t, slot, live, watch, records = loop
        at_record = clock.records[slot] == t
        at_epoch = checks_epochs & (t > 0) & (t % clock.epoch == 0)

        def look(problem: Problem, _: None, run: Settings, live: Live, watch: Watch) -> Any:
            full = batches is None
            return _look(
                program, run, run.apply(problem), live, watch, t, at_record, at_epoch, full
            )

        seen, watch, known = _each_run(look, program, grid)(problem, None, settings, live, watch)
        records = jax.tree.map(
            lambda all_, one: lax.dynamic_update_index_in_dim(all_, one, slot, 2), records, seen
        )
        slot += at_record
        until = jnp.minimum(clock.records[slot], clock.stop)
        if checks_epochs:
            until = jnp.minimum(until, (t // clock.epoch + 1) * clock.epoch)
        running = jnp.any(watch.stopped_at == RUNNING)

        def step(t: Array, live: Live) -> Live:
            def one(problem: Problem, batches: Any, run: Settings, known: Any, live: Live) -> Live:
                turn = _turn(run, run.apply(problem), batches, live, t, t - clock.start, known)
                return take_step(program.build(run.numbers), turn, live)

            return _each_run(one, program, grid, last)(problem, batches, settings, known, live)

        stop = jnp.where(running, jnp.minimum(until, clock.total), t)
        live = _move_runs(live, 1, -1) if last else live
        live = (kernel_loop if program.small_steps else lax.fori_loop)(t, stop, step, live)
        live = _move_runs(live, -1, 1) if last else live
        return jnp.where(running, until, clock.stop), slot, live, watch, records

    slots = len(clock.records)
    blank = jax.tree.map(lambda x: jnp.zeros((*grid, slots, *x.shape[2:]), x.dtype), watch.last)
    first = clock.start, jnp.zeros((), int), live, watch, blank
    return lax.while_loop(lambda loop: loop[0] < clock.stop, segment, first)[2:]


def take_step(method: Method, turn: Turn, live: Live) -> Live:
    weights, state, extra = method.step(live.state, turn)
    after = Live(weights, state, live.extra_passes + (0 if extra is None else extra))
    if jax.tree.structure(after) != jax.tree.structure(live):  # type: ignore[operator]
        raise InputError("a method's step must return a state of the structure that init gave.")
    return jax.tree.map(_as_before, after, live)


def _as_before(new: Any, old: Array) -> Array:
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise InputError(f"a method's step changed a shape from {old.shape} to {new.shape}.")
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise InputError("a method's step put a float where init gave an integer. Start from 0.0.")
    # A float64 constant in a method must not widen a float32 run.
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def _turn(
    run: Settings, problem: Problem, batches: Any, live: Live, t: Array, at: Array, known: Any
) -> Turn:
    if batches is None:
        return Turn(live.weights, problem, problem, None, None, t, run.seed, known)
    rows, next_rows = lax.dynamic_slice_in_dim(batches.rows, at.astype(jnp.uint32), 2)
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
    met, known = jnp.asarray(method.solved(live.state) if method.solved else False), None
    if "move" in run.tolerance:
        met |= norm(weights - watch.last.weights) < run.tolerance["move"]
    if run.tolerance.keys() - {"move"}:
        if full_batch:
            value, gradient = problem.value_and_gradient(weights)
            known = (value, gradient) if weights is live.weights else None
        else:
            value, gradient = lax.cond(
                at_epoch, problem.value_and_gradient, lambda w: (w.sum(), w), weights
            )
        if "objective" in run.tolerance:
            met |= value + problem.l1_penalty(weights) < run.tolerance["objective"]
        if "grad_norm" in run.tolerance:
            met |= problem.gradient_norm(weights, gradient) < run.tolerance["grad_norm"]
    # Where one call ends and the next begins depends on the wall clock, so nothing stops there.
    overflowed = (at_record | at_epoch) & ~jnp.isfinite(weights).all()
    running = watch.stopped_at == RUNNING
    stops = running & ((at_epoch & met) | overflowed)
    seen = Seen(weights, live.extra_passes)
    keep = stops | (running & (at_epoch | (t == 0)))
    last = jax.tree.map(lambda new, old: jnp.where(keep, new, old), seen, watch.last)
    return seen, Watch(jnp.where(stops, t, watch.stopped_at), last), known


def _move_runs(tree: Any, source: int, destination: int) -> Any:
    return jax.tree.map(lambda x: jnp.moveaxis(x, source, destination), tree)


def _each_run(
    function: Callable[..., Any], program: Program, grid: tuple[int, ...], last: bool = False
) -> Callable[..., Any]:
    """Maps function(problem, what a stream shares, *what a run has) over the grid.

    With `last`, the final argument and the result have their runs on the last axis.
    """

    def mapped(problem: Problem, shared: Any, *own: Any) -> Any:
        axis = -1 if last else 0
        over_runs = vmap(function, grid[1], (None, None, *[0] * (len(own) - 1), axis), axis)
        data = 0 if program.stacked else None
        return vmap(over_runs, grid[0], (data, 0, *[0] * len(own)), 0)(problem, shared, *own)

    return mapped


def vmap(function: Callable[..., Any], size: int, axes: tuple, out_axis: int) -> Callable[..., Any]:
    """`jax.vmap`, except that an axis of one is dropped, which keeps branches real branches."""
    if size > 1:
        return jax.vmap(function, axes, out_axis)

    def single(*arguments: Any) -> Any:
        squeezed = (
            x if axis is None else jax.tree.map(lambda leaf, a=axis: leaf.squeeze(a), x)
            for x, axis in zip(arguments, axes, strict=True)
        )
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, out_axis), function(*squeezed))

    return single
