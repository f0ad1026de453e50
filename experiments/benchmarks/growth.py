"""Time and peak memory at ten times the rows, steps and runs.

    python -m experiments.benchmarks.growth

Each size runs in a new process, and the second of two calls is timed. Memory is the process's peak
beyond what it held after a tiny study, the data included.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from experiments.benchmarks import workloads

WIDTH = 100
# method: rows, steps, runs
USUAL = {"gd": (100_000, 20, 16), "sgd": (100_000, 100_000, 16)}
MANY_SMALL = "gd", 200, 100, 1000


def measure(method: str, rows: int, steps: int, runs: int) -> tuple[float, float]:
    """Seconds and megabytes."""

    def study(data: tuple[np.ndarray, np.ndarray], steps: int, runs: int) -> float:
        began = time.perf_counter()
        rates = np.geomspace(1e-4, 1e-3, runs)
        workloads.run(data, {"use": method, "learning_rate": rates}, steps=steps, record=2)
        return time.perf_counter() - began

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    study(workloads.dense(10, 2), 1, 2)
    before, data = peak(), workloads.dense(rows, WIDTH)
    study(data, steps, runs)
    return study(data, steps, runs), peak() - before


def main() -> None:
    print("| method | rows | steps | runs | seconds | growth | data, MB | peak, MB |")
    print("|---|---|---|---|---|---|---|---|")
    studies = [(method, *size, range(3)) for method, size in USUAL.items()] + [(*MANY_SMALL, [2])]
    spawn = multiprocessing.get_context("spawn")
    for method, *usual, axes in studies:
        first = None
        for axis in (None, *axes):
            size = [count * (10 if i == axis else 1) for i, count in enumerate(usual)]
            with ProcessPoolExecutor(1, spawn) as pool:
                seconds, megabytes = pool.submit(measure, method, *size).result()
            first = first or seconds
            met = "met" if seconds <= 12 * first else "MISSED"
            growth = "" if axis is None else f"{seconds / first:.1f}×, {met} 12×"
            cells = method, *(f"{count:,}" for count in size), f"{seconds:.2f}", growth
            data = size[0] * WIDTH * 8 / 2**20
            print(f"| {' | '.join(cells)} | {data:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
