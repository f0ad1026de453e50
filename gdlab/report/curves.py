"""Convergence curves, for the report and for `Results.plot`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gdlab import words
from gdlab.errors import InputError, unknown_name
from gdlab.report import style
from gdlab.report.bands import WORST, Band, Bands
from gdlab.report.style import Entry, Picture
from gdlab.report.theory import gd_bound
from gdlab.results.conventions import CONSTRAINT_KEY, KINKED, OTHER_AIMS
from gdlab.results.convergence import CLOCKS
from gdlab.results.scoring import MAXIMISED
from gdlab.results.selection import MAX_COMPARED, Ranking
from gdlab.results.store import Stored

MAX_NAMED = 21
# These fall towards 0, so they always get a log scale.
VANISHING = ("gap", "grad_norm", "relative_gap", "squared_distance")


def plot(stored: Stored, x: str, y: str, best: bool, ax: Axes | None) -> Axes:
    ranking = Ranking(stored)
    curves = ranking.stored.table("curves")
    if y == "gap":
        y = progress_column(ranking, ranking.settings)
    for name in (x, y):
        if name == "seconds" and not _filled(curves, name):
            raise InputError("these runs have no time of their own. Run them with timed: true.")
        if name not in curves or name == "run_id":
            raise InputError(unknown_name("column of curves", name, curves.columns.drop("run_id")))
        if not _filled(curves, name):
            hint = " Hold rows out with data.test or data.folds." * name.startswith("test")
            raise InputError(f"the column {name!r} is empty in these results.{hint}")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    settings = ranking.settings
    if x == "seconds":
        settings = settings[settings["seconds"].notna()]
    if best:
        settings = ranking.best_of(settings, within="contest")
    entries = draw(ax, ranking, settings, x, y, problem=True)
    # A long legend has no free corner, so it goes below the plot.
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16)}
    place: dict[str, Any] = below if len(entries) > MAX_COMPARED else {}
    if place and max(len(text) for _, text in entries) <= 45:
        place["ncols"] = 2
    style.legend(ax, [handle for handle, _ in entries], [text for _, text in entries], **place)
    return ax


def pictures(ranking: Ranking, settings: pd.DataFrame) -> Iterator[Picture]:
    """The convergence figures of one problem's settings."""
    best = ranking.best_of(settings)
    runs = ranking.runs[ranking.runs["setting"].isin(best.index) & (ranking.runs["step"] > 0)]
    if runs.empty:
        return
    y, title = progress_column(ranking, settings), ranking.names.problem_label(best.index[0])
    what = style.NAMES.get(y, y).capitalize()
    band = ""
    if best["runs"].max() > 1:
        over = "folds and seeds" if best["folds"].any() else "seeds"
        band = f" Lines are medians over {over}, and bands run from 10% to 90%."
    # Where steps are passes in another unit, one figure with two scales says it all.
    pace = (runs["step"] / runs["passes"]).to_numpy()
    same_pace = bool(np.isfinite(pace).all() and np.allclose(pace, pace[0], rtol=0.01))
    shown_best = "each method at its best setting"
    clocks = ["passes"] if same_pace else ["passes", "step"]
    figures = [(f"convergence_{x}", best, x, shown_best) for x in clocks]
    if _filled(settings, "seconds"):
        timed = ranking.best_of(settings[settings["seconds"].notna()])
        figures.append(("convergence_seconds", timed, "seconds", shown_best))
    if len(best) < len(settings) <= MAX_COMPARED:
        figures.append(("convergence_all", settings, "passes", "for every setting"))
    for name, shown, x, which in figures:
        ax = style.axes()
        entries = draw(ax, ranking, shown, x, y, problem=False)
        ax.grid(True)
        drawn = runs if shown is best else ranking.runs[ranking.runs["setting"].isin(shown.index)]
        if x == "passes" and (drawn["step"] == drawn["passes"]).all():
            ax.set_xlabel("steps" + " (one pass over the data each)" * int(drawn["n"].any()))
        elif name == "convergence_passes" and same_pace:
            style.top_axis(ax, pace[0], "steps")
        caption = f"{what} against {style.NAMES.get(x, x)}, {which}.{band}"
        if y == "grad_norm" and CONSTRAINT_KEY in ranking.written[best.index[0]]:
            caption += " Under a constraint it is the length of a projected step of size 1."
        if shown["diverged"].any():
            caption += " A diverged run counts as infinitely bad."
        if entries:
            yield style.picture(name, caption, ax, entries, title)


