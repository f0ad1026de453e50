"""The course's homework. Each random exercise is one sweep over 1,000 targets."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.reproduce.drawing import contours, trail
from experiments.reproduce.studies import Finding, path, study


def pla(figure: Figure) -> list[Finding]:
    runs = study("homework/pla").runs
    left, right = figure.subplots(1, 2, sharey=True)
    findings = []
    for n, key, mean, median, disagreement, computed in (
        (10, "15", "near 10", "5", "0.1", "0.109"),
        (100, "100", "near 110", "60", "0.01", "0.0135"),
    ):
        own = runs[runs["n"] == n]
        updates, wrong = own["step"], 1 - own["test_accuracy"]
        _distribution(left, updates, "updates", f"N = {n}")
        _distribution(right, wrong, "disagreement with the target", f"N = {n}")
        findings += [
            Finding(f"N = {n}, mean updates", updates.mean(), f"about {key}", mean),
            Finding(f"N = {n}, median updates", updates.median(), "", median),
            Finding(f"N = {n}, targets cut off unsolved", (own["status"] != "converged").sum()),
            Finding(f"N = {n}, mean disagreement", wrong.mean(), disagreement, computed),
        ]
    left.set_xscale("log")
    left.legend()
    return findings


def least_squares(figure: Figure) -> list[Finding]:
    errors = 1 - study("homework/least-squares").runs[["accuracy", "test_accuracy"]]
    ax = figure.subplots()
    _distribution(ax, errors["accuracy"], "share of rows wrong", "in sample")
    _distribution(ax, errors["test_accuracy"], "share of rows wrong", "out of sample")
    ax.legend()
    choice = "nearest choice 0.01"
    return [
        Finding("mean error in sample", errors["accuracy"].mean(), choice, "0.0395"),
        Finding("mean error out of sample", errors["test_accuracy"].mean(), choice, "0.0487"),
    ]


def sgd(figure: Figure) -> list[Finding]:
    runs = study("homework/sgd").runs
    loss, epochs = runs["test_loss"], runs["passes"]
    left, right = figure.subplots(1, 2, sharey=True)
    for ax, values, name, key in ((left, loss, "test loss", 0.1), (right, epochs, "epochs", 350)):
        _distribution(ax, values, name, "gdlab")
        ax.axvline(key, color="C1", linestyle="--", label="the course's key")
    left.legend()
    return [
        Finding("mean test loss", loss.mean(), "0.100", "0.102"),
        Finding("its standard deviation", loss.std(), "", "0.011"),
        Finding("mean epochs", epochs.mean(), "350", "341"),
        Finding("their standard deviation", epochs.std(), "", "46"),
    ]


def surface(figure: Figure) -> list[Finding]:
    results = study("homework/surface")
    run = results.runs.iloc[0]
    weights = path(results, run["run_id"])
    left, right = figure.subplots(1, 2)

    def error(w: np.ndarray) -> np.ndarray:
        u, v = np.moveaxis(w, -1, 0)
        return (u * np.exp(v) - 2 * v * np.exp(-u)) ** 2

    contours(left, error, (-0.6, 1.2), (-0.6, 1.2))
    trail(left, weights, 0)
    left.set(xlabel="u", ylabel="v")
    results.plot(x="step", y="objective", ax=right)
    return [
        Finding("steps to fall below 1e-14", run["step"], "10"),
        Finding("final u", weights[-1, 0], "", "0.0447362903978", 12),
        Finding("final v", weights[-1, 1], "", "0.0239587140991", 12),
    ]


def _distribution(ax: Axes, values: pd.Series, name: str, label: str) -> None:
    ax.ecdf(values, label=label)
    ax.set(xlabel=name, ylabel="share of targets at or below")
    ax.label_outer()
