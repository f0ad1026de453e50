"""A paper's study, from the files on disk to its figures: configs/papers/comparison.yaml."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.harness import Peer, Row

CONFIG = Path(__file__).parents[2] / "configs" / "papers" / "comparison.yaml"
SETS, SEEDS, EPOCHS = ("a9a", "w8a", "mushrooms"), 5, 20
# As in the config: the batch size, the range of step sizes, and whether that is in 1/Lmax.
METHODS = {
    "sgd": (1, 1e-4, 0.3, True),
    "saga": (1, 1 / 64, 2, True),
    "svrg": (1, 1 / 64, 2, True),
    "adam": (32, 3e-5, 0.1, False),
}


def files() -> list[Path]:
    from gdlab.data.readers.collection import find

    return [find(name) for name in SETS]


def ours(_: list[Path], scale: float) -> np.ndarray:
    """The objective of each data set's and method's best step size."""
    from gdlab import cli

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        with contextlib.suppress(SystemExit):
            cli.main(["run", str(CONFIG), "--out", folder])
        import pandas as pd

        runs = pd.read_parquet(f"{folder}/runs.parquet")
    means = runs.groupby(["data.name", "method", "learning_rate"], sort=False)["objective"].mean()
    return means.groupby(level=[0, 1], sort=False).min().unstack(sort=False).to_numpy()


def hand_written(paths: list[Path], scale: float) -> np.ndarray:
    from sklearn.datasets import load_svmlight_file

    from experiments.benchmarks import by_hand
    from experiments.benchmarks.grid import scripts

    best = []
    for path in paths:
        X, y = load_svmlight_file(str(path))
        X, y = by_hand.with_ones(X), (y == y.max()) * 1.0
        l2 = np.linalg.eigvalsh(X.T @ X / len(y))[-1] / 4 / 1000
        worst_row = np.square(X).sum(axis=1).max() / 4 + l2
        optimum = float(scripts.solve(scripts.newton, (X, y), np.array([l2]))[0, 0])
        curves = {}
        for name, (size, least, most, relative) in METHODS.items():
            rates = np.geomspace(least, most, 8) / (worst_row if relative else 1)
            batches = by_hand.reshuffled(len(y), SEEDS, EPOCHS, scripts.RECORDS, size)
            seeds = np.arange(SEEDS, dtype=np.uint32), np.zeros((SEEDS, X.shape[1])), batches
            steps, script = batches.shape[1] * batches.shape[2], getattr(scripts, name)
            measures = scripts.sweep(script, steps, len(y) // size, (X, y), l2, rates, seeds)
            curves[name] = rates, np.asarray(measures)[..., 0]
        _plot(curves, optimum)
        best.append([objectives[..., -1].mean(axis=0).min() for _, objectives in curves.values()])
    return np.array(best)


def _plot(curves: dict[str, Any], optimum: float) -> None:
    """Each method's best curve, and where each step size ends."""
    from matplotlib.figure import Figure

    over_time, over_rates = Figure().subplots(), Figure().subplots()
    for name, (rates, objectives) in curves.items():
        gaps = np.maximum(objectives - optimum, 1e-16)
        last = gaps[..., -1].mean(axis=0)
        low, median, high = np.quantile(gaps[:, last.argmin()], [0.1, 0.5, 0.9], axis=0)
        epochs = np.linspace(0, EPOCHS, len(median) + 1)[1:]
        over_time.semilogy(epochs, median, label=name)
        over_time.fill_between(epochs, low, high, alpha=0.3)
        over_rates.loglog(rates, last, label=name)
    for axes in (over_time, over_rates):
        axes.legend()
        axes.figure.savefig(io.BytesIO(), format="png")


ROWS = [
    Row(
        "18",
        "a paper's study with its figures: 3 data sets × 4 methods × 8 rates × 5 seeds",
        files,
        ours,
        [Peer("hand-written, with its plots", hand_written, cold_target=3)],
        rtol=0.01,
        warm_calls=0,
    )
]
