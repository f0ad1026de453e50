"""How the outcome depends on one setting: the step size, or a penalty."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gdlab.report import curves, style
from gdlab.report.bands import WORST, Band, final_band
from gdlab.report.style import Entry, Picture
from gdlab.results import labels
from gdlab.results.conventions import PENALTY_KEY
from gdlab.results.convergence import CLOCKS
from gdlab.results.scoring import ACROSS_PROBLEMS, time_needed
from gdlab.results.selection import Ranking

RATE_KEYS = ("learning_rate", "learning_rate.init_value", "learning_rate.peak_value")
MAX_MARKED = 40


def step_size(ranking: Ranking, settings: pd.DataFrame) -> Iterator[Picture]:
    """One problem's final gap against step size, with other settings at the method's best."""
    y, scored, lines = *_outcome(ranking, settings), {}
    settings, left_out = settings[~settings["partial"]], []
    for index in ranking.best_of(settings).index[: curves.MAX_NAMED]:
        for key in RATE_KEYS:
            rates = ranking.resolved(ranking.differing_only_in(settings, index, [key]), key)
            if rates is not None and rates[rates > 0].nunique() > 1:
                lines[index] = rates[rates > 0]
                break
        else:
            series = ranking.series[index]
            left_out += [series] * any(key in RATE_KEYS for key in ranking.names.swept[series])
    if not lines:
        return
    ax = style.axes()
    ax.set_xscale("log")
    bands = {index: final_band(scored, rates, y) for index, rates in lines.items()}
    runs = ranking.runs[ranking.runs["setting"].isin(settings.index)]
    start = ranking.stored.rows("curves", runs["run_id"][:1])[y].head(1).abs().max()
    cap = 1e3 * start if start > 0 and y not in CLOCKS else np.inf
    limits = curves.scale_y(ax, y, list(bands.values()), curves.gap_floor(runs), cap)
    entries: list[Entry] = []
    fates = {"x": settings["diverged"], "^": settings["worsened"]}
    marked: dict[int, list[str]] = {}  # each method has a row of marks along the top
    for index, band in bands.items():
        others = (key for key in ranking.names.own_keys(index) if key not in RATE_KEYS)
        held = labels.describe(ranking.written[index], others)
        entries.append(_line(ax, ranking, index, band, limits, f": {held}" if held else ""))
        # Methods often end alike, as saga and svrg do, so an earlier line shows round a later one.
        if _is_hidden(index, bands, limits):
            entries[-1][0].set(linewidth=3.2, markersize=6)
        rates, colour = lines[index], style.look(settings.at[index, "colour"])["color"]
        for mark, counts in fates.items():
            hit = counts[rates.index] > 0
            lost, rates = rates[hit], rates[~hit]
            if len(lost):
                marked.setdefault(index, []).append(mark)
                height = np.full(len(lost), 1.015 - 0.04 * len(marked))
                top = ax.get_xaxis_transform()
                ax.plot(lost, height, mark, color=colour, ms=5, mfc="white", transform=top)
    used = [mark for mark in fates if any(mark in marks for marks in marked.values())]
    for mark in used:
        (key_mark,) = ax.plot([], [], mark, color=style.GREY, ms=5, mfc="white")
        entries.append((key_mark, "diverged" if mark == "x" else "ended above its start"))
    entries += _mark_smoothness(ax, runs)
    name = (
        f"{y} needed".replace("step ", "steps ")
        if y in CLOCKS
        else f"final {style.NAMES.get(y, y)}"
    )
    ax.set(xlabel="step size", ylabel=name)
    ax.grid(True)
    caption = (
        f"{name.capitalize()} against step size, with each method's other settings at their best."
    )
    if y in CLOCKS:
        caption += " A line leaves by the top where runs never arrived."
    if settings["runs"].max() > 1:
        caption += " Lines are medians, and bands run from 10% to 90%."
    if "x" in used:
        caption += " A cross marks a step size at which at least one run diverged."
    if "^" in used:
        caption += " A triangle marks one at which a run ended above its start, or off the scale."
    if left_out:
        caption += f" Not shown, for want of constant step sizes to compare: {', '.join(left_out)}."
    yield style.picture(
        "step_size", caption, ax, entries, ranking.names.problem_label(next(iter(lines)))
    )


def _outcome(ranking: Ranking, settings: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The column to draw, and the runs that have it. In a race that is the time to arrive."""
    select = settings["select"].iloc[0]
    if select not in CLOCKS or not settings["reached"].any():
        return curves.progress_column(ranking, settings), ranking.runs
    needed = time_needed(ranking.runs, ranking.progress, select)
    return select, ranking.runs.assign(**{select: needed.clip(upper=WORST)})


