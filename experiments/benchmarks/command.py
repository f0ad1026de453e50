"""The whole command, from a file on disk to a figure."""

import contextlib
import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import Peer, Row

BATCH, SEEDS, EPOCHS, RECORDS = 32, 8, 10, 50


def a9a() -> Path:
    from gdlab.data.readers.collection import find

    return find("a9a")


def rates(scale: float) -> np.ndarray:
    return scale * np.geomspace(0.001, 0.1, 8)


def ours(path: Path, scale: float) -> np.ndarray:
    from gdlab import cli

    method = {"use": "sgd", "batch_size": BATCH, "learning_rate": rates(scale).tolist()}
    config = {"data": {"path": str(path)}, "epochs": EPOCHS, "seeds": SEEDS, "methods": [method]}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "study.yaml").write_text(json.dumps(config))
        with contextlib.suppress(SystemExit):
            cli.main(["run", f"{folder}/study.yaml", "--out", f"{folder}/out"])
        import pandas as pd

        runs = pd.read_parquet(f"{folder}/out/runs.parquet")
    return runs["loss"].to_numpy().reshape(-1, SEEDS).mean(axis=1)


def benchopt(path: Path, scale: float) -> np.ndarray:
    import pandas as pd
    from benchopt.cli import benchopt as main

    os.environ.update(STUDY_FILE=str(path), STUDY_RATES=json.dumps(rates(scale).tolist()))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        study = shutil.copytree(Path(__file__).parent / "benchopt_study", Path(folder, "study"))
        options = f"-r {SEEDS} -n {RECORDS} --no-display --no-cache --output last".split()
        main(["run", str(study), *options], standalone_mode=False)
        table = pd.read_parquet(study / "outputs/last.parquet")
    last = table[table["stop_val"] == table["stop_val"].max()]
    return last.groupby("p_solver_rate")["objective_value"].mean().to_numpy()


def hand_written(path: Path, scale: float) -> np.ndarray:
    from matplotlib.figure import Figure
    from sklearn.datasets import load_svmlight_file

    from experiments.benchmarks import by_hand

    X, y = load_svmlight_file(str(path))
    batches = by_hand.reshuffled(len(y), SEEDS, EPOCHS, RECORDS, BATCH)
    losses = np.asarray(by_hand.sgd(by_hand.with_ones(X), (y > 0) * 1.0, rates(scale), batches))
    axes = Figure().subplots()
    passes = np.linspace(0, EPOCHS, RECORDS + 1)[1:]
    for rate, curves in zip(rates(scale), losses.swapaxes(0, 1), strict=True):
        low, median, high = np.quantile(curves, [0.1, 0.5, 0.9], axis=0)
        axes.plot(passes, median, label=f"{rate:.2g}")
        axes.fill_between(passes, low, high, alpha=0.3)
    axes.legend()
    axes.figure.savefig(io.BytesIO(), format="png")
    return losses[..., -1].mean(axis=0)


ROWS = [
    Row(
        "7",
        "the command with its report: SGD, batch 32, 8 rates × 8 seeds × 10 epochs, a9a",
        a9a,
        ours,
        [
            Peer("hand-written, one plot", hand_written, 2, cold_target=1),
            Peer("benchopt", benchopt, cold_target=4),
        ],
        rtol=0.01,
    )
]
