"""How every figure looks, and how it becomes a PNG and a PDF.

Margins are fixed and tick labels are plain text, because layout engines and mathtext cost more
than all the rest of the drawing.
"""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from gdlab import words
from gdlab.results import labels

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvP*h<>p"
DASHES = ("-", (0, (5, 1.5)), (0, (5, 1, 1, 1)))
GREY = "#555555"
WIDTH, PLOT_HEIGHT, DPI = 5.5, 2.8, 200
LEGEND_CHARACTERS = 84
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
NAMES = {
    "gap": "gap to the optimum",
    "passes": "passes over the data",
    "step": "steps",
    "loss": "training loss",
    "accuracy": "training accuracy",
    "grad_norm": "gradient norm",
    "test_loss": "held-out loss",
    "test_accuracy": "held-out accuracy",
    "learning_rate": "step size",
    "step_size": "step size",
    "relative_gap": "gap, relative to the first",
    "squared_distance": "squared distance to the minimiser",
    "gradient_variance": "variance of a row's gradient",
}
SETTINGS: dict[Any, Any] = {
    "font.family": ["gdlab Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "text.parse_math": False,
    "agg.path.chunksize": 10_000,
    "pdf.fonttype": 42,  # many publishers refuse Type 3 fonts
}

# Embedding the whole of DejaVu Sans costs 0.15 s a PDF, and this small part of it 0.01 s.
fontManager.addfont(Path(__file__).with_name("font") / "sans.ttf")

Entry = tuple[Artist, str]
# Matplotlib's settings and the warning filters are the whole process's, so threads take turns.
_drawing = threading.RLock()


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


@contextmanager
def house_style() -> Iterator[None]:
    """The same figures whatever the user's matplotlibrc says."""
    with _drawing, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(SETTINGS)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def look(index: int) -> dict[str, Any]:
    """Colour and marker both tell lines apart, so that they survive printing in grey."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
        "markersize": 3.5,
        "linewidth": 1.4,
    }


def axes(height: float = PLOT_HEIGHT, left: float = 0.75, right: float = 0.2) -> Axes:
    """A plot on a figure of its own, with its margins in inches."""
    below, above = 0.48, 0.12
    total = height + below + above
    figure = Figure((WIDTH, total), dpi=DPI)
    FigureCanvasAgg(figure)
    return figure.add_axes(
        (left / WIDTH, below / total, 1 - (left + right) / WIDTH, height / total)
    )


def picture(
    name: str, caption: str, ax: Axes, entries: Sequence[Entry] = (), title: str = ""
) -> Picture:
    """Finishes a figure. Its legend goes below the plot, where it can hide no curve."""
    figure = ax.figure
    assert isinstance(figure, Figure)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.isDefault_majloc:
            _ticks(axis)
    if title:
        _grow(figure, above=0.2)
        figure.suptitle(words.plain(title, 76), y=1 - 0.06 / figure.get_figheight(), fontsize=9)
    if entries:
        texts = [words.plain(text, LEGEND_CHARACTERS) for _, text in entries]
        columns = min(len(texts), max(1, LEGEND_CHARACTERS // (max(map(len, texts)) + 8)))
        rows = math.ceil(len(texts) / columns)
        _grow(figure, below=0.04 + 0.172 * rows)
        place = {"loc": "lower center", "ncols": math.ceil(len(texts) / rows), "borderaxespad": 0.2}
        legend(figure, [handle for handle, _ in entries], texts, **place)
    return Picture(name, f"{caption} ({title})" if title else caption, figure)


def legend(owner: Any, handles: Sequence[Artist], texts: Sequence[str], **place: Any) -> None:
    # Set afterwards, since Matplotlib drops a label that starts with _ and typesets one with $.
    made = owner.legend(handles, ["-"] * len(texts), frameon=False, fontsize=8, **place)
    for shown, text in zip(made.get_texts(), texts, strict=True):
        shown.set(text=text, parse_math=False, usetex=False)


def top_axis(ax: Axes, factor: float, name: str) -> None:
    """A second scale along the top, `factor` times the one below."""
    assert isinstance(ax.figure, Figure)
    _grow(ax.figure, above=0.34)
    top = ax.secondary_xaxis(
        "top", (partial(np.multiply, factor), partial(np.multiply, 1 / factor))
    )
    top.set_xlabel(name)
    top.set_xlim(*np.multiply(ax.get_xlim(), factor))
    _ticks(top.xaxis, ax.get_xscale())


def colour_bar(ax: Axes, image: Any, name: str, open_ended: bool = False) -> Colorbar:
    box = ax.get_position()
    inset = ax.figure.add_axes((box.x1 + 0.025, box.y0, 0.025, box.height))
    bar = ax.figure.colorbar(image, inset, label=name, extend="max" if open_ended else "neither")
    bar.outline.set_visible(False)  # type: ignore[operator]
    _ticks(inset.yaxis)
    return bar


def text_width(text: str) -> float:
    """In inches, at the size of a tick label."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=8), False)[0] / 72


def log_ticks(low: float, high: float) -> tuple[list[float], list[str]]:
    first, last = math.ceil(math.log10(low) - 1e-9), math.floor(math.log10(high) + 1e-9)
    if last - first >= 2 or (last > first and not 1e-4 < low < 1e4):
        stride = math.ceil((last - first + 1) / 8)
        powers = [power for power in range(first, last + 1) if power % stride == 0]
        return [10.0**p for p in powers], ["10" + str(p).translate(SUPERSCRIPTS) for p in powers]
    steps = [step * 10.0**power for power in range(first - 1, last + 1) for step in (1, 2, 5)]
    ticks = [tick for tick in steps if low <= tick <= high]
    if len(ticks) < 3:
        unit = 10.0 ** (first - 1)
        even = unit * np.asarray(MaxNLocator(4).tick_values(low / unit, high / unit))
        ticks = even[(low <= even) & (even <= high)].tolist()
    return ticks, [labels.number(tick, 6) for tick in ticks]


def raster(figure: Figure) -> Image.Image:
    figure.canvas.draw()
    assert isinstance(figure.canvas, FigureCanvasAgg)
    return Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")


def render(figure: Figure) -> dict[str, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    raster(figure).save(png, "png", compress_level=1, dpi=(DPI, DPI))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def _ticks(axis: Axis, scale: str | None = None) -> None:
    if (scale or axis.get_scale()) == "log":
        axis.set_ticks(*log_ticks(*sorted(axis.get_view_interval())))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(FuncFormatter(lambda x, _: _tick_label(x)))


def _tick_label(x: float) -> str:
    text = labels.number(float(f"{x:.10g}") if abs(x) > 1e-14 else 0.0, 7)
    return (labels.number(x, 3) if len(text) > 9 else text).replace("-", "−")


def _grow(figure: Figure, below: float = 0.0, above: float = 0.0) -> None:
    """Adds inches to the figure, around plots that keep their size."""
    old = figure.get_figheight()
    new = old + below + above
    for ax in figure.axes:
        left, bottom, width, height = ax.get_position(original=True).bounds
        ax.set_position((left, (bottom * old + below) / new, width, height * old / new))
    figure.set_figheight(new)
