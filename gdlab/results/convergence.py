"""What the curves say of each run: when it reached the optimum, and whether it got worse."""

import numpy as np
import pandas as pd

from gdlab.results.store import Stored, run_positions

CLOCKS = ("step", "passes", "seconds")
# Where no optimum is known, objectives this many roundings apart count as equal.
ROUNDINGS = 8


def with_shared_optima(stored: Stored) -> Stored:
    """Fills the gaps of runs that lack an optimum, as interrupted ones do, from their problem's."""
    runs = stored.table("runs")
    if "optimum" not in runs or runs["optimum"].isna().nunique() == 1:
        return stored
    # A generator draws other rows for each seed.
    generated = runs["data.use"].notna() if "data.use" in runs else False
    same_rows = [runs["problem_id"], runs["fold"].fillna(-1), runs["seed"] * generated]
    own = runs[["optimum", "optimum_error"]]
    known = own.fillna(own.groupby(same_rows, observed=True).transform("first"))

    def filled(table: pd.DataFrame, optimum: np.ndarray) -> pd.DataFrame:
        return table.assign(gap=table["gap"].fillna((table["objective"] - optimum).clip(lower=0)))

    curves, optimum = stored.table("curves"), known["optimum"].to_numpy()
    run = run_positions(curves, pd.Index(runs["run_id"].astype(str)))
    tables = {
        "runs": filled(runs.assign(**known), optimum),
        "curves": filled(curves, np.append(optimum, np.nan)[run]),
    }
    return Stored(stored.tables | tables, stored.manifest)


def progress(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """A row for each run.

    `error` is the least difference between objectives that means anything. A run is `solved` if it
    ended that close to the optimum or, where that is not known, to the best of its rivals. Each
    clock's column says when it first got there, and `approach` is its objective one row earlier.
    `start` is its first objective. `last_step` and `last_objective` are of the row before its last.
    """
    run = run_positions(curves, pd.Index(runs["run_id"].astype(str)))
    rows = np.flatnonzero(run >= 0)
    rows = rows[np.argsort(run[rows], kind="stable")]
    run, every = run[rows], np.arange(len(runs))
    first, stop = np.searchsorted(run, every), np.searchsorted(run, every, side="right")

    def column(name: str, at: np.ndarray, present: np.ndarray) -> np.ndarray:
        values = np.full(len(runs), np.nan)
        if name in curves:
            values[present] = curves[name].to_numpy(float)[rows[at[present]]]
        return values

    least, error = _least_objective(runs)
    solved = (runs["objective"] <= least + error) & (runs["status"] != "diverged")
    there = np.flatnonzero(curves["objective"].to_numpy(float)[rows] <= (least + error)[run])
    arrival = np.append(there, len(rows))[np.searchsorted(there, first)]
    solved = solved.to_numpy() & (arrival < stop)
    columns = {clock: column(clock, arrival, solved) for clock in CLOCKS} | {
        "error": error,
        "solved": solved,
        "approach": column("objective", np.maximum(arrival - 1, first), solved),
        "start": column("objective", first, first < stop),
        "last_step": column("step", stop - 2, first < stop - 1),
        "last_objective": column("objective", stop - 2, first < stop - 1),
    }
    return pd.DataFrame(columns, runs.index)


def _least_objective(runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each run, the least value of its objective that is known, and that value's error."""
    least, error = runs["optimum"], runs["optimum_error"]
    if least.isna().any():
        sound = runs["objective"].where(runs["status"] != "diverged")
        rivals = [runs["problem_id"], runs["fold"].fillna(-1), runs["seed"]]
        least = least.fillna(sound.groupby(rivals, observed=True).transform("min"))
        single = runs["dtype"] == "float32" if "dtype" in runs else False
        rounding = np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps)
        error = error.fillna(ROUNDINGS * rounding * least.abs())
    return least.to_numpy(float), error.to_numpy(float)
