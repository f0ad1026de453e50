"""The arguments of `train`, checked and turned into what its loop needs."""

import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.engine import budget, drawing
from gdlab.engine.descent import Descent
from gdlab.engine.loop import Clock
from gdlab.engine.measures import ALWAYS, Measure, builtin_measure
from gdlab.engine.progress import Batches
from gdlab.engine.sampling import (
    Sampler,
    Sampling,
    as_sampling,
    check_suits_a_network,
    normal_start,
    steps_per_epoch,
)
from gdlab.errors import InputError, unknown_name
from gdlab.methods.adapting import as_method, check_fits
from gdlab.methods.base import Method
from gdlab.methods.classical import least_squares_fit
from gdlab.model.features.dense import Dense
from gdlab.model.features.tall import TallDense
from gdlab.model.hints import FOR_CPU
from gdlab.model.posed import PosedProblem
from gdlab.model.problem import Problem

# A program holds up to this many row numbers. A longer run asks the host for them as it goes.
MOST_ROW_NUMBERS = 1 << 22
# Storing the rows a second time, by columns, costs about as much as this many passes save.
FEWEST_PASSES = 32
MAX_SEED = 2**32 - 1
NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Plan:
    method: Method
    n: int
    batch_size: int | None
    sampling: Sampling
    steps: int
    records: np.ndarray
    measures: tuple[tuple[str, Measure], ...]
    tolerance: dict[str, Any]

    @property
    def epoch(self) -> int:
        return steps_per_epoch(self.n, self.batch_size)

    @property
    def steps_per_call(self) -> int:
        most = MOST_ROW_NUMBERS // self.batch_size if self.batch_size else self.steps + 1
        return min(max(most, 1), self.steps + 1)

    def clock(self) -> Clock:
        times = self.steps + 1, self.steps, self.epoch, np.r_[self.records, NEVER]
        return Clock(*(jnp.asarray(each, int) for each in times))

    def set_up(self, problem: PosedProblem) -> PosedProblem:
        """The problem as the method sees it. A known `n` keeps a period that uses it known."""
        n: Any = None if problem.rows is None else np.int32(self.n)
        rows, many_passes = problem.rows, self.batch_size is None and self.steps >= FEWEST_PASSES
        tall = problem.start is not None and self.n > len(problem.start) and not problem.network
        if rows and isinstance(rows.features, Dense) and many_passes and tall and FOR_CPU.value:
            rows = replace(rows, features=TallDense.of(rows.features))
        return replace(problem, rows=rows, n=n, batch_size=self.batch_size)

    def checked_seed(self, seed: Any) -> Any:
        """A traced seed as it is, and any other as an int."""
        if jnp.shape(seed) != () or not jnp.issubdtype(jnp.result_type(seed), jnp.integer):
            raise InputError("the seed is one whole number, not a key. For several, use jax.vmap.")
        return seed if isinstance(seed, jax.core.Tracer) else _whole(int(seed), "seed", 0, MAX_SEED)

    def first_weights(self, problem: PosedProblem, seed: Any) -> Array:
        init, start = self.method.start or problem.init, problem.start
        assert start is not None
        if init == "least_squares":
            start = least_squares_fit(problem, start.shape)
        elif init == "network" and problem.network:
            start = problem.network.start(seed).astype(start.dtype)
        elif init == "normal":
            start = drawing.on_host(
                partial(normal_start, shape=start.shape), start.shape, start.dtype, seed
            )
        return problem.project(start)

    def batches(
        self, problem: Problem, seed: Any, length: int
    ) -> Callable[[Array], Batches | None]:
        """A function from a step to the batches of the `length` steps that start there."""
        if self.batch_size is None:
            return lambda start: None
        sampler = Sampler(self.n, self.batch_size, self.sampling, 0)
        if self.sampling.chances:
            return drawing.by_chance(sampler, problem, seed, length)
        if isinstance(seed, int) and self.steps_per_call > self.steps:
            return drawing.at_once(sampler, seed, self.steps)
        return drawing.as_it_goes(sampler, seed, length)

    def blank_info(self, names: Collection[str]) -> dict[str, Array]:
        """What the method has told before its first step."""
        for name in {"step", "passes", *dict(self.measures)}.intersection(names):
            raise InputError(
                f"there is a curve named {name!r} already. Give the info another name."
            )
        return dict.fromkeys(names, jnp.full((), jnp.nan, float))

    def period(self, descent: Descent) -> int:
        """The steps between the method's renewals, which set the length of a loop."""
        with jax.ensure_compile_time_eval():
            period = descent.period(self.epoch)
        if isinstance(period, jax.core.Tracer):
            raise InputError("a method's period, such as inner_steps, cannot be traced.")
        return int(period)

    def passes(self, steps: Array) -> Array:
        if self.batch_size is None:
            return steps
        return Sampler(self.n, self.batch_size, self.sampling, 0).passes(steps)


