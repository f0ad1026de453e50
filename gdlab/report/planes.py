"""Pictures that need two dimensions: paths over the loss contours, and the decision boundary."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from gdlab import words
from gdlab.report import curves, style
from gdlab.report.style import Entry, Picture
from gdlab.results import labels
from gdlab.results.conventions import CONSTRAINT_KEY
from gdlab.results.geometry import class_scores, monomials, path_of
from gdlab.results.selection import Ranking

MAX_FRAMES = 40
GRID = 250
CLASS_COLOURS = ("#555555", "#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#0072B2", "#D55E00")
# With two classes each method has a boundary, so colour is left to the methods.
TWO_CLASSES = ("#222222", "#999999")


@dataclass(frozen=True)
class Scene:
    """A picture of where the runs ended, which `show` can wind back to an earlier step."""

    picture: Picture
    steps: np.ndarray
    show: Callable[[float], None]


def scenes(ranking: Ranking) -> Iterator[Scene]:
    for name, draw in (("contours", _contours), ("points", _boundary)):
        run = ranking.featured(name)
        if run is not None:
            yield draw(ranking, run, ranking.stored.rows(name, [run["run_id"]]))


def animation(scene: Scene) -> bytes | None:
    """A GIF of the scene from its first step to its last, where the iterates were kept."""
    if len(scene.steps) < 2:
        return None
    figure = scene.picture.figure
    figure.set_dpi(130)
    clock = figure.text(0.02, 0.985, "", va="top", fontsize=8)
    frames = []
    chosen = np.unique(np.linspace(0, len(scene.steps) - 1, MAX_FRAMES).round().astype(int))
    for step in scene.steps[chosen]:
        scene.show(step)
        clock.set_text(f"step {step:,}")
        frames.append(style.raster(figure).quantize(method=2))
    gif = io.BytesIO()
    pauses = [min(500, 5000 // len(frames))] * (len(frames) - 1) + [2000]
    frames[0].save(gif, "gif", save_all=True, append_images=frames[1:], duration=pauses, loop=0)
    return gif.getvalue()


def _contours(ranking: Ranking, run: pd.Series, grid: pd.DataFrame) -> Scene:
    side = math.isqrt(len(grid))
    u, v, value = (grid[name].to_numpy().reshape(side, side) for name in ("x", "y", "objective"))
    ax = style.axes(height=3.6, left=1.05, right=0.75)
    finite = value[np.isfinite(value)]
    # Levels that enclose evenly growing radii, which shows the valley's floor and its walls alike.
    levels = np.unique(np.quantile(finite if len(finite) else 0, np.linspace(0.04, 0.98, 14) ** 2))
    if len(levels) > 1:
        lines = ax.contour(u, v, value, levels, colors="#b0b0b0", linewidths=0.6, linestyles="-")
        ax.clabel(
            lines, levels[1::3], fontsize=6, colors=style.GREY, fmt=lambda x: labels.number(x, 3)
        )
    ax.set(xlim=(u.min(), u.max()), ylim=(v.min(), v.max()))
    reach = 100 * max(np.abs(u).max(), np.abs(v).max())
    paths, entries = [], []
    for look, text, other in _compared(ranking, run):
        steps, weights = path_of(ranking.stored, other["run_id"])
        weights = np.where(np.abs(weights) < 1e100, weights, np.nan)
        weights /= np.maximum(1, np.abs(weights).max(axis=1, initial=0, keepdims=True) / reach)
        if len(steps):
            look |= {"linewidth": 1.1, "markersize": 2.5, "markevery": max(1, len(steps) // 40)}
            (line,) = ax.plot(*weights.T, **look)
            paths.append((line, steps, weights))
            entries.append((line, text))
    if paths:
        starts = np.array([weights[0] for *_, weights in paths])
        entries.append(
            (ax.plot(*starts.T, "ko", markerfacecolor="white", markersize=5)[0], "start")
        )
    if (optimum := _optimum(ranking, run)) is not None:
        entries.append((ax.plot(*optimum, "k*", mfc="white", ms=9, mew=0.7)[0], "optimum"))
    names = ranking.stored.rows("weights", [run["run_id"]])["feature"]
    ax.set_xlabel(f"weight: {words.plain(names.iat[0], 40)}")
    ax.set_ylabel(f"weight: {words.plain(names.iat[1], 40)}")

    def show(step: float) -> None:
        for line, steps, weights in paths:
            line.set_data(*weights[steps <= step].T)

    caption = "Contours of the objective, and each run's path through its recorded steps."
    if CONSTRAINT_KEY in ranking.written[run["setting"]]:
        caption += " The contours are drawn only where the constraint holds."
    picture = style.picture(
        "contours", caption, ax, entries, ranking.names.problem_label(run["setting"])
    )
    return Scene(picture, _union([steps for _, steps, _ in paths]), show)


def _optimum(ranking: Ranking, run: pd.Series) -> np.ndarray | None:
    """The minimiser is not stored, but a run on the same rows may have reached it."""
    runs = ranking.companions(run)
    reached = runs[
        runs["optimum_distance"].notna() & (runs["gap"].abs() <= 1e-9 * runs["optimum"].abs())
    ]
    if reached.empty:
        return None
    closest = reached.sort_values("gap")["run_id"].iat[0]
    return ranking.stored.rows("weights", [closest])["weight"].to_numpy()


def _boundary(ranking: Ranking, run: pd.Series, points: pd.DataFrame) -> Scene:
    classes = ranking.classes(run)
    ax = style.axes(height=3.6, left=1.05, right=0.75)
    entries = _scatter(ax, points, classes)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    u, v = np.meshgrid(np.linspace(*ax.get_xlim(), GRID), np.linspace(*ax.get_ylim(), GRID))
    columns = monomials(np.column_stack([u.ravel(), v.ravel()]), int(points["degree"].iat[0]))
    models = []
    for look, text, other in _compared(ranking, run):
        table = ranking.stored.rows("weights", [other["run_id"]])
        if other["status"] != "diverged" and (
            len(classes) <= 2 or other["run_id"] == run["run_id"]
        ):
            models.append((look, table, *path_of(ranking.stored, other["run_id"])))
            if len(classes) <= 2:
                entries.append((Line2D([], [], color=look["color"], linewidth=1.4), text))
    drawn: list[Artist] = []

    def show(step: float) -> None:
        while drawn:
            drawn.pop().remove()
        for look, table, steps, path in models:
            past = path[steps <= step]
            weights = past[-1] if len(past) else table["weight"].to_numpy()
            scores = class_scores(columns, table, weights, len(classes))
            if len(classes) > 2:
                drawn.append(_regions(ax, scores))
            elif scores.min() < 0 < scores.max():
                line = {"colors": look["color"], "linewidths": 1.4, "zorder": 3}
                drawn.append(ax.contour(u, v, scores[:, 1].reshape(u.shape), [0], **line))

    show(np.inf)
    features = ranking.data_of(run).get("features") or ["x1", "x2"]
    ax.set(xlabel=words.plain(features[0], 50), ylabel=words.plain(features[1], 50))
    sample = " (a sample)" if len(points) < run["n"] else ""
    prepared = ranking.data_of(run).get("prepared")
    state = f", {words.plain(prepared)}," if prepared else ""
    caption = f"The training rows{sample}{state} and the decision boundary."
    title = (
        ranking.names.title(run)
        if len(classes) > 2
        else ranking.names.problem_label(run["setting"])
    )
    picture = style.picture("boundary", caption, ax, entries, title)
    return Scene(picture, _union([steps for _, _, steps, _ in models]), show)


def _regions(ax: Axes, scores: np.ndarray) -> Artist:
    colours = to_rgba_array([_class_colour(k) for k in range(scores.shape[1])], alpha=0.18)
    image = colours[scores.argmax(axis=1)].reshape(GRID, GRID, 4)
    extent = (*ax.get_xlim(), *ax.get_ylim())
    return ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="none")


def _scatter(ax: Axes, points: pd.DataFrame, classes: list[str]) -> list[Entry]:
    entries: list[Entry] = []
    size = float(np.clip(50 / math.sqrt(len(points)), 2, 5))
    for k, rows in points.groupby("label"):
        marker = style.MARKERS[k % len(style.MARKERS)]
        fill = "none" if k % 2 == 0 else "full"
        (line,) = ax.plot(
            rows["x"],
            rows["y"],
            marker,
            c=_class_colour(k) if len(classes) > 2 else TWO_CLASSES[k],
            ms=size,
            mew=0.7,
            fillstyle=fill,
            alpha=0.75,
        )
        entries.append((line, f"class {classes[k] if k < len(classes) else k}"))
    return entries[: curves.MAX_NAMED]


def _compared(ranking: Ranking, run: pd.Series) -> Iterator[tuple[dict, str, pd.Series]]:
    companions = ranking.companions(run)
    looks = curves.looks(ranking, ranking.settings.loc[companions["setting"]])
    for _, other in companions.iterrows():
        yield looks[other["setting"]], curves.legend_text(ranking, other["setting"], False), other


def _class_colour(k: int) -> str:
    return CLASS_COLOURS[k % len(CLASS_COLOURS)]


def _union(steps: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, int), *steps]).astype(int))
