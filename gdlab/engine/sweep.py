"""Many runs at once: a `Descent`, mapped over one device's part of a tile.

A tile is a grid of runs. Each line of it is a stream, whose runs see the same data and the same
batches, which makes their step a matrix product. All runs share the step counter, so the loops are
real loops, and only the work inside them is vmapped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array

from gdlab.engine.descent import Descent, step_loop
from gdlab.engine.mapping import RunMap
from gdlab.engine.prefetching import prefetch
from gdlab.engine.progress import Batches, Ending, Progress
from gdlab.methods.base import Method
from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import kernel_loop
from gdlab.model.penalties import Penalty
from gdlab.model.problem import Problem


class RunNumbers(NamedTuple):
    """The numbers in which the runs of a group may differ."""

    method: Any  # a vector of the method's own
    seed: Any
    penalties: dict[str, Penalty]
    optimum: Any
    tolerance: dict[str, Any]

    def descent(
        self, build: Callable[[Array], Method], data: Problem, batches: Batches | None
    ) -> Descent:
        """The run that has these numbers."""
        problem = replace(data, penalties=self.penalties, optimum=self.optimum)
        return Descent(build(self.method), problem, self.seed, self.tolerance, batches)


@dataclass(frozen=True)
class Sweep:
    """Has a `Descent`'s methods. Its arrays, and theirs, have the runs' axes first."""

    build: Callable[[Array], Method]  # from a run's numbers
    grid: RunMap
    data: Problem  # without penalties
    numbers: RunNumbers
    batches: Batches | None = None
    small_steps: bool = False  # whether dispatching their operations costs more than doing them

    @property
    def method(self) -> Method:
        """The first run's, for what holds of them all."""
        return self.build(self.numbers.method[(0,) * self.grid.rank])

    @property
    def tolerance(self) -> dict[str, Any]:
        return self.numbers.tolerance

    def first_state(self, weights: Array) -> Any:
        return self._each_run(Descent.first_state, weights)

    def judge(self, progress: Progress, ending: Ending, *when: Array) -> Any:
        return self._each_run(lambda run, *own: run.judge(*own, *when), progress, ending)

    def renew(self, progress: Progress, *when: Array) -> Any:
        return self._each_run(lambda run, own: run.renew(own, *when), progress)

    def steps(self, progress: Progress, start: Array, stop: Array, known: Any) -> Progress:
        """Takes the steps start <= t < stop in every run."""
        axes = self._axes_of_runs(progress)

        def step_all(t: Array, progress: Progress) -> Progress:
            def step_one(run: Descent, known: Any, own: Progress) -> Progress:
                return run.step(own, t, known)

            progress = self._each_run(step_one, known, progress, axes=axes)
            return self._reading_ahead(progress, t + 1, axes)

        # Both are a `fori_loop`. The first asks XLA to compile it as one kernel.
        as_kernel = partial(kernel_loop, scatters=True, loop=step_loop)
        loop = as_kernel if self.small_steps else step_loop
        last = loop(start, stop, step_all, self.grid.runs_to(progress, axes))
        return self.grid.runs_from(last, axes)

    def _each_run(self, function: Callable[..., Any], *own: Any, axes: Any = 0) -> Any:
        """`function(descent, *own)`, vmapped over the runs. `axes` is as in `RunMap.each_run`."""

        def one(data: Problem, batches: Batches | None, numbers: RunNumbers, *own: Any) -> Any:
            if batches is not None and self.batches is not None:
                batches = batches._replace(first_step=self.batches.first_step)
            return function(numbers.descent(self.build, data, batches), *own)

        # The first step is the same in every stream, so it is not mapped over.
        batches = self.batches and self.batches._replace(first_step=None)
        return self.grid.each_run(one, axes)(self.data, batches, self.numbers, *own)

    def _axes_of_runs(self, progress: Progress) -> Progress:
        """On sparse rows the weights have their runs last, so that one entry's are side by side."""
        sparse = self.data.rows is not None and isinstance(self.data.rows.features, Sparse)
        shape = progress.weights.shape
        return jax.tree.map(lambda x: -1 if sparse and x.shape == shape else 0, progress)

    def _reading_ahead(self, progress: Progress, t: Array, axes: Progress) -> Progress:
        if self.batches is None or not self.small_steps or self.grid.shape[0] > 1:
            return progress
        # Reading a table after the step has written it spares XLA a copy.
        leaves = zip(*map(jax.tree.leaves, (progress.state, axes.state)), strict=True)
        runs_first = [leaf for leaf, axis in leaves if axis == 0]
        at = t - self.batches.first_step
        nothing = prefetch(self.data, self.batches.rows, at, runs_first, self.grid.rank)
        # XLA drops a read whose result goes unused, and adding this False changes nothing.
        return progress._replace(extra_passes=progress.extra_passes + nothing)
