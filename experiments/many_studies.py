"""Runs many differently shaped studies in one process, and prints its memory as it goes.

    python -m experiments.many_studies 1000

It reads /proc, so it needs Linux.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import sparse

import gdlab

METHODS = (
    {"use": "lbfgs"},
    {"use": "gd", "learning_rate": [0.1, 0.2]},
    {"use": "sgd", "batch_size": 8, "learning_rate": 0.1},
    {"use": "newton"},
    {"use": "saga", "learning_rate": 0.01},
)
REPORT_EVERY = 10


def run_study(number: int) -> None:
    """No two have the same shape, and the sizes stay alike throughout. Every third is sparse."""
    rng, thin = np.random.default_rng(number), number % 3 == 2
    rows, width = (200 + 24 * (number // 100 % 10)) * (25 if thin else 1), 30 + number % 100
    X, y = rng.normal(size=(rows, width + 100 * (number // 1000))), rng.integers(0, 2, rows)
    if thin:
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.02))
    method = METHODS[number % len(METHODS)]
    gdlab.run({"model": {"l2": 0.1}, "epochs": 3, "gap": False, "methods": [method]}, (X, y))


def resident_megabytes() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def memory_maps() -> int:
    return len(Path("/proc/self/maps").read_bytes().splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, nargs="?", default=1000)
    count = parser.parse_args().count
    print("studies  resident MB  memory maps")
    for done in range(1, count + 1):
        run_study(done - 1)
        if done % REPORT_EVERY == 0 or done in (1, count):
            print(f"{done:7}  {resident_megabytes():11.0f}  {memory_maps():11}", flush=True)


if __name__ == "__main__":
    main()
