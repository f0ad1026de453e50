"""One run: what a method does on a problem at a step, at a renewal, and when it is judged."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.engine.progress import RUNNING, Batches, Ending, Progress, Snapshot
from gdlab.engine.rewriting import rewritten
from gdlab.errors import InputError
from gdlab.methods.base import Method, Step, Turn
from gdlab.model.hints import slice_of
from gdlab.model.problem import Problem, norm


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
        return step_loop(start, stop, step, progress)

    def step(self, progress: Progress, t: Array, known: Any = None) -> Progress:
        """`known` is the value and gradient at the weights, if `judge` has just computed them."""
        turn = self._turn(progress.weights, t, known)
        return take_step(self.method, turn, progress).after_counting(turn)

    def _turn(self, weights: Array, t: Array, known: Any) -> Turn:
        """What the method may look at, with this step's rows as `batch`."""
        problem, batches = self.problem, self.batches
        if batches is None:
            return Turn(weights, problem, problem, None, None, t, self.seed, known)
        rows, next_rows = slice_of(batches.rows, t - batches.first_step, 2)
        scale, corrections = batches.scale, None
        if batches.corrections is not None:
            (corrections,) = slice_of(batches.corrections, t - batches.first_step, 1)
            scale = scale * corrections
        batch = problem.batch(rows, scale)
        return Turn(weights, problem, batch, rows, next_rows, t, self.seed, None, corrections)

    def period(self, epoch: Any) -> Array:
        """The steps between the method's renewals."""
        period = self.method.period(self.problem) if self.method.period else epoch
        return jnp.maximum(period, 1).astype(int)

    def renew(
        self, progress: Progress, t: Array, total: Array, epoch: Array
    ) -> tuple[Progress, Array]:
        """The run after its method's `renew`, if that is due, and the next step at which it is."""
        period = self.period(epoch)
        due = (t % period == 0) & (t < total)
        after = lax.cond(due, self._renewed, lambda same, _: same, progress, t)
        return after, (t // period + 1) * period

    def _renewed(self, progress: Progress, t: Array) -> Progress:
        assert self.method.renew is not None
        turn = replace(self, batches=None)._turn(progress.weights, t, None)
        return take_step(replace(self.method, step=self.method.renew), turn, progress)

    def rehearse(self, progress: Progress, t: Array) -> Progress:
        """All that the loop asks of the method, on any rows. It is for tracing, not for running."""
        descent, size = self, self.problem.batch_size
        if size is not None:
            descent = replace(self, batches=Batches(jnp.zeros((2, size), jnp.int32), 1.0, t))
        if self.method.output:
            self.method.output(progress.weights, progress.state, self.problem)
        if self.method.renew:
            self.period(t)
            progress = self._renewed(progress, t)
        return descent.step(progress, t)

    def judge(
        self, progress: Progress, ending: Ending, t: Array, at_record: Array, at_epoch: Array
    ) -> tuple[Snapshot, Ending, Any]:
        """Stops a run that has converged, overflowed or spent its passes. Also returns `known`."""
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
        out_of_passes = ending.out_of_passes
        if out_of_passes is not None:
            out_of_passes |= running & progress.spent & ~stops
            stops |= running & progress.spent
        snapshot = Snapshot(weights, progress.extra_passes, progress.info)
        keep = stops | (running & (at_epoch | (t == 0)))
        last = jax.tree.map(lambda new, old: jnp.where(keep, new, old), snapshot, ending.last)
        return snapshot, Ending(jnp.where(stops, t, ending.stopped_at), last, out_of_passes), known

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
        if "gap" in tolerance:
            assert problem.optimum is not None
            met |= objective - problem.optimum < tolerance["gap"]
        if "grad_norm" in tolerance:
            met |= problem.gradient_norm(weights, gradient) < tolerance["grad_norm"]
        return met, known


def step_loop(
    start: Array, stop: Array, step: Callable[[Array, Progress], Progress], progress: Progress
) -> Progress:
    """`lax.fori_loop`, which ends early after a step that spends a run's allowance."""
    if progress.allowance is None:
        return lax.fori_loop(start, stop, step, progress)

    def goes_on(state: tuple[Array, Progress]) -> Array:
        t, progress = state
        return (t < stop) & ((t == start) | ~progress.spent.any())

    return lax.while_loop(goes_on, lambda state: (state[0] + 1, step(*state)), (start, progress))[1]


def take_step(method: Method, turn: Turn, progress: Progress) -> Progress:
    """The one place where a method's step is called."""
    step = Step(*method.step(progress.state, turn))
    return _carried(step, progress)


def _carried(step: Step, before: Progress) -> Progress:
    """Holds what a step returns to the shapes and dtypes that the run started with."""
    if jax.tree.structure(step[:2]) != jax.tree.structure(before[:2]):  # type: ignore[operator]
        raise InputError("a method's step must return a state of the structure that init gave.")
    weights, state = jax.tree.map(_as_before, step[:2], before[:2])
    spent, info = before.extra_passes, before.info
    if step.extra_passes is not None:
        spent = _as_before(spent + step.extra_passes, spent)
    if step.info is not None:
        info = info | _as_numbers(step.info)
    return before._replace(weights=weights, state=state, extra_passes=spent, info=info)


def _as_numbers(info: Any) -> dict[str, Array]:
    if not (isinstance(info, dict) and all(isinstance(name, str) for name in info)):
        raise InputError('a step\'s info is a dict of numbers, as in info={"step_size": rate}.')
    for name, value in info.items():
        if (
            not isinstance(value, Array | Real | np.ndarray | np.bool_)
            or getattr(value, "shape", ()) != ()
        ):
            raise InputError(f"a step's info has one number for each name, and {name!r} has not.")
    return {name: jnp.asarray(value, float) for name, value in info.items()}


def _as_before(new: Any, old: Array) -> Array:
    new = jnp.asarray(new)
    if new.shape != old.shape:
        raise InputError(f"a method's step changed a shape from {old.shape} to {new.shape}.")
    if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
        raise InputError("a method's step put a float where init gave an integer. Start from 0.0.")
    # A float64 constant in a method must not widen a float32 run.
    return new if new.dtype == old.dtype else new.astype(old.dtype)
