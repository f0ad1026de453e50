"""`gdlab.train`: one run, in pure JAX. Read this first, then loop.py and descent.py."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.engine import differentiating, loop
from gdlab.engine.budget import DEFAULT_RECORD
from gdlab.engine.descent import Descent
from gdlab.engine.loop import Clock, LoopState
from gdlab.engine.measures import Measure, measure
from gdlab.engine.plan import Plan, make_plan
from gdlab.engine.progress import RUNNING, Ending, Progress, Snapshot
from gdlab.engine.sampling import Sampling
from gdlab.model.hints import FOR_CPU
from gdlab.model.posed import PosedProblem

# Scoring many recorded weights together makes a matrix product, but holds all their scores.
MOST_MEASURED_AT_ONCE, MOST_SCORES = 64, 1 << 22


class Trained(NamedTuple):
    """The last weights, and each curve's value at each recorded step."""

    weights: Array
    curves: dict[str, Array]


def train(
    problem: PosedProblem,
    method: Any,
    *,
    steps: int | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    seed: int | Array = 0,
    sampling: str | Sampling | Callable[..., Any] = "reshuffle",
    record: int | Sequence[int] = DEFAULT_RECORD,
    measures: Sequence[str | Measure] | Mapping[str, Measure] = (),
    tolerance: float | Mapping[str, Any] | None = None,
) -> Trained:
    """Trains one run, which equals the same run from a config.

    It is pure, so it goes under `jax.jit`, `jax.vmap` and `jax.grad`. The problem, the method's
    numbers, the seed and the tolerance may be traced. The other arguments set shapes.

    Args:
        problem: From `gdlab.make_problem`. The run has its dtype.
        method: A `gdlab.Method`, such as `gdlab.methods.gd(0.5)`, or an optax transformation.
        steps: The budget.
        epochs: The budget in passes over the rows, in place of `steps`. The default is 100.
        batch_size: The rows of a step. The default is all, or 1 for a method such as `sgd`.
        seed: Of the batches, of `turn.key` and of a random start.
        sampling: "reshuffle", "shuffle_once", "replacement", "cyclic" or a `gdlab.Sampling`.
        record: How many evenly spaced steps to record after step 0, or a list of steps.
        measures: More curves: built-in names, and functions `f(weights, problem)` that give an
            array. A dict gives the functions names.
        tolerance: Stops at the end of an epoch once `grad_norm` is below this number. A dict may
            give limits for `grad_norm`, `objective` and `move`.

    Returns:
        `weights` of shape (features,), or (features, classes) under softmax, with any intercept
        first, or flat for a network.
        `curves` has `step`, `passes`, `objective`, `loss`, `grad_norm`, `accuracy`, the
        measures and the method's `info`, each with a first axis of recorded steps. A run that stops
        early repeats its last row.

    >>> problem = gdlab.make_problem([[1.0]], [1], intercept=False)
    >>> result = gdlab.train(problem, gdlab.methods.gd(1.0), steps=1)
    >>> [round(value, 6) for value in result.curves["objective"].tolist()]
    [0.693147, 0.474077]
    >>> def last_weight(rate):
    ...     return gdlab.train(problem, gdlab.methods.gd(rate), steps=1).weights[0]
    >>> float(jax.grad(last_weight)(1.0))
    0.5
    """
    plan = make_plan(
        problem, method, steps, epochs, batch_size, sampling, record, measures, tolerance
    )
    seed = plan.checked_seed(seed)
    on_cpu = _platform(problem) == "cpu"
    # A CPU's products have full precision anyway, and asking for it makes them slower.
    with FOR_CPU(on_cpu), jax.default_matmul_precision(None) if on_cpu else nullcontext():
        return differentiating.with_derivatives_of(
            lambda: _train(plan, problem, seed, _descend),
            lambda: _train(plan, differentiating.plain(problem), seed, differentiating.descend),
        )


def _train(plan: Plan, problem: PosedProblem, seed: Any, descend: Callable[..., Any]) -> Trained:
    problem = plan.set_up(problem)
    descent = Descent(plan.method, problem, jnp.asarray(seed, jnp.uint32), plan.tolerance)
    weights, no_passes = plan.first_weights(problem, seed), jnp.zeros((), float)
    progress = Progress(weights, descent.first_state(weights), no_passes, {})
    told = jax.eval_shape(descent.rehearse, progress, jnp.zeros((), int)).info
    progress = progress._replace(info=plan.blank_info(told))
    ending = Ending(jnp.full((), RUNNING, int), Snapshot(weights, no_passes, progress.info))
    clock = plan.clock()
    state = descend(
        plan, descent, seed, clock, LoopState.at(jnp.zeros((), int), progress, ending, clock)
    )

    step, snapshots = _until_the_stop(clock.records[:-1], state)
    # Reverse mode scores again, where it would otherwise keep every row's score at every record.
    score = jax.checkpoint(lambda weights: measure(plan.measures, weights, problem))
    per_row = problem.network.numbers_per_row if problem.network else weights[0].size
    at_once = min(max(MOST_SCORES // (plan.n * per_row), 1), MOST_MEASURED_AT_ONCE)
    curves = lax.map(score, snapshots.weights, batch_size=at_once)
    passes = plan.passes(step) + snapshots.extra_passes
    curves |= {"step": step, "passes": passes, **snapshots.info}
    return Trained(snapshots.weights[-1], curves)


def _descend(plan: Plan, descent: Descent, seed: Any, clock: Clock, state: LoopState) -> LoopState:
    """Runs the loop, in as many calls as keep the row numbers of one call small."""
    length = plan.steps_per_call
    draw = plan.batches(descent.problem, seed, length)

    def call(_: Array, state: LoopState) -> LoopState:
        stop = state.t + jnp.minimum(length, clock.stop - state.t)
        runs = replace(descent, batches=draw(state.t))
        return loop.to_the_stop(runs, clock._replace(stop=stop), state)

    return lax.fori_loop(0, plan.steps // length + 1, call, state)


def _until_the_stop(records: Array, state: LoopState) -> tuple[Array, Snapshot]:
    """The recorded steps and their snapshots, with those past a run's stop set to its last."""
    stopped_at, last, _ = state.ending
    over = (stopped_at != RUNNING) & (records >= stopped_at)

    def filled(every: Array, one: Array) -> Array:
        return jnp.where(over.reshape(-1, *[1] * one.ndim), one, every[: len(records)])

    return jnp.where(over, stopped_at, records), jax.tree.map(filled, state.snapshots, last)


def _platform(problem: PosedProblem) -> str:
    for leaf in jax.tree.leaves(problem):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            return next(iter(leaf.devices())).platform
    return jax.default_backend()