def progress_column(ranking: Ranking, settings: pd.DataFrame) -> str:
    """The gap, or else the gradient's norm if that falls to 0 where these runs are heading."""
    if _filled(settings, "gap"):
        return "gap"
    written = [ranking.written[i] for i in settings.index]
    if any(each.get("loss") in KINKED or each.get("use") in OTHER_AIMS for each in written):
        return "objective"
    return "grad_norm"


def draw(
    ax: Axes, ranking: Ranking, settings: pd.DataFrame, x: str, y: str, problem: bool
) -> list[Entry]:
    """Draws a band for each setting, and returns what the legend should say."""
    runs = ranking.runs[ranking.runs["counted"] & ranking.runs["setting"].isin(settings.index)]
    curves = Bands(ranking.stored.table("curves"), runs, x, y)
    members = runs.groupby("setting").indices
    with_y = {i: band for i in settings.index if (band := curves.band(members[i]))}
    bands = {i: band for i, band in with_y.items() if np.isfinite(band.x).any()}
    if not bands:
        return []
    limits = scale_y(ax, y, list(bands.values()), gap_floor(runs), cap=_ceiling(bands.values()))
    _scale_x(ax, x, list(bands.values()))
    crowded, by_method = len(bands) > MAX_NAMED, settings["series"].is_unique
    entries: dict[Any, Entry] = {}
    bounds, own_looks = [], looks(ranking, settings)
    for place, (index, band) in enumerate(bands.items()):
        series, colour = ranking.series[index], ranking.settings["colour"].iat[index]
        look = style.look(colour) if crowded else own_looks[index]
        if crowded:
            look |= {"marker": "", "linewidth": 0.6, "alpha": 0.5}
            (line,) = ax.plot(band.x, band.median.clip(*limits), **look)
            entries.setdefault(series, (line, series))
            continue
        # Staggered, so that curves which coincide can both be seen.
        look["markevery"] = (0.03 * place, 0.18) if len(band.x) > 12 else 1
        text = legend_text(ranking, index, problem)
        entries[index] = (draw_band(ax, band, limits, look, text), text)
        if y == "gap" and x != "seconds" and (by_method or len(bands) == 1):
            bounds += _draw_bound(ax, ranking, index, band, look["color"], limits)
    ax.set_xlabel(style.NAMES.get(x, x))
    for column, had, kept in (y, settings.index, with_y), (x, with_y, bands):
        drawn = {ranking.series[i] for i in kept}
        # A method that is missing altogether needs only its name.
        missing = (
            legend_text(ranking, i, problem) if ranking.series[i] in drawn else ranking.series[i]
            for i in had
            if i not in kept
        )
        if absent := list(dict.fromkeys(missing)):
            text = f"not drawn, with no {column}: {words.listed(absent, 2, counted=True)}"
            bounds.append((Line2D([], [], linestyle="none"), text))
    return [*list(entries.values())[:MAX_NAMED], *bounds]


def looks(ranking: Ranking, settings: pd.DataFrame) -> dict[int, dict[str, Any]]:
    """A method's best line here has the method's look, and its other lines have spare ones."""
    leading = ranking.ranked[ranking.ranked.index.isin(settings.index)].drop_duplicates("series")
    own, methods = leading["colour"].to_dict(), ranking.settings["colour"].max() + 1
    # Once the palette is used up, an absent method's colour is better than one on this plot.
    order = chain(
        range(methods, len(style.COLOURS)), range(methods), count(max(methods, len(style.COLOURS)))
    )
    spare = (colour for colour in order if colour not in own.values())
    return {i: style.look(own[i] if i in own else next(spare)) for i in settings.index}


def legend_text(ranking: Ranking, index: int, problem: bool) -> str:
    setting, label = ranking.settings.loc[index], ranking.names.label(index, problem)
    text = words.plain(setting["series"] + (f": {label}" if label else ""))
    for fate in ("diverged", "interrupted"):
        if setting[fate]:
            share = f"{setting[fate]} of {setting['runs']} " * int(setting["runs"] > 1)
            text += f" ({share}{fate})"
    return text


