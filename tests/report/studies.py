"""Small real studies in plain NumPy, as the tables that the runner would store."""

import numpy as np
import pandas as pd

from gdlab.data.rows import Examples, Split
from gdlab.results.store import Stored
from gdlab.study.views import views
from tests.synthetic import run, stored


def objective(design, y, weights):
    return np.logaddexp(0, (1 - 2 * y)[:, None] * (design @ weights.T)).mean(axis=0)


def descent(rates=(0.5, 4.0), intercept=False, features=("a", "b"), method="gd", steps=20):
    """Gradient descent on two features, with a test set. Returns the results and the split."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ [[1.5, 0.6], [0, 0.7]]
    y = (rng.random(300) < 1 / (1 + np.exp(-X @ [1.5, -2]))).astype(int)
    split = Split(Examples(X[:100], y[:100]), Examples(X[100:], y[100:]))
    design = np.column_stack([np.ones(100), X[:100]])[:, 1 - intercept :]
    names = ["(intercept)", *features][1 - intercept :]
    rows, iterates = [], []
    for rate in rates:
        w = np.zeros(len(names))
        settings = {"learning_rate": rate, "intercept": intercept, "last_step": steps}
        rows.append(run(method, 0.01 / rate, test_loss=1 / rate, test_accuracy=0.8, **settings))
        for step in range(steps + 1):
            table = {"run_id": rows[-1]["run_id"], "step": step, "feature": names, "weight": w}
            iterates.append(pd.DataFrame(table | {"class": "yes"}))
            w = w - rate * design.T @ (1 / (1 + np.exp(-design @ w)) - y[:100]) / 100
    result = stored(rows)
    for entry in result.manifest["data"].values():
        entry["features"] = list(features)
    path = pd.concat(iterates, ignore_index=True)
    final = path[path["step"] == steps].drop(columns="step")
    result = Stored(result.tables | {"iterates": path, "weights": final}, result.manifest)
    extra = views(result, lambda _: split, lambda _: lambda w: objective(design, y[:100], w))
    return Stored(result.tables | extra, result.manifest), split


def sweep(rates=8, seeds=4, batches=(1, 32), methods=("gd", "sgd")):
    """Made-up outcomes with a best step size near 0.5, and divergence past 6."""
    rng = np.random.default_rng(0)
    return stored(
        run(
            method,
            1e-6 * 30**place * batch * np.exp(np.log(2 * rate) ** 2 / 3 + rng.normal()),
            seed,
            status="diverged" if rate * (1 + seed / seeds) > 6 else "finished",
            learning_rate=rate,
            **({"batch_size": batch} if method != "gd" else {}),
        )
        for place, method in enumerate(methods)
        for batch in (batches if method != "gd" else [1])
        for rate in np.geomspace(0.005, 10, rates).tolist()
        for seed in range(seeds)
    )


def cross_validation(penalties=(0, 1e-4, 1e-3, 1e-2, 0.1, 1.0)):
    """Held-out loss is least at l2 = 0.01. Every setting has five folds and a refit."""
    return stored(
        run(
            "newton",
            1e-12,
            fold=fold,
            l2=l2,
            test_loss=np.nan
            if fold is None
            else 0.4 + (np.log10(l2 + 1e-5) + 2) ** 2 / 50 + fold / 90,
        )
        for l2 in penalties
        for fold in [*range(5), None]
    )
