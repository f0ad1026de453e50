"""What a tile's runs have recorded so far, on the host."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

from gdlab.engine.progress import Snapshot


@dataclass
class Curves:
    """Arrays with a line for each run and, where they have a second axis, each recorded step.

    A run that stops between two recorded steps has its last row in the place of the later one.
    """

    columns: tuple[str, ...]  # the names along the last axis of `measures`, with the info last
    step: np.ndarray
    extra_passes: np.ndarray
    seconds: np.ndarray
    measures: np.ndarray
    iterates: np.ndarray  # with no steps, unless they are kept
    length: np.ndarray  # how many rows have been measured
    weights: np.ndarray  # at the last of those
    converged: np.ndarray
    diverged: np.ndarray
    nan_step: np.ndarray  # the first with weights that are not finite, or NaN if none is known
    # Weights wait here, with their run and row, until there are enough to fill a call.
    waiting: np.ndarray = field(repr=False)
    waiting_at: np.ndarray = field(repr=False)

    @classmethod
    def blank(
        cls, weights: np.ndarray, rows: int, iterates: bool, columns: tuple[str, ...]
    ) -> "Curves":
        runs = len(weights)
        return cls(
            columns,
            step=np.zeros((runs, rows), np.int64),
            extra_passes=np.zeros((runs, rows)),
            seconds=np.zeros((runs, rows)),
            measures=np.zeros((runs, rows, len(columns))),
            iterates=np.zeros((runs, rows * iterates, *weights.shape[1:]), weights.dtype),
            length=np.zeros(runs, np.int64),
            weights=weights.copy(),
            converged=np.zeros(runs, bool),
            diverged=np.zeros(runs, bool),
            nan_step=np.full(runs, np.nan),
            waiting=weights[:0],
            waiting_at=np.zeros((0, 2), np.int64),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields, without the rows that no run has reached."""
        reached = max(self.length.max(), self.waiting_at[:, 1].max(initial=0) + 1)
        return {
            name: getattr(self, name)[:, :reached] if name in BY_ROW else getattr(self, name)
            for name in ARRAYS
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name in ARRAYS:
            if name in BY_ROW:
                getattr(self, name)[:, : arrays[name].shape[1]] = arrays[name]
            else:
                setattr(self, name, arrays[name])

    def add(
        self, run: np.ndarray, row: np.ndarray, step: np.ndarray, found: Snapshot, seconds: float
    ) -> None:
        weights = found.weights
        self.step[run, row], self.extra_passes[run, row] = step, found.extra_passes
        for name, values in found.info.items():
            self.measures[run, row, self.columns.index(name)] = values
        self.seconds[run, row] = seconds
        if self.iterates.shape[1]:
            self.iterates[run, row] = weights
        self.waiting = np.concatenate([self.waiting, weights])
        self.waiting_at = np.concatenate([self.waiting_at, np.c_[run, row]])

    def measure(self, count: int, measures: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """Measures the `count` weights that have waited longest. An overflow ends a curve."""
        if not count:
            return
        weights, self.waiting = np.split(self.waiting, [count])
        at, self.waiting_at = np.split(self.waiting_at, [count])
        run, row = at.T
        found = measures(run, weights)
        finite = np.isfinite(found[:, self.columns.index("objective")])
        finite &= np.isfinite(weights).reshape(count, -1).all(axis=1)
        accuracies = np.isin(self.columns[: found.shape[1]], ["accuracy", "test_accuracy"])
        found[np.ix_(~finite, accuracies)] = np.nan
        last = np.where(self.diverged, self.length - 1, self.step.shape[1])
        np.minimum.at(last, run[~finite], row[~finite])
        self.diverged[run[~finite]] = True
        kept = row <= last[run]
        self.measures[run[kept], row[kept], : found.shape[1]] = found[kept]
        np.maximum.at(self.length, run[kept], row[kept] + 1)
        newest = row == self.length[run] - 1
        self.weights[run[newest]] = weights[newest]


ARRAYS = tuple(each.name for each in fields(Curves) if each.name != "columns")
BY_ROW = ("step", "extra_passes", "seconds", "measures", "iterates")
