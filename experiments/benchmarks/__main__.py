import os
import platform
import sys
from importlib.metadata import version

from experiments.benchmarks.harness import HEADER, compare
from experiments.benchmarks.rows import ROWS, number
from gdlab import InputError


def main(wanted: list[str]) -> None:
    chosen = [
        row for name, row in ROWS.items() if not wanted or {name, str(number(name))} & {*wanted}
    ]
    if not chosen:
        sys.exit(f"Name some of these rows, or none for all: {' '.join(ROWS)}")
    print(f"JAX {version('jax')}, Python {platform.python_version()}, {os.cpu_count()} cores.")
    print("Each figure is the peer's time over gdlab's.\n", *HEADER, sep="\n")
    for row in chosen:
        try:
            print(*compare(row), sep="\n", flush=True)
        except InputError as error:
            print(f"| {row.name} | {row.work} | skipped: {error} | | | |", flush=True)


main(sys.argv[1:])
