import argparse
import re
import time
from collections.abc import Callable
from importlib.metadata import version

import jax
import numpy as np
import pandas as pd

from experiments.benchmarks.grid.cells import SWEEPS, Cell, all_cells, quick_cells
from gdlab.system.cores import cores

WARM_CALLS = 2
RTOL = 1e-6
CLIFF = 0.5


def timed(side: Callable[[float], np.ndarray]) -> tuple[np.ndarray, float, float]:
    """The answer, the seconds of the first call, and those of the best later one."""
    answers, seconds = [], []
    for call in range(1 + WARM_CALLS):
        began = time.perf_counter()
        answers.append(side(1 - call / 100))
        seconds.append(time.perf_counter() - began)
        if sum(seconds[1:]) > 0.5:
            break
    return answers[0], seconds[0], min(seconds[1:])


def compare(cell: Cell) -> dict[str, object]:
    ours, our_first, our_warm = timed(cell.ours)
    theirs, their_first, their_warm = timed(cell.hand_written)
    apart = np.max(np.abs(ours / theirs - 1))
    counted = 1 if apart <= RTOL else np.nan
    warm, first = counted * their_warm / our_warm, counted * their_first / our_first
    remark = "  CLIFF" if warm < CLIFF else "" if counted == 1 else f"  DIFFER by {apart:.0e}"
    times = f"{their_warm:.3f} s / {our_warm:.3f} s"
    print(f"{cell!s:42}{warm:6.2f}× ({times}), first call {first:.2f}×{remark}", flush=True)
    return vars(cell) | {"warm": warm, "first": first, "seconds": our_warm}


def main() -> None:
    parser = argparse.ArgumentParser(description="The script's time over gdlab's, for each cell.")
    parser.add_argument("only", nargs="?", default="", help="a pattern, such as 'saga, sparse'")
    parser.add_argument("--quick", action="store_true", help="a third of the cells")
    parser.add_argument("--csv", help="a file for the figures")
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {version('jax')}, {cores()} cores.")
    cells = quick_cells() if options.quick else all_cells()
    cells = [cell for cell in cells if re.search(options.only, str(cell))]
    if not cells:
        parser.error("no cell has such a name")
    rows = []
    for cell in cells:
        if rows and rows[-1]["family"] != cell.family:
            jax.clear_caches()  # the scripts' programs would fill the memory
        rows.append(compare(cell))
    table = pd.DataFrame(rows)
    if options.csv:
        table.to_csv(options.csv, index=False)
    shown = table.pivot_table("warm", ["family", "data", "batch"], "sweep", sort=False)
    print("", shown.reindex(columns=[*SWEEPS]).round(2).to_string(na_rep=""), sep="\n")
    means = np.exp(np.log(table[["warm", "first"]]).mean())
    print(f"\nGeometric mean {means['warm']:.2f}×, and {means['first']:.2f}× for first calls.")
    print(
        f"Worst {table['warm'].min():.2f}×. Under 1×: {(table['warm'] < 1).sum()} of {len(rows)}."
    )
    print(f"Not counted, since the answers differ: {table['warm'].isna().sum()}.")


main()
