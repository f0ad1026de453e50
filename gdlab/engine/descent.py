"""One run: what a method does on a problem at a step, at a renewal, and when it is looked at."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.engine.rewriting import rewritten
from gdlab.errors import InputError
from gdlab.methods.base import Method, Step, Turn
from gdlab.model.hints import slice_of
from gdlab.model.problem import Problem, norm

RUNNING = -1


class Progress(NamedTuple):
    """What a step changes."""

    weights: Any
    state: Any  # the method's
    extra_passes: Any
    finite_steps: Any = None  # the steps before the first NaN or infinity, where they are counted


class Snapshot(NamedTuple):
    """A run as it is reported."""

    weights: Any
    extra_passes: Any


class Ending(NamedTuple):
    """When and where a run stopped. It may go on computing beside others, but that is ignored."""

    stopped_at: Any  # the step, or RUNNING
    last: Snapshot  # at the stop, or until then at the end of the latest epoch


class Batches(NamedTuple):
    """The row numbers for some steps in a row."""

    rows: Any  # (steps + 1, batch size), since a step may also look at the next batch
    scale: Any  # makes a batch's part of the objective an estimate of the whole
    first_step: Any


@dataclass(frozen=True)
class Descent:
    method: Method
    problem: Problem
    seed: Array
    tolerance: dict[str, Any] = field(default_factory=dict)
    batches: Batches | None = None  # None if every step sees all rows

    def first_state(self, weights: Array) -> Any:
        state = self.method.init(weights, self.problem)
        # A weakly typed leaf would make the second call of the loop compile again.
        return jax.tree.map(lambda x: jnp.array(x, jnp.asarray(x).dtype), state)

    def steps(self, progress: Progress, start: Array, stop: Array, known: Any) -> Progress:
        """Takes the steps start <= t < stop."""
        step = rewritten(lambda t, progress: self.step(progress, t, known))
        return lax.fori_loop(start, stop, step, progress)

    def step(self, progress: Progress, t: Array, known: Any = None) -> Progress:
        """`known` is the value and gradient at the weights, if `look` has just computed them."""
        weights, problem = progress.weights, self.problem
        if self.batches is None:
            turn = Turn(weights, problem, problem, None, None, t, self.seed, known)
        else:
            rows, next_rows = slice_of(self.batches.rows, t - self.batches.first_step, 2)
            batch = problem.batch(rows, self.batches.scale)
            turn = Turn(weights, problem, batch, rows, next_rows, t, self.seed)
        return take_step(self.method, turn, progress)

    def period(self, epoch: Any) -> Array:
        """The steps between the method's renewals."""
        period = self.method.period(self.problem) if self.method.period else epoch
        return jnp.maximum(period, 1).astype(int)

    def renew(
        self, progress: Progress, t: Array, total: Array, epoch: Array
    ) -> tuple[Progress, Array]:
        """The run after its method's `renew`, if that is due, and the next step at which it is."""
        assert self.method.renew is not None
        whole = replace(self, method=replace(self.method, step=self.method.renew), batches=None)

        def renewed(progress: Progress) -> Progress:
            return whole.step(progress, t)._replace(finite_steps=progress.finite_steps)

        period = self.period(epoch)
        due = (t % period == 0) & (t < total)
        return lax.cond(due, renewed, lambda same: same, progress), (t // period + 1) * period

    def look(
        self, progress: Progress, ending: Ending, t: Array, at_record: Array, at_epoch: Array
    ) -> tuple[Snapshot, Ending, Any]:
        """Stops a run that has converged or overflowed. Also returns `known` for the next step."""
        method, weights = self.method, progress.weights
        if method.output:
            reported = method.output(weights, progress.state, self.problem)
            weights = weights if reported is weights else reported.astype(weights.dtype)
        solved = jnp.asarray(method.solved(progress.state) if method.solved else False)
        met, known = self._meets_tolerance(progress, weights, ending.last.weights, at_epoch)
        # Where a study's calls end depends on the wall clock, so nothing may stop there.
        overflowed = (at_record | at_epoch) & ~jnp.isfinite(weights).all()
        running = ending.stopped_at == RUNNING
        stops = running & ((at_epoch & (met | solved)) | (solved & (t == 0)) | overflowed)
        snapshot = Snapshot(weights, progress.extra_passes)
        keep = stops | (running & (at_epoch | (t == 0)))
        last = jax.tree.map(lambda new, old: jnp.where(keep, new, old), snapshot, ending.last)
        return snapshot, Ending(jnp.where(stops, t, ending.stopped_at), last), known

    def _meets_tolerance(
        self, progress: Progress, weights: Array, an_epoch_ago: Array, at_epoch: Array
    ) -> tuple[Array, Any]:
        problem, tolerance = self.problem, self.tolerance
        met, known = jnp.asarray(False), None
        if "move" in tolerance:
            met |= norm(weights - an_epoch_ago) < tolerance["move"]
        if not tolerance.keys() - {"move"}:
            return met, known
        if self.method.evaluated:
            objective, gradient = self.method.evaluated(progress.state)
        else:
            if self.batches is None:
                value, gradient = problem.value_and_gradient(weights)
                known = (value, gradient) if weights is progress.weights else None
            else:
                # Within an epoch the answer is not used, so any values of these shapes will do.
                value, gradient = lax.cond(
                    at_epoch, problem.value_and_gradient, lambda w: (w.sum(), w), weights
                )
            objective = value + problem.nonsmooth_value(weights)
        if "objective" in tolerance:
            met |= objective < tolerance["objective"]
        if "grad_norm" in tolerance:
            met |= problem.gradient_norm(weights, gradient) < tolerance["grad_norm"]
        return met, known


def take_step(method: Method, turn: Turn, progress: Progress) -> Progress:
    """Calls the method's step, and holds it to the shapes and dtypes that it started with."""
    weights, state, extra, _ = Step(*method.step(progress.state, turn))
    count = progress.finite_steps
    if count is not None:
        count += (count == turn.t) & jnp.isfinite(jnp.sum(weights))
    after = Progress(weights, state, progress.extra_passes + (0 if extra is None else extra), count)
    if jax.tree.structure(after) != jax.tree.structure(progress):  # type: ignore[operator]
        raise InputError("a method's step must return a state of the structure that init gave.")
    return jax.tree.map(_as_before, after, progress)


def _as_before(new: Any, old: Array) -> Array:
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise InputError(f"a method's step changed a shape from {old.shape} to {new.shape}.")
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise InputError("a method's step put a float where init gave an integer. Start from 0.0.")
    # A float64 constant in a method must not widen a float32 run.
    return new if new.dtype == old.dtype else new.astype(old.dtype)
