"""What a user waits for: whole commands, on shapes that no target covers.

    python -m experiments.benchmarks.waits

Each runs twice in a new process: with nothing in the compile cache, and then with it filled.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.benchmarks import everyday
from experiments.benchmarks.harness import caches_in

QUICK_START = Path(__file__).parents[2] / "configs/quickstart.yaml"


def _generated(n: int, d: int, **more: Any) -> dict[str, Any]:
    return {"use": "logistic", "n": n, "d": d} | more


def _sweep(runs: int) -> dict[str, Any]:
    method = {"use": "gd", "learning_rate": {"log": [0.01, 10], "num": runs}}
    return {"data": _generated(400, 12), "model": {"l2": 0.01}, "methods": [method]}


def commands(table: Path) -> dict[str, list[Any]]:
    """A dict stands for a config file. A folder is named after the command that wrote it."""
    minibatch = [{"use": "sgd", "batch_size": 16, "learning_rate": [0.01, 0.1]}]
    penalties = {"l2": {"log": [1e-4, 1], "num": 6}}
    softmax = {"data": {"name": "digits", "standardize": True, "folds": 3}, "model": penalties}
    seeds = {"data": _generated(200, 5), "seeds": 500, "epochs": 20, "methods": minibatch}
    long = {"data": _generated(5000, 40), "steps": 10**6, "methods": ["sgd"]}
    return {
        "--help": ["--help"],
        "run: the quick start": ["run", QUICK_START, "--out", "out"],
        "check: a9a": ["check", {"data": {"name": "a9a"}}],
        "check: dense 30,000 × 50": ["check", {"data": _generated(30_000, 50)}],
        "check: dense 300,000 × 50": ["check", {"data": _generated(300_000, 50)}],
        "run: Newton, softmax on digits, 3 folds × 6 penalties": ["run", softmax, "--out", "out"],
        "run: SGD, 500 generated sets × 2 rates": ["run", seeds, "--out", "out"],
        "run: SGD, a million steps": ["run", long, "--out", "out"],
        "run: GD, 100 runs": ["run", _sweep(100), "--out", "few"],
        "run: GD, 10,000 runs": ["run", _sweep(10_000), "--out", "many"],
        "report: 100 runs": ["report", "few"],
        "report: 10,000 runs": ["report", "many"],
        "run: Newton, a CSV of a million rows": [
            "run",
            {"data": {"path": str(table), "label": "label"}},
            "--out",
            "model",
        ],
        "predict: a million rows": ["predict", "model", table],
    }


def seconds(arguments: list[Any], folder: Path, cache: Path) -> float:
    for each in arguments:
        if isinstance(each, dict):
            (folder / "study.yaml").write_text(json.dumps(each))
    words = ["study.yaml" if isinstance(each, dict) else str(each) for each in arguments]
    if "--out" in words:
        shutil.rmtree(folder / words[-1], ignore_errors=True)
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "gdlab", *words],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
        env=os.environ | caches_in(cache),
    )
    return time.perf_counter() - began


def main(wanted: list[str]) -> None:
    print("| command | cold, s | compiled before, s |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for number, (label, arguments) in enumerate(commands(everyday.table()).items()):
            if not wanted or any(word in label for word in wanted):
                cold, again = (
                    seconds(arguments, Path(name), Path(name, str(number))) for _ in "12"
                )
                print(f"| {label} | {cold:.1f} | {again:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
