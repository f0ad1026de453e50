"""The plot of a gradient check's Taylor remainders."""

import numpy as np
from matplotlib.figure import Figure

from gdlab.report import style
from gdlab.verify.probes import Section


def taylor_plot(section: Section) -> Figure:
    ax, entries, shown = style.axes(), [], {}
    curves = [curve for check in section.checks for curve in check.curves]
    # One of each kind of point is enough, and a failed one is the one to see.
    for name, test in sorted(curves, key=lambda curve: not curve[1].ok):
        shown["training" if "training" in name else name] = name, test
    for index, (name, test) in enumerate(shown.values()):
        remainders = np.where(test.remainders > 0, test.remainders, np.nan)
        (line,) = ax.plot(test.steps, remainders, markevery=(index, 6), **style.look(index))
        entries.append((line, f"{name}: {test}"))
    steps = curves[0][1].steps
    heights = np.concatenate([test.remainders for _, test in shown.values()])
    heights = heights[heights > 0] if (heights > 0).any() else np.array([1e-16, 1])
    low, high = max(heights.min(), heights.max() * 1e-24) / 3, heights.max() * 30
    for power, dashes, meaning in ((2, "--", "right"), (1, ":", "wrong")):
        guide = high / 3 * (steps / steps[0]) ** power
        (line,) = ax.plot(steps, guide, dashes, color=style.GREY, linewidth=0.9)
        entries.append((line, f"slope {power}: a {meaning} gradient"))
    ax.set(xscale="log", yscale="log", xlim=(steps[-1], steps[0]), ylim=(low, high))
    ax.set(xlabel="step h", ylabel="|f(w ± hv) − f(w) ∓ h ∇f·v|")
    ax.grid(True)
    return style.picture("taylor", "", ax, entries, section.title).figure
