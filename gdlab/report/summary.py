"""The summary that the command prints."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.report import advice, tables
from gdlab.results import labels
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored, count_runs

WIDTH = 100
MAX_DATA_SETS = 8
MAX_DATA_NOTES = 8
MAX_FEATURES_NAMED = 10
STATUSES = ("converged", "finished", "stalled", "no_minimiser", "diverged", "interrupted")


def summary(stored: Stored) -> str:
    """Plain text: print it without markup, since it quotes users' names."""
    if stored.table("runs").empty:
        return "No runs have been saved yet."
    ranking = Ranking(stored)
    lines = [headline(ranking)]
    for name, text in facts(ranking).items():
        lines += _wrapped(f"{name}: ".ljust(11), text)
    lines += ["", *_wrapped("", f"{tables.caption(ranking)}:")]
    lines += _aligned(_narrowed(tables.cells(tables.best_settings(ranking))))
    notes = advice.notes(ranking)
    if notes:
        lines.append("")
    for note in notes:
        lines += _wrapped("Note: ", note)
    return "\n".join(lines)


def earlier_runs(stored: Stored, folder: Path) -> str:
    """What to add to the summary of one command's runs, where their folder holds others."""
    earlier = count_runs(folder) - len(stored.table("runs"))
    if earlier <= 0:
        return ""
    note = (
        f"The folder also holds {words.count(earlier, 'earlier run')}, left out above, which the "
        "report also draws on. For these runs alone, give a new --out."
    )
    return "\n".join(["", "", *_wrapped("Note: ", note)])


def headline(ranking: Ranking) -> str:
    manifest, counts = ranking.stored.manifest, ranking.runs["status"].value_counts()
    outcomes = [f"{counts.get(s, 0):,} {s}" for s in STATUSES if counts.get(s) or s == "diverged"]
    device = f" on {manifest['device']}" if manifest.get("device") else ""
    runs = words.count(len(ranking.runs), "run")
    return words.plain(f"{manifest.get('name') or 'study'}: {runs}{device} ({', '.join(outcomes)})")


def facts(ranking: Ranking) -> dict[str, str]:
    """What was read, how the gradient comparison went, and the constants behind the formulas."""
    manifest, runs = ranking.stored.manifest, ranking.runs
    found = {}
    leaders = {ranking.names.data[i]: i for i in reversed(ranking.leaders().index)}
    if len(leaders) > 1:
        data = np.array(ranking.names.data)[runs["setting"]]
        for place, (name, index) in enumerate(sorted(leaders.items(), key=lambda pair: pair[1])):
            if place < MAX_DATA_SETS:
                parts = [*_read(ranking, index), _constants(runs[data == name])]
                named = parts if name in parts[0] else [name, *parts]
                found[f"Data {place + 1}"] = ". ".join(filter(None, named)) + "."
    elif read := _read(ranking, *leaders.values()):
        sets = runs["data_id"].nunique()
        found["Data"] = ". ".join(read + [f"This is one of {sets:,} data sets"] * (sets > 1)) + "."
    if manifest.get("device_choice"):
        found["Device"] = manifest["device_choice"]
    errors = [error for error in manifest.get("checks", {}).values() if error is not None]
    if errors:
        found["Gradient"] = (
            "autodiff agrees with an independent gradient, "
            f"to a relative error of {max(errors):.1e}"
        )
    if len(leaders) == 1 and (constants := _constants(runs)):
        found["Constants"] = constants
    return {name: words.plain(text) for name, text in found.items()}


def _read(ranking: Ranking, setting: int) -> list[str]:
    """Sentences, without their stops, on how this setting's data was read."""
    about = ranking.data_of(ranking.settings.loc[setting])
    read, features = list(dict.fromkeys(about.get("notes", []))), about.get("features", ())
    shown = [note.removesuffix(".") for note in read[:MAX_DATA_NOTES]]
    if read and 0 < len(features) <= MAX_FEATURES_NAMED:
        shown.insert(1, f"Features: {', '.join(words.plain(f, 30) for f in features)}")
    return shown + ["The report has more"] * (len(read) > MAX_DATA_NOTES)


def _constants(runs: pd.DataFrame) -> str:
    constants = []
    for name in ("n", "L", "Lmax", "mu", "optimum"):
        values = runs[name].dropna()
        if len(values) and (name != "mu" or values.any()):
            digits = 10 if name == "optimum" else 6
            low, high = (labels.number(x, digits) for x in (values.min(), values.max()))
            if low != high:
                low = " to ".join(labels.number(x) for x in (values.min(), values.max()))
            elif name == "optimum" and runs["optimum_error"].notna().any():
                low += f" (within {runs['optimum_error'].max():.0e})"
            constants.append(f"{name} = {low}")
    return ", ".join(constants)


def _wrapped(prefix: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_on_hyphens=False,
        break_long_words=False,
    )


def _narrowed(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Where each setting is a step size alone, one column says it, as it was written."""
    rates = [re.fullmatch("learning_rate=([^=]*)", text) for text in columns.get("setting", [""])]
    if not all(rates):
        return columns
    narrow = {("learning_rate" if name == "setting" else name): columns[name] for name in columns}
    return narrow | {"learning_rate": [rate[1] for rate in rates if rate]}


def _aligned(columns: dict[str, list[str]]) -> list[str]:
    """Lines of a table. Settings too long to fit beside their numbers get a line of their own."""
    padded = {}
    for name, texts in columns.items():
        width = max(map(len, [name, *texts]))
        pad = str.ljust if name in tables.TEXTS else str.rjust
        padded[name] = [pad(text, width) for text in [name, *texts]]
    too_wide = sum(len(texts[0]) + 2 for texts in padded.values()) > WIDTH
    below = padded.pop("setting", []) if too_wide else []
    lines = []
    for index, row in enumerate(zip(*padded.values(), strict=True)):
        lines.append("  " + "  ".join(row).rstrip())
        if index and below:
            lines += _wrapped("    ", below[index].strip())
    return lines
