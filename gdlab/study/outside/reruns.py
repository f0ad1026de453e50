"""Draws an outside solver's curve: each point is a call from scratch, with a larger budget."""

import copy
import math
import time
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np

from gdlab.engine.device_data import DeviceData
from gdlab.engine.progress import Snapshot
from gdlab.engine.recorder import Recorder
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.study.outside import task
from gdlab.study.runs import Run
from gdlab.system.blas import one_blas_thread

# A whole curve then costs about five times its last point.
GROWTH = 1.25
# A trust region may turn down many steps in a row. So an answer is final only once it has
# survived twice its budget and this much more.
PATIENCE = 20
# On fewer entries, NumPy's and SciPy's BLAS threads only hinder each other, and flatter gdlab.
FEWEST_THREADED_ENTRIES = 1_000_000


def budgets(most: int) -> np.ndarray:
    """From 0 to `most`.

    >>> budgets(20).tolist()
    [0, 1, 2, 3, 4, 5, 7, 9, 12, 15, 19, 20]
    """
    found = [0]
    while found[-1] < most:
        found.append(min(max(math.ceil(found[-1] * GROWTH), 1), most))
    return np.array(found)


class Reruns:
    """Stands in for `TileTraining`, on a tile of one run whose recorded steps are its budgets."""

    def __init__(
        self, tile: Tile[Run], data: DeviceData, saved: dict[str, np.ndarray] | None = None
    ) -> None:
        self.tile, self.resolved = tile, tile.first.resolved
        self.recorder = Recorder(tile, data, measured=True)
        self.curves = self.recorder.curves
        self.step = 0  # the next budget
        self.pace = 1  # unused, since a call cannot be cut short
        self._changed_at = 0  # the last row whose answer was new
        if saved is not None:
            self.step, self._changed_at = saved["at"].tolist()
            self.curves.restore(saved)
        if not self.done:
            self._prepare()
            self.recorder.measurer.wait_until_compiled()
            # This call pays for the imports, and for whatever else happens only once.
            self._counts_passes = not math.isnan(self._call(1)[1])

    @property
    def done(self) -> bool:
        return self.step > self.tile.total

    def advance(self) -> None:
        """Calls the solver with the next budget, and scores its answer."""
        curves, budget, records = self.curves, self.step, self.tile.records
        row, before = int(curves.length[0]), curves.weights[0].copy()
        at_start = before, 0.0 if self._counts_passes else np.nan, 0.0
        weights, passes, seconds = self._call(budget) if budget else at_start
        found = Snapshot(weights[None], passes - budget, {})
        curves.add(np.array([0]), np.array([row]), np.array([budget]), found, seconds)
        self.recorder.measure(everything=True)

        if not np.array_equal(weights, before):
            self._changed_at = row
        if budget >= 2 * records[self._changed_at] + PATIENCE:
            curves.length[0], curves.converged[0] = self._changed_at + 1, True
        elif budget:
            curves.converged[0] = self._meets_tolerance(row, weights - before)
        spent = self.resolved.passes is not None and passes >= self.resolved.passes
        ended = spent or curves.converged[0] or curves.diverged[0] or budget == self.tile.total
        self.step = self.tile.total + 1 if ended else int(records[row + 1])

    def saved(self) -> dict[str, np.ndarray]:
        """All that is needed to carry on from here."""
        return self.curves.arrays() | {"at": np.array([self.step, self._changed_at])}

    def _prepare(self) -> None:
        own, seed = self.resolved, self.tile.first.seed
        assert own.case is not None and own.solver is not None
        self._solver, self._rows = own.solver, task.PlainRows(own.case.design, own.form.dtype)
        facts = task.facts_of(own.setting.model, own.posed)
        facts |= {"start": self._rows.from_trained(own.start(seed)), "seed": seed}
        self._asked = {name: facts[name] for name in task.asked_by(own.solver)}

    def _call(self, budget: int) -> tuple[np.ndarray, float, float]:
        """The weights as trained, the passes or NaN, and the seconds."""
        # A solver may write over what it is given.
        X, y, asked = copy.deepcopy((self._rows.X, self._rows.y, self._asked))
        threads = one_blas_thread() if X.size < FEWEST_THREADED_ENTRIES else nullcontext()
        with threads, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            began = time.perf_counter()
            answer = self._solver(X, y, budget, **asked)
            weights, passes = self._read(answer)  # waits for an answer that is still on a device
            seconds = time.perf_counter() - began
            return self._rows.to_trained(weights).astype(self.resolved.form.dtype), passes, seconds

    def _read(self, answer: Any) -> tuple[np.ndarray, float]:
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        weights, passes = answer if is_pair else (answer, np.nan)
        shape, method = self.resolved.weights_shape, self.resolved.setting.method
        try:
            weights, passes = np.asarray(weights), float(passes)
            if weights.shape == shape and weights.dtype.kind in "fiu":
                return weights, passes
        except (TypeError, ValueError):
            weights = answer
        order = ", the intercept first" * self.resolved.form.intercept
        found = f"shape {weights.shape}" if getattr(weights, "ndim", 0) else type(answer).__name__
        wanted = f"weights of shape {shape}{order}, or the pair (weights, passes)"
        raise InputError(f"{method.use} must return {wanted}, not {found}.", f"{method.key}.use")

    def _meets_tolerance(self, row: int, move: np.ndarray) -> bool:
        found = dict(zip(self.curves.columns, self.curves.measures[0, row], strict=True))
        found["gap"] = found["objective"] - self.tile.numbers.optimum.item()
        # An answer that has not moved at all may only be waiting, which `PATIENCE` decides.
        with np.errstate(over="ignore"):
            found["move"] = np.linalg.norm(move) or np.inf
        return any(found[name] < limit for name, limit in self.resolved.tolerance.items())
