"""Notes on a study's outcome: what to distrust, and what to try next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.report import labels
from gdlab.report.selection import Ranking
from gdlab.store.conventions import OTHER_AIMS

MAX_WINNERS_EXAMINED = 8
# More of these always helps, so a winner at the edge says nothing about the grid.
BUDGET_KEYS = ("steps", "epochs", "tolerance")
# The losses that newton refuses.
KINKED = ("hinge", "perceptron")


def notes(ranking: Ranking) -> list[str]:
    """The runner's notes, then those that follow from the tables."""
    found = list(ranking.stored.manifest.get("notes", []))
    settings = ranking.settings
    if settings["interrupted"].any():
        found.append("Some runs were interrupted. The same command carries on from where they are.")
    if settings["edition"].nunique() > 1:
        found.append("These runs used different data. Each data set is ranked and drawn apart.")
    if worse := ranking.worsened.sum():
        names = settings["series"][ranking.worsened > 0].unique()[:MAX_WINNERS_EXAMINED]
        found.append(
            f"{words.count(worse, 'run')} of {', '.join(names)} ended with a higher objective "
            "than at the start. What would help there: a smaller learning_rate."
        )
    edges: dict[tuple[str, str, str], dict[str, None]] = {}
    for index, winner in ranking.best.head(MAX_WINNERS_EXAMINED).iterrows():
        if winner["diverged"]:
            found.append(
                f"Every setting of {winner['series']} has runs that diverged. "
                "Try a smaller learning_rate."
            )
        elif not ranking.worsened[index]:
            for edge in _edges(ranking, index, winner):
                edges.setdefault(edge, {})[winner["series"]] = None
    for (key, side, beyond), methods in edges.items():
        found.append(
            f"The best {key} for {', '.join(methods)} is at the edge of its grid: the {side} "
            f"tried. A {beyond} one may do better."
        )
    found += _far_from_optimum(ranking)
    return [words.plain(note) for note in dict.fromkeys(found)]


def _edges(ranking: Ranking, index: int, winner: pd.Series) -> Iterator[tuple[str, str, str]]:
    settings = ranking.settings
    rivals = settings[
        (settings["contest"] == winner["contest"]) & (settings["series"] == winner["series"])
    ]
    solved = winner["gap"] <= 1e-10 * max(1.0, abs(winner["objective"]))
    for key in ranking.names.swept[winner["series"]]:
        if key.startswith(BUDGET_KEYS) or (solved and not labels.is_problem_key(key)):
            continue
        values = ranking.resolved(rivals, key)
        if values is None or values.nunique() < 2:
            continue
        own = values[index]
        if (rivals["cost"][(values != own) & (rivals["lost"] == 0)] <= winner["cost"]).any():
            continue  # a tie: the score has levelled off
        if own == values.max():
            yield key, "largest", "larger"
        elif own == values.min() and own != 0 and (key, own) != ("batch_size", 1):
            yield key, "smallest", "smaller"


def _far_from_optimum(ranking: Ranking) -> list[str]:
    """Speaks of the first leading problem where no setting comes within about 1% of the optimum."""
    settings = ranking.settings
    for problem in ranking.leaders()["problem"].head(MAX_WINNERS_EXAMINED):
        rivals = settings[(settings["problem"] == problem) & (settings["lost"] == 0)]
        rivals = rivals[rivals["gap"].notna() & (rivals["step"] > 0) & ~rivals["partial"]]
        aiming = [i for i in rivals.index if ranking.written[i].get("use") not in OTHER_AIMS]
        if not aiming:
            continue
        index = rivals["gap"][aiming].idxmin()
        gap, objective = rivals.loc[index, ["gap", "objective"]]
        if gap > 0.01 * max(abs(objective - gap), 0.1) and not ranking.worsened[index]:
            where = ranking.names.problem_label(index)
            return [
                f"The best run{f' with {where}' if where else ''} is still far from the optimum: "
                f"its objective is {labels.number(objective, 3)}, with a gap of "
                f"{labels.number(gap, 3)}. What would help: {_remedies(ranking, index)}."
            ]
    return []


def _remedies(ranking: Ranking, index: int) -> str:
    written, run = ranking.written[index], ranking.model_of(index)
    remedies = []
    per_row = run["L"] / (run["n"] if written.get("reduction") == "sum" else 1)
    if not written.get("data.standardize") and not per_row < 10 and "objective" not in written:
        remedies.append("data.standardize: true")
    if run["status"] in ("converged", "no_minimiser"):
        remedies.append("a smaller tolerance")
    else:
        remedies.append("more steps" if "steps" in written else "more epochs")
    curve = ranking.stored.rows("curves", [run["run_id"]])["objective"].to_numpy()
    if (np.diff(curve[len(curve) // 2 :]) > 0).any():
        remedies.append("a smaller or decaying learning_rate, since the objective goes up and down")
    if written.get("use") != "newton" and written.get("loss") not in KINKED:
        remedies.append("use: newton")
    return "; ".join(remedies)
