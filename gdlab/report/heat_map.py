"""How the outcome depends on two settings at once."""

from collections.abc import Iterator

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from gdlab import words
from gdlab.report import curves, style
from gdlab.report.style import Entry, Picture
from gdlab.results import labels
from gdlab.results.scoring import MAXIMISED
from gdlab.results.selection import Ranking

MAX_HEAT_MAPS = 3
MAX_CELLS = 1_000_000
MAX_MARKED = 40


def heat_maps(ranking: Ranking) -> Iterator[Picture]:
    """For the leading methods that sweep two settings, the outcome over both."""
    settings = ranking.settings
    winners = ranking.best.sort_values("edition", ascending=False, kind="stable")
    winners = winners.sort_values("superseded", kind="stable").drop_duplicates("series")
    drawn = 0
    for index, winner in winners.iterrows():
        own = settings[(settings["series"] == winner["series"]) & ~settings["partial"]]
        data = ranking.names.data
        same_data = np.array([data[i] == data[index] for i in own.index], dtype=bool)
        own = own[same_data & (own["edition"] == winner["edition"])]
        measure = winner["select"]
        if within_a_problem := measure in ("objective", "gap"):
            measure = curves.progress_column(ranking, own)
        if measure != "gap":
            own = own[own["contest"] == winner["contest"]]
        if within_a_problem and measure != "gap" and own["problem"].nunique() > 1:
            measure = winner["across"]  # since those would not compare
        written = [ranking.written[i] for i in own.index]
        sizes = {key: len({repr(w.get(key)) for w in written}) for key in labels.differing(written)}
        keys = sorted(sizes, key=lambda key: -sizes[key])[:2]
        if len(keys) < 2 or sizes[keys[0]] * sizes[keys[1]] > MAX_CELLS or drawn == MAX_HEAT_MAPS:
            continue
        cells = ranking.differing_only_in(own, index, keys)
        if len(cells) >= 4 and cells[measure].notna().any():
            drawn += 1
            held = labels.describe(ranking.written[index], (k for k in sizes if k not in keys))
            held = ", ".join(filter(None, [data[index], held]))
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
