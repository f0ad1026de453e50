"""Notes on a study's outcome: what to distrust, and what to try next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.results import failures, labels
from gdlab.results.conventions import CONSTRAINT_KEY, KINKED, OTHER_AIMS, PENALTY_KEY
from gdlab.results.selection import Ranking

MAX_FAR_NOTES = 3
MAX_NAMED = 12
# More of these always helps, so a winner at the edge says nothing about the grid.
BUDGET_KEYS = ("steps", "epochs", "passes", "tolerance")


def notes(ranking: Ranking) -> list[str]:
    """The runner's notes, then those that follow from the tables."""
    found = [*ranking.stored.manifest.get("notes", []), *_collinear(ranking)]
    settings = ranking.settings
    if settings["interrupted"][settings["latest"] & ~settings["superseded"]].any():
        found.append("Some runs were interrupted. The same command carries on from where they are.")
    if settings["edition"].nunique() > 1:
        found.append("These runs used different data. Each data set is ranked and drawn apart.")
    found += failures.worsening(ranking) + failures.divergence(ranking)
    if ranking.best["test_chose"].any():
        found.append(
            "The test rows chose among these settings, so their scores are called validation "
            "scores and flatter the winner. With data.folds as well, they would be a true test."
        )
    found += [*_edges(ranking), *_far_from_optimum(ranking)]
    return [words.plain(note) for note in dict.fromkeys(found)]


def _collinear(ranking: Ranking) -> Iterator[str]:
    """Names the columns of each data set if they are few, and otherwise counts them."""
    found: dict[str, None] = {}
    for index, leader in ranking.leaders().drop_duplicates("data_id").iterrows():
        if groups := ranking.data_of(leader).get("collinear"):
            count = sum(name != "the intercept" for group in groups for name in group)
            form = "{}" if len(groups) == 1 else "({})"
            named = ", ".join(form.format(", ".join(group)) for group in groups)
            shown = named if count <= MAX_NAMED else f"{count:,} columns"
            data = ranking.names.data[index]
            found[shown + f" in {data}" * bool(data)] = None
    if found:
        yield (
            f"These are collinear: {'; '.join(found)}. They share their effects, so none of their "
            "weights means anything alone."
        )


def _edges(ranking: Ranking) -> Iterator[str]:
    """Names every winner that is the largest or the smallest value tried."""
    best = ranking.best
    winners = best.index[(best["diverged"] == 0) & (best["worsened"] == 0) & ~best["superseded"]]
    contests = best["series"].value_counts()
    for key in dict.fromkeys(key for keys in ranking.names.swept.values() for key in keys):
        if key.startswith(BUDGET_KEYS):
            continue
        for (side, beyond), at_edge in _at_edges(ranking, key).items():
            places: dict[str, list[str]] = {}
            for index in winners[winners.isin(at_edge)]:
                if key in ranking.names.swept[series := ranking.series[index]]:
                    where = ranking.names.problem_label(index) * int(contests[series] > 1)
                    places.setdefault(series, []).append(where)
            named = [
                name + f" ({'; '.join(dict.fromkeys(where))})" * any(where)
                for name, where in places.items()
            ]
            if named:
                yield (
                    f"The best {key} for {', '.join(named)} is at the edge of its grid: the {side} "
                    f"tried. A {beyond} one may do better."
                )


def _at_edges(ranking: Ranking, key: str) -> dict[tuple[str, str], pd.Index]:
    """The settings that alone are best among their rivals, at either end of this key's values."""
    if labels.is_problem_key(key):
        rivals, scope, score = ranking.best_of(ranking.settings), "contest", ["standing"]
    else:
        rivals, scope, score = ranking.settings, "problem", ["cost", "shortfall", "effort"]
    values = ranking.numbers(key)[rivals.index]
    grid = [rivals[scope], rivals["series"]]
    low, high = (values.groupby(grid).transform(end) for end in ("min", "max"))
    # Where another value scores the same, the score has levelled off.
    equals = [*grid, *(rivals[name] for name in ["lost", *score])]
    alone = (values.groupby(equals).transform("nunique") == 1) & (low < high)
    lowest_possible = (values == 0) | ((values == 1) & (key in ("batch_size", "data.polynomial")))
    return {
        ("largest", "larger"): rivals.index[alone & (values == high)],
        ("smallest", "smaller"): rivals.index[alone & (values == low) & ~lowest_possible],
    }


def _far_from_optimum(ranking: Ranking) -> Iterator[str]:
    """Names the leading problems where no setting comes within about 1% of the optimum."""
    settings = ranking.settings
    aiming = np.array([each.get("use") not in OTHER_AIMS for each in ranking.written])
    rivals = settings[aiming & settings["problem"].isin(ranking.leaders()["problem"])]
    rivals = rivals[(rivals["lost"] == 0) & (rivals["step"] > 0) & ~rivals["partial"]]
    nearest = rivals.sort_values(["problem", "gap"]).drop_duplicates("problem")
    optimum = (nearest["objective"] - nearest["gap"]).abs().clip(lower=0.1)
    far = nearest[(nearest["gap"] > 0.01 * optimum) & (nearest["worsened"] == 0)]
    for index, row in far.head(MAX_FAR_NOTES).iterrows():
        where, remedies = ranking.names.problem_label(index), _remedies(ranking, index)
        yield (
            f"The best run{f' with {where}' if where else ''} is still far from the optimum: "
            f"its objective is {labels.number(row['objective'], 3)}, with a gap of "
            f"{labels.number(row['gap'], 3)}."
        ) + f" What would help: {remedies}." * bool(remedies)
    if others := [ranking.names.problem_label(index) for index in far.index[MAX_FAR_NOTES:]]:
        yield f"The best run is far from the optimum with each of these too: {'; '.join(others)}."


def _remedies(ranking: Ranking, index: int) -> str:
    written, run = ranking.written[index], ranking.model_of(index)
    remedies = []
    per_row = run["L"] / (run["n"] if written.get("reduction") == "sum" else 1)
    if not written.get("data.standardize") and not per_row < 10 and "objective" not in written:
        remedies.append("data.standardize: true")
    curve = ranking.stored.rows("curves", [run["run_id"]])["objective"].to_numpy()
    changes = np.diff(curve[(len(curve) - 1) // 2 :])
    moving = (np.abs(changes) > ranking.progress.at[run.name, "error"]).any()
    if run["status"] in ("converged", "no_minimiser"):
        remedies.append("a smaller tolerance")
    elif moving and run["status"] != "stalled":
        remedies.append(f"more {next((x for x in BUDGET_KEYS if x in written), 'epochs')}")
    # A rise that is small beside the gap is not what keeps the run from the optimum.
    if (changes > 0.01 * run["gap"]).any() and failures.takes_rate(ranking, index):
        remedies.append("a smaller or decaying learning_rate, since the objective goes up and down")
    # newton refuses a kink and a constraint, and a penalty of the user's may have a kink.
    refused = written.get("loss") in KINKED or CONSTRAINT_KEY in written or PENALTY_KEY in written
    if written.get("use") != "newton" and not refused:
        remedies.append("use: newton")
    return "; ".join(remedies)