def _is_hidden(index: int, bands: dict[int, Band], limits: tuple[float, float]) -> bool:
    """Whether a line that is drawn later covers most of this one's points."""
    own, *later = list(bands.values())[list(bands).index(index) :]
    return any(
        np.array_equal(own.x, other.x)
        and np.isclose(own.median.clip(*limits), other.median.clip(*limits), 0.2, 0).mean() > 0.5
        for other in later
    )


def penalty(ranking: Ranking) -> Iterator[Picture]:
    """Held-out loss against each swept penalty, for the leading data set."""
    leader = ranking.leaders().index[0]
    for key in ("l2", "l1", f"{PENALTY_KEY}.strength"):
        if key not in ranking.names.problem_keys:
            continue
        rivals = ranking.best_of(ranking.settings)
        rivals = rivals[rivals["test_loss"].notna() & ~rivals["partial"]]
        rivals = ranking.differing_only_in(rivals, leader, [key], among=ranking.names.problem_keys)
        values = ranking.resolved(rivals, key)
        if values is None or values.nunique() < 2:
            continue
        ax = style.axes()
        ax.set_xscale("log")
        positive = values[values > 0]
        zero = positive.min() / max(10.0, (positive.max() / positive.min()) ** 0.15)
        values = values.where(values > 0, zero)
        bands = {
            rows.index[0]: final_band(ranking.runs, values[rows.index], "test_loss")
            for _, rows in list(rivals.groupby("colour"))[: curves.MAX_NAMED]
        }
        # `select` ranks by the mean, so the mean is the line whose lowest point wins.
        for index, band in bands.items():
            rows = rivals[rivals["series"] == rivals.at[index, "series"]]
            mean = rows["test_loss"].mask(rows["diverged"] > 0)
            ordered = mean[values[rows.index].sort_values().index].to_numpy()
            bands[index] = Band(band.x, band.low, ordered, band.high)
        limits = curves.scale_y(ax, "test_loss", list(bands.values()), 0.0)
        entries = [_line(ax, ranking, index, band, limits) for index, band in bands.items()]
        if leader in values.index and rivals.at[leader, "across"] in ACROSS_PROBLEMS:
            chosen = ax.axvline(values[leader], color=style.GREY, linewidth=0.8, linestyle="--")
            shown = labels.value(ranking.written[leader].get(key, 0))
            entries.append((chosen, f"selected: {key}={shown}"))
        if len(positive) < len(values):
            ticks, texts = style.log_ticks(positive.min() / 1.5, positive.max() * 1.5)
            ax.set_xticks([zero, *ticks], ["0", *texts])
            ax.minorticks_off()
        name = key if key in ("l2", "l1") else "strength"
        label = f"{key} penalty" if name == key else "penalty's strength"
        ax.set_xlabel(label)
        ax.grid(True)
        caption = f"Held-out loss against the {label}, each method at its best setting."
        if rivals["runs"].max() > 1:
            caption += " Lines are means over folds and seeds, and bands run from 10% to 90%."
        yield style.picture(f"penalty_{name}", caption, ax, entries, ranking.names.data[leader])


def _line(
    ax: Axes, ranking: Ranking, index: int, band: Band, limits: tuple[float, float], more: str = ""
) -> Entry:
    look = style.look(ranking.settings.at[index, "colour"])
    if len(band.x) > MAX_MARKED:
        look["markevery"] = len(band.x) // 10
    text = ranking.settings.at[index, "series"] + more
    return curves.draw_band(ax, band, limits, look, text), text


def _mark_smoothness(ax: Axes, runs: pd.DataFrame) -> list[Entry]:
    smoothness = runs["L"].dropna()
    if smoothness.empty or not smoothness.median() > 0:
        return []
    which = "" if smoothness.max() < 1.02 * smoothness.min() else " (median L)"
    return [
        (ax.axvline(k / smoothness.median(), color=style.GREY, lw=0.8, ls=dash), f"{k}/L{which}")
        for k, dash in ((1, ":"), (2, "--"))
    ]