def draw_band(
    ax: Axes, band: Band, limits: tuple[float, float], look: dict[str, Any], label: str
) -> Any:
    if (band.low < band.high).any():
        low, high = band.low.clip(*limits), band.high.clip(*limits)
        ax.fill_between(band.x, low, high, color=look["color"], alpha=0.2, linewidth=0)
    return ax.plot(band.x, band.median.clip(*limits), label=label, **look)[0]


def gap_floor(runs: pd.DataFrame) -> float:
    """The smallest gap that means anything: the optimum's own error, or rounding."""
    known = runs[["optimum", "optimum_error"]].abs().min().fillna(0)
    return max(known["optimum"] * np.finfo(float).eps, known["optimum_error"])


def scale_y(
    ax: Axes, y: str, bands: Sequence[Band], floor: float, cap: float = np.inf
) -> tuple[float, float]:
    """Fits the axis to the values up to `cap`, and returns the limits to clip them to for drawing.

    A diverged value is clipped to somewhere off the plot, and a gap below `floor` to the floor.
    """
    values = np.concatenate([part for band in bands for part in (band.low, band.median, band.high)])
    values = values[np.abs(values) < WORST * 1e-30]
    positive = values[values > 0]
    if y in VANISHING and len(positive):
        floor = floor if y == "gap" else 0.0
        values = values.clip(floor or positive.min())
    low, high = (values.min(), min(values.max(), cap)) if len(values) else (0.0, 1.0)
    high = max(low, high)
    ax.set_ylabel(style.NAMES.get(y, y))
    if low > 0 and y not in MAXIMISED and (y in VANISHING or high > 10 * low):
        margin = max((high / low) ** 0.05, 1.05)
        ax.set_yscale("log")
        ax.set_ylim(low / margin, high * margin)
        return low, high * margin**20
    margin = 0.05 * (high - low) or 0.05 * abs(high) or 0.05
    ax.set_ylim(low - margin, high + margin)
    return low - 20 * margin, high + 20 * margin


def _ceiling(bands: Iterable[Band]) -> float:
    """A run on its way to overflow leaves by the top, and does not flatten the others."""
    start = max(abs(band.high[0]) for band in bands)
    return 1e3 * start if 0 < start < WORST * 1e-30 else np.inf


def _scale_x(ax: Axes, x: str, bands: Sequence[Band]) -> None:
    if x not in CLOCKS:
        return
    ends = np.array([np.nanmax(band.x, initial=0) for band in bands])
    longest = bands[int(ends.argmax())].x
    recorded_on_log = len(longest) > 8 and np.median(longest) < 0.15 * ends.max()
    if (recorded_on_log or ends.max() > 100 * ends.min() > 0) and ends.max() > 0:
        ax.set_xscale("log", nonpositive="mask")
    elif ends.max() > 0:
        ax.set_xlim(-0.01 * ends.max(), 1.02 * ends.max())


def _draw_bound(
    ax: Axes, ranking: Ranking, index: int, band: Band, colour: str, limits: tuple[float, float]
) -> list[Entry]:
    runs = ranking.runs_of(index)
    if ranking.written[index].get("use") != "gd" or not runs["passes"].max() > 0:
        return []
    curves = ranking.stored.rows("curves", runs["run_id"])
    start_gap = curves["gap"][curves["step"] == 0].max()
    # Whole steps, spread to suit a linear axis and a log one.
    last = runs["step"].max()
    steps = np.union1d(np.linspace(0, last, 200).round(), np.geomspace(1, last, 100).round())
    bound = gd_bound(ranking.written[index], runs, start_gap, steps)
    if bound is None:
        return []
    x = steps * band.x[-1] / steps[-1]
    (line,) = ax.plot(x, bound.clip(*limits), color=colour, linestyle=":", linewidth=1.1)
    return [(line, f"theory's bound for {ranking.series[index]}")]


def _filled(table: pd.DataFrame, column: str) -> bool:
    return column in table and bool(table[column].notna().any())
