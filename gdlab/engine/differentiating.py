"""Derivatives of `train`.

The fast loop has bounds that are data, and hints for XLA, and JAX can differentiate neither. So the
run is traced a second time, with the same events and steps in loops of fixed length, and
derivatives come from that trace. Reverse mode keeps a step's weights and state, and computes all
that has the size of the data again.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from gdlab.engine import loop
from gdlab.engine.descent import Descent
from gdlab.engine.loop import Clock, LoopState
from gdlab.engine.plan import Plan
from gdlab.engine.progress import Progress
from gdlab.errors import InputError
from gdlab.model.derivatives import sparing_jvp
from gdlab.model.features.dense import Dense
from gdlab.model.features.plain_sparse import PlainSparse
from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import HINTED, equations
from gdlab.model.posed import PosedProblem
from gdlab.model.rows import Rows

# Past this much for all steps, only some steps' states are kept, and the others are found again.
MOST_KEPT_BYTES = 64 << 20
NOT_DIFFERENTIABLE = (
    "this method cannot be differentiated, since its step has a loop that runs until a test is "
    "met, as in newton, lbfgs and line searches. Differentiate through gd, sgd, svrg, saga or an "
    "optax optimiser, or put its inputs under jax.lax.stop_gradient."
)


def with_derivatives_of(fast: Callable[[], Any], plain: Callable[[], Any]) -> Any:
    """The result of `fast()`, with the derivatives of `plain()` in all that it closes over."""
    fast_trace, shapes = jax.make_jaxpr(fast, return_shape=True)()
    plain_trace = None
    if any(isinstance(each, jax.core.Tracer) for each in fast_trace.consts):
        with suppress(_Undifferentiable), HINTED(False):
            plain_trace = jax.make_jaxpr(plain)()

    @jax.custom_jvp
    def run(fast_values: list[Any], plain_values: list[Any]) -> list[Array]:
        return _evaluate(fast_trace, fast_values)

    @partial(run.defjvp, symbolic_zeros=True)
    def run_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        if plain_trace is None:
            raise InputError(NOT_DIFFERENTIABLE)
        return sparing_jvp(partial(_evaluate, plain_trace), primals[1:], tangents[1:])

    plain_values = list(plain_trace.consts) if plain_trace else []
    results = jax.jit(run)(list(fast_trace.consts), plain_values)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


class _Undifferentiable(Exception):
    pass


def _evaluate(trace: core.ClosedJaxpr, closed_over: list[Any]) -> list[Array]:
    return jax.core.eval_jaxpr(trace.jaxpr, closed_over)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _RecomputedRows(Rows):
    """Reverse mode keeps a sum over these rows, and nothing of each row."""

    def total(self, term: Callable[[Rows], Any]) -> Any:
        return jax.tree.map(partial(checkpoint_name, name="total"), super().total(term))


def plain(problem: PosedProblem) -> PosedProblem:
    """The same problem, stored in a way that suits derivatives."""
    if (rows := problem.rows) is None:
        return problem
    features: Any = (
        PlainSparse.of(rows.features) if isinstance(rows.features, Sparse) else rows.features
    )
    if isinstance(features, Dense):
        features = Dense(features.matrix)  # a loop over blocks would keep a copy of each
    return replace(problem, rows=_RecomputedRows(features, rows.labels, rows.shares))


@dataclass(frozen=True)
class _ScannedDescent(Descent):
    """Takes `length` steps between any two events, and discards those that are not due."""

    length: int = 0
    uneven: bool = True  # whether fewer than `length` steps may be due

    def steps(self, progress: Progress, start: Array, stop: Array, known: Any) -> Progress:
        @partial(_recomputed, progress)
        def step(before: Progress, t: Array) -> tuple[Progress, None]:
            if not self.uneven:
                return self.step(before, t, known), None
            # A step that is discarded repeats the last t, since a schedule may end there.
            after = self.step(before, jnp.minimum(t, jnp.maximum(stop - 1, start)), known)
            return jax.tree.map(partial(jnp.where, t < stop), after, before), None

        if not self.length:
            return progress
        return lax.scan(step, progress, start + jnp.arange(self.length))[0]

    def judge(self, progress: Progress, *others: Any) -> Any:  # type: ignore[override]
        return _recomputed(progress, super().judge)(progress, *others)

    def renew(self, progress: Progress, *others: Any) -> Any:  # type: ignore[override]
        return _recomputed(progress, super().renew)(progress, *others)


def _recomputed(progress: Progress, function: Callable[..., Any]) -> Callable[..., Any]:
    """Reverse mode keeps only the function's arguments, and its sums over all rows.

    Of a table with an entry for each row, it keeps the entries that are read and not the table.
    """
    tables = _tables(progress)

    def keeps(primitive: Any, *operands: Any, **parameters: Any) -> bool:
        if primitive.name in ("gather", "dynamic_slice"):
            return operands[0].shape in tables
        return primitive.name == "name"

    return jax.checkpoint(function, prevent_cse=False, policy=keeps)


def descend(plan: Plan, descent: Descent, seed: Any, clock: Clock, state: LoopState) -> LoopState:
    """Runs the loop as a scan over its events."""
    if _step_has_open_loop(descent, state):
        raise _Undifferentiable
    keeps_all = plan.steps * _kept_bytes(state.progress, plan.batch_size or 0) <= MOST_KEPT_BYTES
    events = _events(plan, descent, plan.steps if keeps_all else math.isqrt(plan.steps))
    lengths = np.diff(events)
    length = int(lengths.max(initial=0))
    draw = plan.batches(descent.problem, seed, length)
    uneven = loop.may_stop(descent) or bool((lengths < length).any())
    runs = _ScannedDescent(**vars(descent), length=length, uneven=uneven)

    def to_next_event(state: LoopState, span: tuple[Array, Array]) -> tuple[LoopState, None]:
        start, stop = span
        own = replace(runs, batches=draw(start))
        return loop.to_next_event(own, clock._replace(stop=stop), state._replace(t=start)), None

    if length:
        body = to_next_event if keeps_all else jax.checkpoint(to_next_event, prevent_cse=False)
        state, _ = lax.scan(body, state, (jnp.asarray(events[:-1]), jnp.asarray(events[1:])))
    last = replace(runs, length=0, batches=draw(clock.total))
    return loop.to_next_event(last, clock, state._replace(t=clock.total))


def _kept_bytes(progress: Progress, batch_size: int) -> int:
    """About what reverse mode keeps of a step: its row numbers, and the state or what it reads."""
    total, tables = 8.0 * batch_size, _tables(progress)
    for leaf in jax.tree.leaves(progress):
        read = batch_size / max(len(leaf), 1) if batch_size and leaf.shape in tables else 1
        total += read * leaf.size * leaf.dtype.itemsize
    return int(total)


def _tables(progress: Progress) -> set[tuple[int, ...]]:
    """The shapes of the state's arrays that are unlike the weights, as one for each row is."""
    return {leaf.shape for leaf in jax.tree.leaves(progress.state)} - {progress.weights.shape, ()}


def _step_has_open_loop(descent: Descent, state: LoopState) -> bool:
    traced = jax.make_jaxpr(descent.rehearse)(state.progress, state.t)
    return any(each.primitive.name == "while" for each in equations(traced.jaxpr))


def _events(plan: Plan, descent: Descent, longest: int) -> np.ndarray:
    """The loop's events, and enough other steps that no two are far apart."""
    periods = [plan.epoch] * loop.may_stop(descent)
    if descent.method.renew:
        periods.append(plan.period(descent))
    events = np.unique(np.r_[plan.records, *(np.arange(0, plan.steps, each) for each in periods)])
    # Every gap costs as much as the longest. At the mean gap, at most half of the work is wasted.
    gap = max(min(-(-plan.steps // max(len(events) - 1, 1)), longest, plan.steps_per_call), 1)
    between = (np.arange(start, stop, gap) for start, stop in zip(events, events[1:], strict=False))
    return np.unique(np.r_[events, *between])
