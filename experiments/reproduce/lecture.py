"""The lecture's pictures. It gives no data, so these show its shapes on data of our own."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import gdlab
from experiments.reproduce.drawing import contours, trail
from experiments.reproduce.studies import CONFIGS, Finding, curve, first_runs, path, study

USPS = ("data={name: features.train, test: features.test, label: 0, classes: [1, 5], positive: 1}",)


def step_sizes(figure: Figure) -> list[Finding]:
    results = study("lecture/step-sizes")
    runs = first_runs(results)
    shown = {"too small": "still far off", "too large": "bounces", "proportional": "arrives"}
    for colour, (ax, name) in enumerate(
        zip(figure.subplots(1, 3, sharey=True), shown, strict=True)
    ):
        run = runs.loc[name]
        _landscape(ax)
        trail(ax, path(results, run["run_id"]), colour)
        ax.set_title(f"{name}: η = {run['learning_rate']:g}, {run['step']} steps")
        ax.label_outer()
    figure.set_figheight(2.9)
    return [Finding(f"final gap, {name}", runs["gap"][name], shown[name]) for name in shown]


def gd_and_sgd(figure: Figure) -> list[Finding]:
    results = study("lecture/gd-and-sgd")
    left, right = figure.subplots(1, 2)
    _landscape(left)
    for colour, run_id in enumerate(first_runs(results)["run_id"]):
        trail(left, path(results, run_id), colour)
    results.plot(x="passes", y="gap", ax=right)
    gd = curve(results, first_runs(results)["run_id"]["gd"])["gap"]
    sgd = results.runs[results.runs["method"] == "sgd"]["gap"]
    return [
        Finding("gap of GD after 10 passes", gd[10], "a smooth path to the minimum"),
        Finding("gap of GD after 3 passes", gd[3]),
        Finding("median gap of SGD after 3 passes", sgd.median(), "a rough path, at less cost"),
    ]


def single_valley(figure: Figure) -> list[Finding]:
    results = study("lecture/single-valley")
    left, right = figure.subplots(1, 2)
    _landscape(left)
    paths = [path(results, run_id) for run_id in results.runs["run_id"]]
    for run_id, weights in zip(results.runs["run_id"], paths, strict=True):
        trail(left, weights, 0)
        right.semilogy(curve(results, run_id)["gap"][:61], color="C0", linewidth=1)
    right.set(xlabel="steps", ylabel="gap to the optimum")
    spread = np.ptp([weights[-1] for weights in paths], axis=0).max()
    return [Finding(f"spread of the final weights, {len(paths)} starts", spread, "one valley")]


def local_valley(figure: Figure) -> list[Finding]:
    results = study("lecture/local-valley")
    left, right = figure.subplots(1, 2, sharex=True)
    grid = np.linspace(-2, 3.5, 600)
    left.plot(grid, _mean_loss("two-valleys", grid[:, None], "squared"), color="grey")
    left.set(xlabel="weight", ylabel="mean squared error")
    ends = results.runs.merge(results.weights, on="run_id")
    for colour, (name, runs) in enumerate(ends.groupby("method")):
        left.plot(runs["weight"], runs["loss"], "os"[colour], markersize=5, label=f"{name} ends")
        for run_id in runs["run_id"]:
            steps = curve(results, run_id).index
            right.plot(path(results, run_id), steps, color=f"C{colour}", linewidth=0.6)
    left.legend()
    right.set(xlabel="weight", ylabel="steps")
    loss = ends.groupby("method")["loss"].median()
    escaped = (ends["weight"] > 1).groupby(ends["method"]).mean()
    return [
        Finding("final loss of GD", loss["gd"], "stays in the nearest valley"),
        Finding("median final loss of SGD", loss["sgd"], "can leave it"),
        Finding("share of SGD's seeds in the deeper valley", escaped["sgd"]),
    ]


def squared_error(figure: Figure) -> list[Finding]:
    results = study("lecture/squared-error")
    *planes, right = figure.subplots(1, 3)
    findings = []
    shown = {"cross_entropy": "easy to minimise", "squared": "harder"}
    for colour, (name, run_id) in enumerate(zip(shown, results.runs["run_id"], strict=True)):
        _landscape(planes[colour], name)
        trail(planes[colour], path(results, run_id), colour)
        planes[colour].set_title(name.replace("_", "-"))
        # The squared error has no certified optimum, so both are measured from where they end.
        loss = curve(results, run_id)["loss"]
        left_to_go = (loss - loss.iloc[-1]) / (loss[0] - loss.iloc[-1])
        right.plot(left_to_go[:61], "os"[colour] + "-", label=planes[colour].get_title())
        steps = (left_to_go < 0.1).idxmax()
        findings.append(Finding(f"steps for 90% of the fall, {name}", steps, shown[name]))
    right.set(xlabel="steps", ylabel="share of the fall still to come")
    right.legend()
    figure.set_figheight(2.8)
    return findings


def digits(figure: Figure) -> list[Finding]:
    return _classifiers(figure, study("lecture/digits"), {})


def usps(figure: Figure) -> list[Finding]:
    results = study("lecture/digits", *USPS)
    computed = {"logistic regression": ("6/1,561 = 0.00384", "8/424 = 0.0189")}
    weights = path(results, first_runs(results)["run_id"]["logistic regression"])[-1]
    known = {"intercept": "9.590064", "intensity": "9.944324", "symmetry": "4.530430"}
    return _classifiers(figure, results, computed) + [
        Finding(f"its weight, {name}", weight, computed=known[name], digits=7)
        for name, weight in zip(known, weights, strict=True)
    ]


def _classifiers(
    figure: Figure, results: gdlab.Results, computed: dict[str, tuple[str, str]]
) -> list[Finding]:
    shown = {"pla": "never settles", "pocket": "keeps PLA's best"}
    findings, axes = [], figure.subplots(1, 2, sharey=True)
    for name, run in first_runs(results).iterrows():
        errors = 1 - curve(results, run["run_id"])[["accuracy", "test_accuracy"]]
        for ax, column in zip(axes, errors, strict=True):
            if name in shown:
                ax.plot(errors[column], linewidth=0.4 if name == "pla" else 1.6, label=name)
            else:
                ax.plot([0, results.runs["step"].max()], [1 - run[column]] * 2, "--", label=name)
        inside, outside = computed.get(name, ("", ""))
        findings += [
            Finding(f"{name}, training error", 1 - run["accuracy"], shown.get(name, ""), inside),
            Finding(f"{name}, test error", 1 - run["test_accuracy"], "", outside),
        ]
    axes[0].set(xlabel="updates", ylabel="share of rows wrong", title="training rows", yscale="log")
    axes[0].set_yticks(ticks := [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5], map(str, ticks))
    axes[0].minorticks_off()
    axes[0].autoscale(axis="y")
    axes[1].set(xlabel="updates", title="test rows")
    figure.legend(handles=list(axes[0].lines), loc="outside lower center", ncols=4)
    return findings


def _landscape(ax: Axes, loss: str = "cross_entropy") -> None:
    contours(ax, lambda weights: _mean_loss("ten-points", weights, loss), (-8, 8), (-6, 9))


def _mean_loss(table: str, weights: np.ndarray, loss: str) -> np.ndarray:
    rows = pd.read_csv(CONFIGS / "lecture" / f"{table}.csv")
    margins = weights @ rows.drop(columns="y").mul(rows["y"], axis=0).to_numpy().T
    losses = np.logaddexp(0, -margins)
    return (np.expm1(-losses) ** 2 if loss == "squared" else losses).mean(axis=-1)