def make_plan(
    problem: Any,
    method: Any,
    steps: Any,
    epochs: Any,
    batch_size: Any,
    sampling: Any,
    record: Any,
    measures: Any,
    tolerance: Any,
) -> Plan:
    if not isinstance(problem, PosedProblem) or problem.start is None:
        raise InputError("the first argument is a problem, from gdlab.make_problem(X, y).")
    if problem.n is not None and jnp.ndim(problem.n):
        raise InputError("this is a stack of problems. Train on them with jax.vmap.")
    if not (isinstance(method, Method) or hasattr(method, "update")):
        raise InputError("a method is built first, as in gdlab.methods.gd(0.1) or optax.adam(0.1).")
    n, sampling = max(problem.row_count, 1), as_sampling(sampling)
    if batch_size is None and isinstance(method, Method):
        batch_size = method.batch_size
    if batch_size is not None:
        if problem.rows is None:
            raise InputError("an objective has no rows to draw batches from.")
        if problem.network is not None:
            check_suits_a_network(sampling)
        size = _whole(batch_size, "batch_size", 1)
        batch_size = budget.usable_batch_size(size, n, sampling.full_batches, "batch_size")
    method = as_method(method, problem.start.shape, problem.start.dtype, batch_size or n)
    check_fits(method, "this method", replace(problem, batch_size=batch_size))
    if method.needs_optimum and problem.optimum is None:
        raise InputError("this method needs the least objective. Give it, as in polyak(minimum=0).")
    total = _total_steps(steps, epochs, steps_per_epoch(n, batch_size))
    records = _recorded_steps(record, total)
    return Plan(
        method, n, batch_size, sampling, total, records, _named(measures), _limits(tolerance)
    )


def _whole(value: Any, name: str, least: int, most: float = np.inf) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets a shape, so it cannot be traced. Make it a static argument.")
    if not isinstance(value, numbers.Real) or value % 1 or not least <= float(value) <= most:
        span = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} is a whole number {span}, not {value!r}.")
    return int(float(value))


def _total_steps(steps: Any, epochs: Any, epoch: int) -> int:
    if steps is not None and epochs is not None:
        raise InputError("give steps or epochs, not both.")
    if steps is not None:
        return budget.whole_steps(_whole(steps, "steps", 0), "steps")
    epochs = budget.DEFAULT_EPOCHS if epochs is None else epochs
    if not isinstance(epochs, numbers.Real) or not float(epochs) >= 0:
        raise InputError(f"epochs is a plain number of at least 0, not {epochs!r}.")
    return budget.whole_steps(float(epochs) * epoch, "epochs")


def _recorded_steps(record: Any, total: int) -> np.ndarray:
    if isinstance(record, Mapping | str):
        raise InputError("record is a count, or a list of steps.")
    if not isinstance(record, range | list | tuple) and not jnp.ndim(record):
        return budget.Recording("even", _whole(record, "record", 1)).steps(total, 1)
    steps = [_whole(each, "a recorded step", 0, total) for each in np.asarray(record).tolist()]
    return np.unique([0, *steps, total])


def _named(measures: Any) -> tuple[tuple[str, Measure], ...]:
    if isinstance(measures, Mapping):
        pairs = list(measures.items())
    else:
        listed = [measures] if isinstance(measures, str) or callable(measures) else measures
        pairs = [(getattr(each, "__name__", each), each) for each in listed]
    named = {name: builtin_measure(name) for name in ALWAYS}
    for name, each in pairs:
        function = each if callable(each) else builtin_measure(each)
        if not isinstance(name, str) or name == "<lambda>":
            raise InputError("a measure needs a name: pass measures={'name': function}.")
        if name in ("step", "passes") or named.setdefault(name, function) is not function:
            raise InputError(f"there is a curve named {name!r} already. Give the measure another.")
    return tuple(named.items())


def _limits(tolerance: Any) -> dict[str, Any]:
    limits = tolerance if isinstance(tolerance, Mapping) else {"grad_norm": tolerance}
    for name, limit in limits.items():
        if name not in budget.CRITERIA:
            raise InputError(unknown_name("tolerance", name, budget.CRITERIA))
        if name == "gap":
            raise InputError("only a study solves for the optimum. Give a limit for `objective`.")
        if isinstance(limit, str | list) or np.ndim(limit):
            raise InputError(f"a tolerance is one number, not {limit!r}.")
    return {name: limit for name, limit in limits.items() if limit is not None}
