"""Medians and 10-90% bands over a setting's runs, with no run left out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdlab.results.scoring import MAXIMISED
from gdlab.results.store import run_positions

QUANTILES = (0.1, 0.5, 0.9)
# Stands for a diverged run's value. Unlike infinity it can be interpolated, and so ranked.
WORST = 1e300
MAX_CELLS = 500_000


@dataclass(frozen=True)
class Band:
    x: np.ndarray
    low: np.ndarray
    median: np.ndarray
    high: np.ndarray


class Bands:
    """The curves of some runs, sorted once so that any setting's are quick to find."""

    def __init__(self, curves: pd.DataFrame, runs: pd.DataFrame, x: str, y: str) -> None:
        run = run_positions(curves, pd.Index(runs["run_id"].astype(str)))
        kept = np.flatnonzero(run >= 0)
        kept = kept[np.lexsort((curves["step"].to_numpy()[kept], run[kept]))]
        self.step, self.x, self.y = (curves[name].to_numpy(float)[kept] for name in ("step", x, y))
        self.bounds = np.searchsorted(run[kept], np.arange(len(runs) + 1))
        self.status = runs["status"].to_numpy(str)
        self.worst = -WORST if y in MAXIMISED else WORST

    def band(self, runs: np.ndarray) -> Band | None:
        """Over the runs at these positions, step by step; None if they recorded nothing.

        A run that stopped at its tolerance keeps its last value, and one that diverged counts as
        the worst from then on. The band ends where an interrupted run does.
        """
        runs = runs[self.bounds[runs + 1] > self.bounds[runs]]
        parts = [slice(self.bounds[run], self.bounds[run + 1]) for run in runs]
        if not any(np.isfinite(self.y[part]).any() for part in parts):
            return None
        ends, status = self.step[self.bounds[runs + 1] - 1], self.status[runs]
        steps = np.union1d(self.step[parts[ends.argmax()]], ends)
        steps = steps[steps <= ends[status == "interrupted"].min(initial=np.inf)]
        steps = steps[_thinned(len(steps), max(100, MAX_CELLS // max(len(runs), 50)))]
        xs, ys = np.empty((2, len(runs), len(steps)))
        for row, part in enumerate(parts):
            y = self.y[part]
            if status[row] == "diverged":
                y = np.append(np.where(np.isfinite(y), y, self.worst)[:-1], self.worst)
            xs[row] = np.interp(steps, self.step[part], self.x[part], right=np.nan)
            ys[row] = np.interp(steps, self.step[part], y)
        if len(runs) == 1:
            return Band(xs[0], ys[0], ys[0], ys[0])
        ordered, going = np.sort(xs, axis=0), (~np.isnan(xs)).sum(axis=0)
        middle = ordered[[(going - 1) // 2, going // 2], np.arange(len(steps))].mean(axis=0)
        return Band(middle, *np.quantile(ys, QUANTILES, axis=0))


def final_band(runs: pd.DataFrame, x: pd.Series, y: str) -> Band:
    """Final values over the runs of each setting in `x`'s index, in order of `x`."""
    runs = runs[runs["counted"] & runs["setting"].isin(x.index)]
    values = runs[y].mask(runs["status"] == "diverged", -WORST if y in MAXIMISED else WORST)
    x = x.sort_values()
    by_setting = values.groupby(runs["setting"])
    return Band(x.to_numpy(), *(by_setting.quantile(q)[x.index].to_numpy() for q in QUANTILES))


def _thinned(length: int, most: int) -> np.ndarray:
    """Indices that serve a linear axis and a log one."""
    if length <= most:
        return np.arange(length)
    spread = [np.linspace(1, length, most // 2), np.geomspace(1, length, most // 2)]
    return np.unique(np.rint(spread).astype(int)) - 1
