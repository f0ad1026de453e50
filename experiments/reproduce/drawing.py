"""The look that the reproductions' figures share with the report's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "pdf.fonttype": 42,
}


@contextmanager
def blank_figure() -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE):
        yield Figure((8, 3.3), dpi=150, layout="constrained")


def contours(
    ax: Axes, function: Callable[[np.ndarray], np.ndarray], *ranges: tuple[float, float]
) -> None:
    """Of a function of two weights, which takes them along its last axis."""
    u, v = np.meshgrid(*(np.linspace(*ends, 120) for ends in ranges))
    values = np.asarray(function(np.stack([u, v], axis=-1)))
    levels = np.quantile(values, np.linspace(0.05, 0.97, 12) ** 2)
    ax.contour(u, v, values, levels, colors="#c0c0c0", linewidths=0.6)
    ax.set(xlabel="first weight", ylabel="second weight", aspect="equal")


def trail(ax: Axes, weights: np.ndarray, colour: int, label: str | None = None) -> None:
    """A run's path, from an open circle at its start."""
    ax.plot(*weights.T, "o-", color=f"C{colour}", linewidth=1, markersize=2.2, label=label)
    ax.plot(*weights[0], "ko", markerfacecolor="white", markersize=5)
