"""The table of best settings, for the terminal, the page, a spreadsheet and LaTeX."""

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.report import labels
from gdlab.report.selection import Ranking

SHOWN = ("objective", "gap", "accuracy", "test_loss", "test_accuracy", "passes", "seconds")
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


def best_settings(ranking: Ranking, limit: int | None = None) -> pd.DataFrame:
    """A row for each method in each contest, with means over seeds and folds."""
    best = ranking.best.iloc[:limit]
    names = dict.fromkeys([*SHOWN, *best["select"]])
    measures = best[[name for name in names if name in best]].dropna(axis=1, how="all")
    table = pd.concat(
        [
            best["series"].rename("method"),
            pd.Series([_setting(ranking, i) for i in best.index], best.index, name="setting"),
            best["learning_rate"],
            # A mean that left the diverged runs out would flatter the setting.
            measures.mask(best["diverged"] > 0, np.nan, axis=0),
            best[["runs", "diverged", "setting_id"]],
        ],
        axis=1,
    )
    return table.reset_index(drop=True)


def _setting(ranking: Ranking, index: int) -> str:
    """With the rate if it is a formula or a schedule; a plain number has its own column."""
    written, swept = ranking.written[index], ranking.names.swept[ranking.series[index]]
    rates = ["learning_rate"] + ["learning_rate.use"] * ("learning_rate.use" not in swept)
    rate = labels.describe(written, (key for key in rates if isinstance(written.get(key), str)))
    return ", ".join(filter(None, [ranking.names.label(index, without="learning_rate"), rate]))


def caption(ranking: Ranking) -> str:
    best = ranking.best
    over = ""
    if best["runs"].max() > 1:
        seeds = (best["runs"] > best["folds"].clip(lower=1)).any()
        over = " and ".join(["seeds"] * int(seeds) + ["folds"] * int(best["folds"].any()))
    return (
        f"Best setting of each method{' in each problem' * (best['contest'].nunique() > 1)}, "
        f"by {' or '.join(best['select'].unique())}{f' (means over {over})' if over else ''}"
    )


def cells(table: pd.DataFrame) -> dict[str, list[str]]:
    """The table as text for people, without the columns that would say nothing."""
    columns = {}
    for name, column in table.drop(columns="setting_id").items():
        if name in ("method", "setting"):
            texts = [words.plain(text) for text in column.tolist()]
        else:
            digits = {"objective": 6, "gap": 3, "seconds": 3}.get(name, 4)
            texts = [labels.number(x, digits) for x in column.tolist()]
        if not set(texts) <= {"", {"runs": "1", "diverged": "0"}.get(name)}:
            columns[name] = texts
    return columns


def as_csv(table: pd.DataFrame) -> str:
    guarded = {name: list(map(labels.as_cell, table[name])) for name in ("method", "setting")}
    return table.assign(**guarded).to_csv(index=False, lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    columns = cells(table)
    escapes = str.maketrans(LATEX)
    for name, texts in columns.items():
        if name in ("method", "setting"):
            columns[name] = [text.translate(escapes) for text in texts]
        else:
            powers = (t.replace("e", r" \times 10^{") + "}" if "e" in t else t for t in texts)
            columns[name] = [f"${text}$" if text else "--" for text in powers]
    header = [name.replace("_", " ").translate(escapes) for name in columns]
    head, *rows = (
        " & ".join(row) + r" \\" for row in [header, *zip(*columns.values(), strict=True)]
    )
    align = "".join("l" if name in ("method", "setting") else "r" for name in columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{align}}}", r"\toprule", head]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
