"""How the outcome depends on the settings: step size, penalty, and two settings at once."""

from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from gdlab import words
from gdlab.report import curves, labels, style
from gdlab.report.bands import Band, final_band
from gdlab.report.selection import ACROSS_PROBLEMS, MAXIMISED, Ranking
from gdlab.report.style import Entry, Picture

RATE_KEYS = ("learning_rate", "learning_rate.init_value", "learning_rate.peak_value")
MAX_HEAT_MAPS = 3
MAX_CELLS = 1_000_000
MAX_MARKED = 40


def step_size(ranking: Ranking, settings: pd.DataFrame) -> Iterator[Picture]:
    """One problem's final gap against step size, with other settings at the method's best."""
    y, lines = curves.progress_column(settings), {}
    settings, left_out = settings[~settings["partial"]], []
    for index in ranking.best_of(settings).index[: curves.MAX_NAMED]:
        for key in RATE_KEYS:
            rates = ranking.resolved(_differing_only_in(ranking, settings, index, [key]), key)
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
    bands = {index: final_band(ranking.runs, rates, y) for index, rates in lines.items()}
    runs = ranking.runs[ranking.runs["setting"].isin(settings.index)]
    start = ranking.stored.rows("curves", runs["run_id"][:1])[y].head(1).abs().max()
    cap = 1e3 * start if start > 0 else np.inf
    limits = curves.scale_y(ax, y, list(bands.values()), curves.gap_floor(runs), cap)
    entries: list[Entry] = []
    fates = {"x": settings["diverged"], "^": ranking.worsened}
    marked: dict[int, list[str]] = {}  # each method has a row of marks along the top
    for index, band in bands.items():
        series = settings.at[index, "series"]
        others = (
            k
            for k in ranking.names.swept[series]
            if k not in (*RATE_KEYS, *ranking.names.problem_keys)
        )
        held = labels.describe(ranking.written[index], others)
        entries.append(_line(ax, ranking, index, band, limits, f": {held}" if held else ""))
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
    name = style.NAMES.get(y, y)
    ax.set(xlabel="step size", ylabel=f"final {name}")
    ax.grid(True)
    caption = f"Final {name} against step size, with each method's other settings at their best."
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


def penalty(ranking: Ranking) -> Iterator[Picture]:
    """Held-out loss against each swept penalty, for the leading data set."""
    leader = ranking.leaders().index[0]
    for key in ("l2", "l1"):
        if key not in ranking.names.problem_keys:
            continue
        rivals = ranking.best_of(ranking.settings)
        rivals = rivals[rivals["test_loss"].notna() & ~rivals["partial"]]
        rivals = _differing_only_in(
            ranking, rivals, leader, [key], among=ranking.names.problem_keys
        )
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
        if leader in values.index and rivals.at[leader, "select"] in ACROSS_PROBLEMS:
            chosen = ax.axvline(values[leader], color=style.GREY, linewidth=0.8, linestyle="--")
            shown = labels.value(ranking.written[leader].get(key, 0))
            entries.append((chosen, f"selected: {key}={shown}"))
        if len(positive) < len(values):
            ticks, texts = style.log_ticks(positive.min() / 1.5, positive.max() * 1.5)
            ax.set_xticks([zero, *ticks], ["0", *texts])
            ax.minorticks_off()
        ax.set_xlabel(f"{key} penalty")
        ax.grid(True)
        caption = f"Held-out loss against the {key} penalty, each method at its best setting."
        if rivals["runs"].max() > 1:
            caption += " Lines are means over folds and seeds, and bands run from 10% to 90%."
        yield style.picture(f"penalty_{key}", caption, ax, entries)


def heat_maps(ranking: Ranking) -> Iterator[Picture]:
    """For the leading methods that sweep two settings, the outcome over both."""
    settings = ranking.settings
    winners = ranking.best.sort_values("edition", ascending=False, kind="stable")
    winners = winners.drop_duplicates("series")
    drawn = 0
    for index, winner in winners.iterrows():
        own = settings[(settings["series"] == winner["series"]) & ~settings["partial"]]
        own = own[own["edition"] == winner["edition"]]
        measure = winner["select"]
        if measure in ("objective", "gap"):
            measure = curves.progress_column(own)
        if measure != "gap":
            own = own[own["contest"] == winner["contest"]]
        written = [ranking.written[i] for i in own.index]
        sizes = {key: len({repr(w.get(key)) for w in written}) for key in labels.differing(written)}
        keys = sorted(sizes, key=lambda key: -sizes[key])[:2]
        if len(keys) < 2 or sizes[keys[0]] * sizes[keys[1]] > MAX_CELLS or drawn == MAX_HEAT_MAPS:
            continue
        cells = _differing_only_in(ranking, own, index, keys)
        if len(cells) >= 4 and cells[measure].notna().any():
            drawn += 1
            held = labels.describe(ranking.written[index], (k for k in sizes if k not in keys))
            title = winner["series"] + (f": {held}" if held else "")
            yield _heat_map(ranking, cells, keys, measure, title)


