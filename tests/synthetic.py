"""Results tables with known contents, built without the engine."""

import hashlib
import json

import numpy as np
import pandas as pd

from gdlab.results.store import Stored


def digest(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()[:12]


def run(method="gd", final=0.1, seed=0, fold=None, status="finished", **options):
    """One run, whose gap falls geometrically from 1 to `final`. Other options are its settings."""
    data, source = options.pop("data", "first"), options.pop("source", "")
    extra = {
        name: options.pop(name)
        for name in ("test_loss", "test_accuracy", "accuracy", "optimum", "last_step")
        if name in options
    }
    written = {"use": method} | {key.replace("__", "."): v for key, v in options.items()}
    of_data = {key: v for key, v in written.items() if key.startswith("data.")}
    problem = digest(data, of_data, written.get("l2"), written.get("loss"))
    setting = digest(method, written, data, source)
    return (
        {"run_id": digest(setting, seed, fold), "method": method, "seed": seed, "fold": fold}
        | {"status": status, "setting_id": setting, "problem_id": problem, "source": source}
        | {"data_id": digest(data, of_data), "settings": json.dumps(written), "l2": 0.0}
        | {key: v for key, v in written.items() if isinstance(v, int | float)}
        | {"n": 100, "L": 2.0, "Lmax": 5.0, "mu": written.get("l2", 0.0), "gap": final}
        | {"optimum": 0.3, "optimum_error": 1e-16, "optimum_distance": 3.0, "last_step": 10}
        | {"accuracy": 0.8, "test_loss": np.nan, "test_accuracy": np.nan}
        | extra
    )


def stored(rows, **manifest):
    runs = pd.DataFrame(rows).astype({"fold": "Int64"})
    last = runs.pop("last_step").to_numpy()
    curves = runs.loc[runs.index.repeat(last + 1)]
    step = curves.groupby(level=0).cumcount().to_numpy()
    gap = curves["gap"].to_numpy() ** (step / np.maximum(last[curves.index], 1))
    curves = curves[["run_id", "accuracy", "test_loss", "test_accuracy", "optimum"]].assign(
        step=step, passes=step / 2, objective=gap + 0.3, loss=gap + 0.3, grad_norm=gap**0.5, gap=gap
    )
    curves["gap"] = curves["gap"].where(curves.pop("optimum").notna())
    ends = curves.groupby(level=0).tail(1)
    runs[list(ends)] = ends
    weights = pd.DataFrame(
        {
            "run_id": runs["run_id"].repeat(3).to_numpy(),
            "feature": np.tile(["(intercept)", "a", "b"], len(runs)),
            "class": "yes",
            "weight": np.tile([0.5, -1.0, 2.0], len(runs)),
        }
    )
    entry = {"notes": ["100 rows", "'yes' is positive"], "classes": ["no", "yes"], "hash": "ab12"}
    ids = runs["data_id"].unique().tolist()
    defaults = {
        "format_version": 1,
        "name": "study",
        "config": {"epochs": 5},
        "device": "cpu",
        "data": {key: entry | {"features": ["a", "b"]} for key in ids},
        "checks": dict.fromkeys(ids, 2.5e-16),
        "versions": {"gdlab": "0.1.0"},
    }
    tables = {"runs": runs, "curves": curves.reset_index(drop=True), "weights": weights}
    return Stored(tables, defaults | manifest)
