"""The table of best settings, for the terminal, the page, a spreadsheet and LaTeX."""

from typing import Any

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.results import labels
from gdlab.results.convergence import CLOCKS
from gdlab.results.scoring import HELD_OUT
from gdlab.results.selection import Ranking

SHOWN = (
    "objective",
    "gap",
    "accuracy",
    "cv_loss",
    "cv_accuracy",
    "validation_loss",
    "validation_accuracy",
    "test_loss",
    "test_accuracy",
    "passes",
    "passes_to_optimum",
    "seconds",
)
TEXTS = ("data", "method", "setting")
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


def best_settings(ranking: Ranking) -> pd.DataFrame:
    """A row for each method in each contest, with means over seeds and folds."""
    best = ranking.best
    measures = best.drop(columns=list(HELD_OUT)).assign(**_held_out(ranking))
    settings = ranking.settings
    solved = settings[settings["gap"].notna() & np.isfinite(settings["arrival"])]
    if solved.duplicated(["problem", "series"]).any():  # so this is what told them apart
        measures["passes_to_optimum"] = solved["arrival"]
    # Within the optimum's own error, a smaller gap would show a lead that is only rounding.
    measures["gap"] = best["gap"].mask(best["gap"].between(0, best["error"]), 0.0)
    # In a race, what a run spent without arriving would read as its time.
    races = best["select"][best["select"].isin(CLOCKS)]
    for clock in races.unique():
        measures[clock] = best[clock].mask((best["select"] == clock) & (best["needed"] == np.inf))
    limited = ["grad_norm"] * any("tolerance.grad_norm" in ranking.written[i] for i in races.index)
    names = [x for x in dict.fromkeys([*SHOWN, *limited, *best["select"]]) if x in measures]
    texts = {
        "data": [ranking.names.data[i] for i in best.index],
        "method": best["series"],
        "setting": [_setting(ranking, i) for i in best.index],
    }
    if not any(texts["data"]):
        del texts["data"]
    # A mean that left the diverged runs out would flatter the setting.
    sound = measures[names].dropna(axis=1, how="all").mask(best["diverged"] > 0, np.nan, axis=0)
    counts = best[["runs", *["reached"] * bool(len(races)), "diverged", "setting_id"]]
    parts = [pd.DataFrame(texts, best.index), best["learning_rate"], sound, counts]
    return pd.concat(parts, axis=1).reset_index(drop=True)


def _held_out(ranking: Ranking) -> dict[str, pd.Series]:
    """The winners' held-out scores. Only rows that took no part in the choice are a test."""
    best, runs = ranking.best, ranking.runs
    refits = runs[~runs["counted"] & ~runs["status"].isin(["diverged", "interrupted"])]
    columns: dict[str, pd.Series] = {}
    for name in HELD_OUT:
        own = pd.Series([_true_name(name, row) for row in best.itertuples()], best.index)
        columns |= {true: best[name].where(own == true) for true in own.unique()}
        tested = refits[name].groupby(refits["setting"]).mean().reindex(best.index)
        columns[name] = best[name].where(own == name, tested)
    return columns


def _true_name(measure: str, setting: Any) -> str:
    """The name of a setting's mean of this column of `runs`."""
    role = "cv" if setting.folds else "validation" if setting.test_chose else "test"
    return measure.replace("test", role) if measure in HELD_OUT else measure


def _setting(ranking: Ranking, index: int) -> str:
    """What was swept, and the step size as it was written."""
    names = ranking.names
    swept = [*names.keys_beside_data, *names.own_keys(index)]
    keys = dict.fromkeys([*swept, "learning_rate", "learning_rate.use"])
    return labels.describe(ranking.written[index], keys) or ", ".join(
        f"{key} unset" for key in swept
    )


def caption(ranking: Ranking) -> str:
    best, settings = ranking.best, ranking.settings
    over = ""
    if best["runs"].max() > 1:
        seeds = (best["runs"] > best["folds"].clip(lower=1)).any()
        over = " and ".join(["seeds"] * int(seeds) + ["folds"] * int(best["folds"].any()))
    problems = settings.groupby("contest")["problem"].nunique()
    rules: dict[str, None] = {}
    for row in best.itertuples():
        rule = _true_name(row.select, row)
        if row.across != row.select and problems[row.contest] > 1:
            rule += f" within a problem and {_true_name(row.across, row)} between problems"
        rules[rule] = None
    text = (
        f"Best setting of each method{' in each problem' * (len(problems) > 1)}, "
        f"by {' or '.join(rules)}{f' (means over {over})' if over else ''}"
    )
    refitted = ranking.runs["test_loss"][~ranking.runs["counted"]].notna().any()
    return text + ", with the test scores of its refit" * bool(refitted)


def cells(table: pd.DataFrame) -> dict[str, list[str]]:
    """The table as text for people, without the columns that would say nothing."""
    columns = {}
    for name, column in table.drop(columns="setting_id").items():
        if name in TEXTS:
            texts = [words.plain(text) for text in column.tolist()]
        else:
            digits = {"objective": 6, "gap": 3, "seconds": 3}.get(name, 4)
            texts = [labels.number(x, digits) for x in column.tolist()]
        if not set(texts) <= {"", {"runs": "1", "diverged": "0"}.get(name)}:
            columns[name] = texts
    if "setting" in columns:
        rates = zip(columns.get("learning_rate", ()), columns["setting"], strict=False)
        if all(not rate or f"learning_rate={rate}" in text.split(", ") for rate, text in rates):
            columns.pop("learning_rate", None)
        columns["setting"] = [text or "(the only one)" for text in columns["setting"]]
    return columns


def as_csv(table: pd.DataFrame) -> str:
    guarded = {name: list(map(labels.as_cell, table[name])) for name in TEXTS if name in table}
    return table.assign(**guarded).to_csv(index=False, lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    columns = cells(table)
    escapes = str.maketrans(LATEX)
    for name, texts in columns.items():
        if name in TEXTS:
            columns[name] = [text.translate(escapes) for text in texts]
        else:
            powers = (t.replace("e", r" \times 10^{") + "}" if "e" in t else t for t in texts)
            columns[name] = [f"${text}$" if text else "--" for text in powers]
    header = [name.replace("_", " ").translate(escapes) for name in columns]
    head, *rows = (
        " & ".join(row) + r" \\" for row in [header, *zip(*columns.values(), strict=True)]
    )
    align = "".join("l" if name in TEXTS else "r" for name in columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{align}}}", r"\toprule", head]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