def _heat_map(
    ranking: Ranking, cells: pd.DataFrame, keys: list[str], measure: str, title: str
) -> Picture:
    ax = style.axes(left=1.0, right=1.15)
    places = []
    for axis, key in zip((ax.xaxis, ax.yaxis), keys, strict=True):
        written = [ranking.written[i].get(key) for i in cells.index]
        numbers = ranking.resolved(cells, key)
        order = np.arange(len(cells)) if numbers is None else np.argsort(numbers.to_numpy())
        codes, _ = pd.factorize(np.array([repr(written[i]) for i in order], dtype=object))
        places.append(codes[np.argsort(order)])
        firsts = order[np.unique(codes, return_index=True)[1]]
        ticks = range(0, len(firsts), -(-len(firsts) // (6 if axis is ax.xaxis else 10)))
        axis.set_ticks(ticks, [_cell_label(written[firsts[tick]], key) for tick in ticks])
        axis.set_label_text(words.plain(style.NAMES.get(key, key), 40))
    column, row = places
    lost = (cells["diverged"] > 0).to_numpy()
    values = cells[measure].mask(lost).to_numpy()
    if measure == "gap":
        values = values.clip(curves.gap_floor(ranking.runs) or 1e-300)
    sound = values[np.isfinite(values)]
    log = len(sound) > 0 and sound.min() > 0 and sound.max() > 10 * sound.min()
    grid = np.full((row.max() + 1, column.max() + 1), np.nan)
    grid[row, column] = np.log10(values) if log else values
    # A few runs that blew up would otherwise leave one colour for all the rest.
    low, middle, high = (
        np.quantile(grid[np.isfinite(grid)], [0, 0.5, 1]) if len(sound) else (0,) * 3
    )
    top = high if measure in MAXIMISED else min(high, middle + max(4 * (middle - low), 3 * log))
    top = top if top > low else high
    colours = matplotlib.colormaps["viridis" if measure in MAXIMISED else "viridis_r"]
    image = ax.imshow(
        grid,
        colours.with_extremes(bad="#dddddd"),
        Normalize(low, top),
        aspect="auto",
        interpolation="none",
        origin="lower",
    )
    bar = style.colour_bar(ax, image, f"final {style.NAMES.get(measure, measure)}", top < high)
    if log and top > low:
        powers, texts = style.log_ticks(10.0**low, 10.0**top)
        bar.set_ticks(np.log10(powers).tolist(), labels=texts)
    entries: list[Entry] = []
    if lost.any():
        # Grey alone also means a pair of values that was not run.
        crossed = lost & (max(grid.shape) <= MAX_MARKED)
        (crosses,) = ax.plot(column[crossed], row[crossed], "kx", markersize=4, mew=0.7)
        entries.append((crosses if crossed.any() else Patch(color="#dddddd"), "diverged"))
    won = cells.index.isin(ranking.best.index) & ~lost
    if won.any():
        size = 9 if won.sum() <= MAX_MARKED else 4
        (stars,) = ax.plot(column[won], row[won], "k*", ms=size, mfc="white", mew=size / 13)
        entries.append((stars, "selected"))
    caption = f"Mean final {style.NAMES.get(measure, measure)} over {keys[0]} and {keys[1]}."
    return style.picture("heat_map", caption, ax, entries, title)


def _cell_label(written: object, key: str) -> str:
    if written is None:
        return "0" if key in ("l1", "l2") else "default"
    return (
        labels.number(written, 2)
        if type(written) is float
        else words.plain(labels.value(written), 10)
    )


def _differing_only_in(
    ranking: Ranking,
    settings: pd.DataFrame,
    index: int,
    keys: list[str],
    among: list[str] | None = None,
) -> pd.DataFrame:
    """The settings that equal the one at `index` except in `keys`.

    With `among`, only those keys are compared, and other methods count too.
    """
    model, reference = ranking.written[index], ranking.settings.loc[index]
    settings = settings[settings["edition"] == reference["edition"]]
    if among is None:
        settings = settings[settings["series"] == reference["series"]]
        among = ranking.names.swept[reference["series"]]
    fixed = [key for key in among if key not in keys]
    same = [all(ranking.written[i].get(k) == model.get(k) for k in fixed) for i in settings.index]
    return settings[np.array(same, dtype=bool)]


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
