"""The process in which one side of one row is timed."""

import sys
from pathlib import Path

from experiments.benchmarks.harness import work
from experiments.benchmarks.rows import ROWS

if __name__ == "__main__":
    name, side, folder, warm_calls, started = sys.argv[1:]
    work(ROWS[name], side, Path(folder), int(warm_calls), float(started))
