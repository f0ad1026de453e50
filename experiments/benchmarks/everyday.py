"""Choosing a penalty, reading a table, and a small fit through the estimator."""

import atexit
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks import workloads
from experiments.benchmarks.harness import Peer, Row

FOLDS, TOLERANCE = 5, 1e-4


def _penalties(scale: float) -> np.ndarray:
    return scale * np.geomspace(1e-1, 1e-5, 20)


def our_folds(rows: Any, scale: float) -> np.ndarray:
    import gdlab

    config = {"data": {"folds": FOLDS}, "model": {"l2": _penalties(scale)}, "record": 1}
    runs = gdlab.run(config | {"tolerance": TOLERANCE, "gap": False}, rows, progress=False).runs
    return runs.dropna(subset="fold").groupby("l2", sort=False)["test_loss"].mean().to_numpy()


def their_folds(solver: str, rows: Any, scale: float) -> np.ndarray:
    from joblib import parallel_config
    from sklearn.linear_model import LogisticRegressionCV

    inverses = 1 / (_penalties(scale) * len(rows[1]) * (1 - 1 / FOLDS))
    settings = {"cv": FOLDS, "scoring": "neg_log_loss", "tol": TOLERANCE, "max_iter": 1000}
    model = LogisticRegressionCV(Cs=inverses, solver=solver, n_jobs=-1, **settings)
    with warnings.catch_warnings(action="ignore"), parallel_config("threading"):
        scores = model.fit(*rows).scores_
    return -np.reshape(scores[1] if isinstance(scores, dict) else scores, (FOLDS, -1)).mean(axis=0)


def table() -> Path:
    import pandas as pd

    X, y = workloads.dense(1_000_000, 8)
    frame = pd.DataFrame(X.round(4), columns=list("abcdefgh"))
    descriptor, name = tempfile.mkstemp(suffix=".csv")
    os.close(descriptor)
    atexit.register(os.unlink, name)
    frame.assign(kind=np.where(X[:, 0] > 0, "red", "blue"), label=y).to_csv(name, index=False)
    return Path(name)


def our_reading(path: Path, scale: float) -> float:
    from gdlab.data.loading import load
    from gdlab.data.spec import DataSpec

    return load(DataSpec(path=path, label="label")).split().train.X[-1, 0]


def their_reading(path: Path, scale: float) -> float:
    import pandas as pd

    return pd.read_csv(path).iat[-1, 0]


def our_fit(rows: Any, scale: float) -> np.ndarray:
    import gdlab

    return gdlab.LogisticRegression(l2=scale / len(rows[1])).fit(*rows).coef_


def their_fit(rows: Any, scale: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return LogisticRegression(C=1 / scale, solver="newton-cholesky", tol=1e-9).fit(*rows).coef_


def _fit_row(name: str, n: int, d: int, target: float) -> Row:
    peer = Peer("scikit-learn's newton-cholesky", their_fit, target)
    work = f"the estimator's fit, dense {n:,} × {d}"
    return Row(name, work, partial(workloads.dense, n, d), our_fit, [peer], rtol=0, atol=1e-5)


ROWS = [
    # Each side deals its own folds, so their held-out losses agree only roughly.
    Row(
        "10",
        "5 folds × 20 values of l2, a9a",
        partial(workloads.libsvm, "a9a"),
        our_folds,
        [
            Peer(f"LogisticRegressionCV, {solver}", partial(their_folds, solver), 3)
            for solver in ("newton-cholesky", "lbfgs")
        ],
        rtol=0.005,
    ),
    Row(
        "16",
        "reading a CSV of 1,000,000 × 10",
        table,
        our_reading,
        [Peer("pandas.read_csv", their_reading, 0.5)],
    ),
    _fit_row("17a", 500, 30, 1),
    _fit_row("17b", 100_000, 60, 3),
]
