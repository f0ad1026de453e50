"""A row for each setting: its means, the contest that it is in, and the keys that rank it."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from gdlab.results import labels
from gdlab.results.conventions import FIXED_MEASURES, OTHER_AIMS
from gdlab.results.convergence import CLOCKS

MAXIMISED = {"accuracy", "test_accuracy"}
ACROSS_PROBLEMS = {"loss", "test_loss", *MAXIMISED}
HELD_OUT = ("test_loss", "test_accuracy")
# These change the features but not the rows, so held-out scores still compare.
FEATURE_KEYS = {"standardize", "polynomial", "features", "categorical", "transform", "normalize"}
# `lost` and `partial` come first, so that leaving out bad seeds or hard folds never pays.
WITHIN_PROBLEM = ["lost", "partial", "cost", "shortfall", "effort", "approach", "pathless"]
BETWEEN_PROBLEMS = ["lost", "partial", "standing"]


def means(
    runs: pd.DataFrame, progress: pd.DataFrame, written: list[dict[str, Any]], select: str | None
) -> pd.DataFrame:
    """Each setting's means and counts over its counted runs."""
    diverged, start = runs["status"] == "diverged", progress["start"]
    aiming = np.array([each.get("use") not in OTHER_AIMS for each in written])[runs["setting"]]
    worse = runs["objective"] > start + 1e-5 * start.abs()  # past float32's rounding
    names = [name for name in dict.fromkeys([*CLOCKS, *FIXED_MEASURES, select]) if name in runs]
    values = {name: runs[name].to_numpy(float) for name in names}
    needed = time_needed(
        runs, progress, select if select in CLOCKS and select in runs else "passes"
    )
    values |= {
        "needed": needed,
        "arrival": progress["passes"].fillna(np.inf),
        "approach": progress["approach"],
        "error": progress["error"],
    }
    counts = {
        "runs": True,
        "diverged": diverged,
        "reached": np.isfinite(needed),
        "interrupted": runs["status"] == "interrupted",
        "worsened": worse & aiming & ~diverged,
    }
    setting = runs["setting"].where(runs["counted"])
    table = pd.DataFrame(values, runs.index).mask(diverged, axis=0).groupby(setting).mean()
    counted = runs[["learning_rate", "fold"]].groupby(setting)
    others = {
        "learning_rate": counted["learning_rate"].median(),
        "folds": counted["fold"].nunique(),
    }
    parts = [table, pd.DataFrame(counts).groupby(setting).sum(), pd.DataFrame(others)]
    return pd.concat(parts, axis=1).reset_index(drop=True)


def time_needed(runs: pd.DataFrame, progress: pd.DataFrame, clock: str) -> pd.Series:
    """To meet the tolerance or reach the optimum. It is infinite for a run that did neither."""
    met = runs["status"].isin(["converged", "no_minimiser"])
    if "tolerance.gap" in runs:  # a run may have stopped for another reason, short of that
        met &= ~(runs["gap"] > runs["tolerance.gap"] + runs["optimum_error"])
    return runs[clock].where(met, progress[clock].fillna(np.inf))


def scored(table: pd.DataFrame, written: list[dict[str, Any]], select: str | None) -> pd.DataFrame:
    """Adds the columns that rank the settings, of which the lower is the better.

    The measure named in `select` ranks the settings of one problem, through `cost`. The one named
    in `across` then ranks the problems of one contest, through `standing`. They differ only by
    default and without folds, so that test rows never tune a method unless asked to.
    """
    asked = select or "test_loss"
    rows = _same_rows(table, written, asked)
    score = table[asked] if asked in table else pd.Series(np.nan, table.index)
    usable = (np.bincount(rows, score.notna()) > 0)[rows]
    within = usable & (select is not None or (np.bincount(rows, table["folds"]) > 0)[rows])
    contest = codes(np.where(usable & (asked in ACROSS_PROBLEMS), -1 - rows, table["problem"]))
    if asked in CLOCKS:
        score = table["needed"].where(score.notna())
    score = -score if asked in MAXIMISED else score
    measure = np.where(within, asked, "objective")
    cost = _without_rounding(score.where(within, table["objective"]), measure, table)
    all_folds = table["folds"].groupby(contest).transform("max")
    # Test rows that had several candidates to choose from no longer test the one they chose.
    candidates = pd.Series(np.where(within, table.index, table["problem"]))
    chose = usable & (asked in HELD_OUT) & (candidates.groupby(contest).transform("nunique") > 1)
    columns = {
        "select": measure,
        "across": np.where(usable, asked, "objective"),
        "contest": contest,
        "test_chose": chose & (all_folds == 0),
        "lost": table["diverged"] / table["runs"],
        "partial": (table["interrupted"] > 0) | (table["folds"] < all_folds),
        "cost": cost,
        "standing": cost.where(within | ~usable, score),
        "shortfall": table["objective"].where(cost == np.inf, 0),
        "effort": np.fmin(table["arrival"], table["passes"]),
        # Of two equal runs, the one whose iterates were kept can be animated.
        "pathless": [not each.get("record.weights") for each in written],
    }
    return pd.concat([table, pd.DataFrame(columns)], axis=1)


def _without_rounding(cost: pd.Series, measure: np.ndarray, table: pd.DataFrame) -> pd.Series:
    """Settings that reached the optimum, and differ only by its error, get the same cost."""
    # Near the minimiser the objective is flat, so the other measures vary by its error's root.
    flat = np.isin(measure, ["objective", "gap", "grad_norm"])
    slack = np.where(flat, 2 * table["error"], np.sqrt(table["error"]))
    least = cost.groupby(table["problem"]).transform("min")
    tied = np.isfinite(table["arrival"]) & (cost <= least + slack) & ~np.isin(measure, CLOCKS)
    return cost.mask(tied, least)


def _same_rows(table: pd.DataFrame, written: list[dict[str, Any]], asked: str) -> np.ndarray:
    """A code for each setting, equal where `asked` is the same measure of the same rows.

    Features that the last command no longer uses are set apart, since they may have been dropped
    for leaking the label. So is a loss that has been edited since.
    """

    def matters(key: str) -> bool:
        if key.startswith("data."):
            return key.split(".")[1] not in FEATURE_KEYS
        return key.split(".")[0] == "loss" and asked not in MAXIMISED

    firsts = table.drop_duplicates("problem").index
    keys = [key for key in labels.differing([written[i] for i in firsts]) if matters(key)]
    in_use = table["data_id"].isin(table["data_id"][table["latest"]]).tolist()
    replaced = table["superseded"].groupby(table["problem"]).all().tolist()
    editions = table["edition"].tolist()
    of_problem = codes(
        (editions[i], in_use[i], replaced[problem], *(repr(written[i].get(key)) for key in keys))
        for problem, i in enumerate(firsts)
    )
    return of_problem[table["problem"]]


def codes(keys: Iterable[Hashable]) -> np.ndarray:
    """Numbers from 0 for distinct keys, in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys])
