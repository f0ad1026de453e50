"""Results from the optimisation literature."""

import numpy as np
from matplotlib.figure import Figure

from experiments.reproduce.studies import Finding, curve, first_runs, path, study

LONG_RUN = ("steps=2^18", "record={log: 200}")
HARD_MARGIN = np.array([0.5, 0.5])


def large_steps(figure: Figure) -> list[Finding]:
    results, long_run = study("papers/large-steps"), study("papers/large-steps", *LONG_RUN)
    left, right = figure.subplots(1, 2)
    findings = []
    for rate, shown, last_rise, final in (
        (4, "monotone", "0 (never)", "0.00624126"),
        (8, "oscillates", "15", "0.00306572"),
        (16, "oscillates", "12", "0.00143363"),
        (32, "oscillates", "12", "0.000111028"),
    ):
        loss, later = (
            curve(some, first_runs(some, "learning_rate")["run_id"][rate])["loss"]
            for some in (results, long_run)
        )
        scaled = rate * later.index * later
        left.loglog(loss.iloc[1:], label=f"η = {rate}")
        right.loglog(scaled.iloc[1:])
        rises = loss.index[loss.diff() > 0]
        findings += [
            Finding(f"η = {rate}, last rise at step", max(rises, default=0), shown, last_rise),
            Finding(f"η = {rate}, loss at step 1,024", loss[1024], "", final, 6),
            Finding(f"η = {rate}, η·t·loss at 2^18", scaled.iloc[-1], "bounded", "tends to 25"),
        ]
    right.axhline(25, color="grey", linestyle=":", label="1/margin² = 25")
    left.set(xlabel="steps t", ylabel="training loss")
    right.set(xlabel="steps t", ylabel="η · t · loss")
    left.legend()
    right.legend()
    return findings


def implicit_bias(figure: Figure) -> list[Finding]:
    results = study("papers/implicit-bias")
    runs = first_runs(results, "n")
    alone = curve(results, runs["run_id"][4])["objective"].iloc[1:]
    loss = curve(results, runs["run_id"][10])["objective"].iloc[1:]
    t, weights = loss.index.to_numpy(), path(results, runs["run_id"][10])[1:]
    rest = np.linalg.norm(weights - np.outer(np.log(t), HARD_MARGIN), axis=1)
    angle = np.abs(np.arctan2(weights[:, 1], weights[:, 0]) - np.pi / 4)

    left, middle, right = figure.subplots(1, 3)
    left.semilogx(t, np.linalg.norm(weights, axis=1), label="‖w‖")
    left.semilogx(t, rest, "--", label="‖w − ŵ ln t‖")
    middle.loglog(loss, label="summed loss")
    middle.loglog(t[t > 30], 0.5 / runs["learning_rate"][10] / t[t > 30], "k:", label="‖ŵ‖²/(ηt)")
    right.loglog(t, angle, label="angle from w to ŵ")
    right.loglog(t[t > 2], 1 / np.log(t[t > 2]), "k:", label="1/ln t")
    for ax in (left, middle, right):
        ax.set_xlabel("steps t")
        ax.legend()
    figure.set_figheight(2.8)

    late = t >= 10_000
    growth = np.polyfit(np.log(t[late]), weights[late], 1)[0]
    fall = np.polyfit(np.log(t[late]), np.log(loss[late]), 1)[0]
    return [
        Finding("growth of w1 per ln t", growth[0], "hard margin: 0.5"),
        Finding("growth of w2 per ln t", growth[1], "hard margin: 0.5"),
        Finding("largest ‖w − ŵ ln t‖", rest.max(), "bounded"),
        Finding("power of t in the loss", fall, "-1"),
        Finding("final angle × ln t", angle[-1] * np.log(t[-1]), "bounded"),
        Finding("t·loss, support vectors alone", t[-1] * alone.iloc[-1], "", "tends to 4", 5),
    ]


def reshuffling(figure: Figure) -> list[Finding]:
    results = study("papers/reshuffling")
    results.plot(x="passes", y="gap", ax=figure.subplots())
    figure.set_figwidth(5.5)
    curves = results.curves.merge(results.runs[["run_id", "method"]])
    gaps = curves.groupby(["method", "step"])["gap"].median()
    last_tenth = gaps["reshuffle"].loc[0.9 * curves["step"].max() :]
    return [
        Finding("minimum", results.runs["optimum"].iloc[0], "", "0.21370563238749", 14),
        Finding("reshuffle, least gap of the last 25 epochs", last_tenth.min(), "about 1e-9"),
        Finding("reshuffle, greatest", last_tenth.max(), "about 1e-7"),
        Finding("shuffle once, final gap", gaps["shuffle once"].iloc[-1], "about 2e-8"),
        Finding("replacement, final gap", gaps["replacement"].iloc[-1], "about 3e-6"),
    ]


def variance_reduction(figure: Figure) -> list[Finding]:
    results = study("papers/variance-reduction")
    results.plot(x="passes", y="gap", ax=figure.subplots())
    figure.set_figwidth(5.5)
    gaps = results.runs.groupby("method")["gap"].median()
    theory = {"gd": "slow", "sgd": "stalls", "svrg": "a linear rate", "saga": "a linear rate"}
    return [
        Finding("minimum", results.runs["optimum"].iloc[0], "", "0.3233795824648", 13),
        *(Finding(f"median final gap, {name}", gaps[name], theory[name]) for name in theory),
    ]
