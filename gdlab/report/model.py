"""Figures of the selected model: its weights, its calibration and its mistakes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.report import style
from gdlab.report.style import Picture
from gdlab.results import labels
from gdlab.results.conventions import NETWORK_KEY
from gdlab.results.geometry import MAX_WEIGHTS, influence
from gdlab.results.selection import Ranking

MAX_CLASSES_NAMED = 12


def pictures(ranking: Ranking) -> Iterator[Picture]:
    run = ranking.featured("weights")
    # No weight of a network means anything alone.
    if run is not None and NETWORK_KEY not in ranking.written[run["setting"]]:
        table = ranking.stored.rows("weights", [run["run_id"]])
        title, prepared = ranking.names.title(run), ranking.data_of(run).get("prepared", "")
        yield _weights(table, _spreads(ranking, run), title, ranking.classes(run), prepared)
    for name, draw in (("calibration", _calibration), ("confusion", _confusion)):
        run = ranking.featured(name)
        if run is not None:
            table = ranking.stored.rows(name, [run["run_id"]])
            chose = ranking.settings.at[run["setting"], "test_chose"]
            rows = "the held-out rows that chose the model" if chose else "the test set"
            yield draw(table, ranking.names.title(run), ranking.classes(run), rows)


def _spreads(ranking: Ranking, run: pd.Series) -> np.ndarray | None:
    """The features' standard deviations, as stored with this run or another on the same data."""
    alike = ranking.runs["run_id"][ranking.runs["data_id"] == run["data_id"]]
    table = ranking.stored.rows("spreads", alike)
    if table.empty:
        return None
    return table["spread"][table["run_id"] == table["run_id"].iat[-1]].to_numpy()


def _weights(
    table: pd.DataFrame, spreads: np.ndarray | None, title: str, classes: list[str], prepared: str
) -> Picture:
    """`prepared` says what was done to the rows, if the weights are not in their own units."""
    units = f"for the rows once {words.plain(prepared)}" if prepared else "in the data's own units"
    total = len(table)
    size = table["weight"].abs().to_numpy() if spreads is None else influence(table, spreads)
    largest = np.argsort(-size, kind="stable")[:MAX_WEIGHTS]
    table = table.iloc[np.sort(largest) if total <= MAX_WEIGHTS else largest]
    names = [words.plain(feature, 30) for feature in table["feature"]]
    if len(classes) > 2:
        names = [
            f"{name} → {words.plain(c, 12)}" for name, c in zip(names, table["class"], strict=True)
        ]
    left = 0.3 + min(max(map(style.text_width, names)), 3.2)
    ax = style.axes(height=0.18 * len(table) + 0.15, left=left)
    weight, rows = table["weight"].to_numpy(), np.arange(len(table))
    caption = (
        "The weights" if total == len(table) else f"The {len(table)} largest of {total:,} weights"
    )
    caption += f", {units}, so their sizes depend on each feature's scale."
    if total > len(table) and spreads is not None:
        caption = (
            f"The {len(table)} of {total:,} weights that matter most, in order of |weight| × the "
            f"feature's standard deviation. They are drawn {units}."
        )
    error = 1.96 * table.reindex(columns=["standard_error"]).to_numpy(float)[:, 0]
    ax.hlines(rows, 0, 1, "#eeeeee", linewidth=0.6, transform=ax.get_yaxis_transform(), zorder=0)
    ax.axvline(0, color=style.GREY, linewidth=0.6)
    # Under softmax the errors are of differences between classes, not of these weights.
    if np.isfinite(error).any() and len(classes) <= 2:
        ax.hlines(rows, weight - error, weight + error, style.COLOURS[0], linewidth=1.2)
        caption += " Bars are 95% confidence intervals."
        caption += " They take the prepared features as given." * bool(prepared)
    ax.plot(weight, rows, "o", color=style.COLOURS[0], markersize=4)
    # Plain text costs a tenth of what a tick does.
    for row, name in enumerate(names):
        ax.text(
            -0.015, row, name, size=8, ha="right", va="center", transform=ax.get_yaxis_transform()
        )
    ax.set(yticks=[], ylim=(len(table) - 0.4, -0.6), xlabel="weight")
    ax.spines["left"].set_visible(False)
    return style.picture("weights", caption, ax, title=title)


def _calibration(table: pd.DataFrame, title: str, classes: list[str], rows: str) -> Picture:
    ax = style.axes(left=1.55, right=1.15)
    (diagonal,) = ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.8, linestyle="--")
    predicted, observed, n = table[["predicted", "observed", "rows"]].to_numpy().T
    # Wilson's interval, which keeps a width when a bin is all of one class.
    centre = (observed * n + 1.92) / (n + 3.84)
    half = 1.96 * np.sqrt(observed * (1 - observed).clip(0) * n + 0.96) / (n + 3.84)
    ax.vlines(predicted, centre - half, centre + half, style.COLOURS[0], linewidth=0.8)
    (line,) = ax.plot(predicted, observed, **style.look(0))
    of = words.plain(classes[1], 20) if len(classes) == 2 else "the predicted class"
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), ylabel="observed share")
    ax.set_xlabel(f"predicted probability of {of}")
    ax.grid(True)
    caption = f"Calibration on {rows}, in bins of a tenth. Bars are 95% intervals."
    entries = [(line, "the model"), (diagonal, "perfect calibration")]
    return style.picture("calibration", caption, ax, entries, title)


def _confusion(table: pd.DataFrame, title: str, classes: list[str], rows: str) -> Picture:
    k = len(classes)
    counts = np.zeros((k, k))
    counts[table["actual"], table["predicted"]] = table["rows"]
    side = 1.8 if k <= 3 else 3.0
    margin = (style.WIDTH - side) / 2
    ax = style.axes(height=side, left=margin + 0.2, right=margin - 0.2)
    ax.imshow(counts, "Blues", vmin=0, aspect="auto", interpolation="none")
    ticks = range(0, k, -(-k // MAX_CLASSES_NAMED))
    across = max(3, int(13 * side / len(ticks)))
    ax.set_xticks(ticks, [words.plain(classes[tick], across) for tick in ticks])
    ax.set_yticks(ticks, [words.plain(classes[tick], 14) for tick in ticks])
    ax.set(xlabel="predicted class", ylabel="true class")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (row, column), n in np.ndenumerate(counts if k <= MAX_CLASSES_NAMED else counts[:0]):
        if n or k <= 3:
            ink, size = "white" if n > 0.55 * counts.max() else "black", 9 if k <= 3 else 7
            ax.text(column, row, labels.number(n), ha="center", va="center", size=size, color=ink)
    caption = f"Confusion matrix on {rows}: {np.trace(counts) / counts.sum():.1%} are right."
    return style.picture("confusion", caption, ax, title=title)
