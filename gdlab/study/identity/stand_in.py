"""One step of a method on a stand-in problem, to be traced and never run.

The stand-in's formulas mean nothing. They only mark what the method asked of it, so that the trace
depends neither on how gdlab computes a gradient, nor on how the rows are stored. Changing one
renames every run of a user's method.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.engine.groups import Form
from gdlab.methods.base import Method, Turn
from gdlab.model.features.dense import Dense
from gdlab.model.penalties import penalties_of
from gdlab.model.problem import Problem
from gdlab.model.rows import Rows
from gdlab.study.identity.tracing import Trace

# A power of two could be mistaken for a size that the user wrote.
SPARE_ROWS = 8
_PROMISES = ("takes_l1", "needs_optimum", "random", "splits_rows")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _StandIn(Problem):
    mark: Any = None  # stands for the rows
    marked: Rows | None = None  # those rows, which a method may replace with its own
    # What stands for a penalty that is None, so that a run without it traces as its sweep does.
    no_l2: Any = None
    no_l1: Any = None

    def value(self, weights: Array) -> Array:
        return lax.sin(self._mixed(weights, self.l2, self.no_l2)).sum()

    def value_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        return self.value(weights), lax.cos(self._mixed(weights, self.l2, self.no_l2))

    def hessian(self, weights: Array) -> Array:
        mixed = self._mixed(weights, self.l2, self.no_l2).ravel()
        return jnp.outer(lax.sinh(mixed), mixed)

    def row_gradients(self, weights: Array) -> Array:
        assert self.rows is not None
        return jnp.tensordot(self.rows.labels, self.gradient(weights), 0)

    def nonsmooth_value(self, weights: Array) -> Array:
        return lax.exp(self._mixed(weights, self.l1, self.no_l1)).sum()

    def prox(self, weights: Array, rate: Array | float) -> Array:
        return lax.tanh(self._mixed(weights, self.l1, self.no_l1)) * rate

    def batch(self, rows: Array, scale: Array | float) -> Problem:
        assert self.rows is not None and isinstance(self.rows.features, Dense)
        mark = self._of_rows() * (rows.sum() * scale).astype(self.mark.dtype)
        width = self.rows.features.matrix.shape[1]
        return self.on(mark, len(rows), width)

    def on(self, mark: Array, count: int, width: int) -> "_StandIn":
        matrix = jnp.full((count, width), mark, mark.dtype)
        labels, shares = (jnp.full(count, mark + k, mark.dtype) for k in (1, 2))
        rows = Rows(Dense(matrix), labels, shares) if self.loss else None
        return replace(self, rows=rows, mark=mark, marked=rows)

    def _of_rows(self) -> Array:
        pairs = zip(jax.tree.leaves(self.rows), jax.tree.leaves(self.marked), strict=True)
        changed = (i * now.sum() for i, (now, was) in enumerate(pairs, 1) if now is not was)
        return sum(changed, self.mark).astype(self.mark.dtype)

    def _mixed(self, weights: Array, penalty: Array | None, absent: Array) -> Array:
        return weights * self._of_rows() + (absent if penalty is None else penalty)


@dataclass(frozen=True)
class StandInRun:
    """What a method can tell of a run without looking at a number."""

    form: Form  # without layouts
    batch_size: int | None
    has_l2: bool
    has_l1: bool
    n: int
    penalty: Any = jax.tree.structure({})  # the pytree structure of any other penalties

    def with_more_penalties(self) -> list["StandInRun"]:
        """Itself first. In a sweep that has a penalty, code may read it even where it is 0."""
        more = replace(self, has_l2=True), replace(self, has_l2=True, has_l1=True)
        return list(dict.fromkeys([self, *more]))

    @property
    def rows(self) -> int:
        """All rows and some padding: near the real count, but the same for any storage."""
        return (1 << self.n.bit_length()) + SPARE_ROWS

    def trace_schedules(self, build: Callable[[Array], dict[str, Any]], numbers: int) -> Trace:
        def at(numbers: Array, t: Array) -> list[Any]:
            return [each(t) if callable(each) else each for each in build(numbers).values()]

        return Trace(at, self._real(numbers), _shaped("int64"))

    def trace_method(self, build: Callable[[Array], Method], numbers: int) -> Trace:
        rows = _shaped("int32", self.batch_size or 1)
        reals = self._real(numbers), self._real(*self.form.weights_shape), [self._real()] * 5
        counts = _shaped("int32"), _shaped("int64"), _shaped("uint32"), rows, rows
        width = self.form.width
        sizes = {self.rows: "rows", self.batch_size or 1: "batch", width: "width", 1: "1"}

        def step(numbers: Array, *others: Any) -> Any:
            return self._step(build(numbers), *others)

        return Trace(step, *reals, *counts, sizes=sizes)

    def trace_measure(self, measure: Callable[[Array, Problem], Any]) -> Trace:
        def measured(weights: Array, reals: list[Array], n: Array) -> Any:
            return measure(weights, replace(self._problem(reals, n), optimum=None))

        weights = self._real(*self.form.weights_shape)
        sizes = {self.rows: "rows", self.form.width: "width", 1: "1"}
        return Trace(measured, weights, [self._real()] * 5, _shaped("int32"), sizes=sizes)

    def _problem(self, reals: list[Array], n: Array) -> _StandIn:
        (mark, _, l2, l1, optimum), form = reals, self.form
        others = self.penalty.unflatten(mark + i for i in range(self.penalty.num_leaves))
        return _StandIn(
            n=n if form.loss else None,
            penalties=penalties_of(l2 if self.has_l2 else 0, l1 if self.has_l1 else 0) | others,
            optimum=optimum,
            loss=form.loss,
            function=form.function,
            network=form.network,
            intercept=form.intercept,
            batch_size=self.batch_size,
            no_l2=0.0 if self.has_l2 else l2,
            no_l1=0.0 if self.has_l1 else l1,
        ).on(mark, self.rows, form.width)

    def _real(self, *shape: int) -> Any:
        return _shaped(self.form.dtype, *shape)

    def _step(
        self,
        method: Method,
        weights: Array,
        reals: list[Array],
        n: Array,
        t: Array,
        seed: Array,
        rows: Array,
        next_rows: Array,
    ) -> Any:
        problem, batch_mark = self._problem(reals, n), reals[1]
        first = jax.tree.map(jnp.asarray, (weights, method.init(weights, problem)))
        # The barrier gives each leaf a name of its own, though several may start equal.
        weights, state = lax.optimization_barrier(first)
        batch = problem.on(batch_mark, self.batch_size or self.rows, self.form.width)
        turn = Turn(weights, problem, batch, rows, next_rows, t, seed)
        turn = turn if self.batch_size else replace(turn, rows=None, next_rows=None)
        whole = replace(turn, batch=problem, rows=None, next_rows=None)
        return [
            first,
            tuple(method.step(state, turn)),
            method.output(weights, state, problem) if method.output else weights,
            method.solved(state) if method.solved else -1,
            method.evaluated(state) if method.evaluated else -1,
            tuple(method.renew(state, whole)) if method.renew else -1,
            method.period(problem) if method.period else -1,
            method.scratch(weights.size) if method.scratch else 0,
            [bool(getattr(method, promise)) for promise in _PROMISES],
        ]


def _shaped(dtype: str, *shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)
