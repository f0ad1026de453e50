"""Runs published studies again, draws them, and prints our numbers beside theirs."""

import argparse
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from experiments.reproduce import REPRODUCTIONS
from experiments.reproduce.drawing import blank_figure
from gdlab.errors import unknown_name


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.reproduce", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(REPRODUCTIONS))
    parser.add_argument("--out", type=Path, default="results/reproductions", help="for figures")
    options = parser.parse_args(arguments)
    for name in options.names:
        if name not in REPRODUCTIONS:
            parser.error(unknown_name("reproduction", name, list(REPRODUCTIONS)))
        if remedy := REPRODUCTIONS[name].lacks():
            parser.error(f"to run {name}, {remedy}.")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {options.out}: {error.strerror}.")
    for name in options.names or REPRODUCTIONS:
        if remedy := REPRODUCTIONS[name].lacks():
            print(f"Skipped {name}. To run it, {remedy}.", file=sys.stderr)
        else:
            reproduce(name, options.out)
    print(f"The figures are in {options.out}", file=sys.stderr)


def reproduce(name: str, out: Path) -> None:
    reproduction = REPRODUCTIONS[name]
    table = Table("", "gdlab", "published", "computed independently", box=box.SIMPLE_HEAD)
    with blank_figure() as figure:
        for finding in reproduction.make(figure):
            ours = f"{finding.ours:.{finding.digits}g}"
            table.add_row(finding.what, ours, finding.published, finding.computed)
        for kind in ("png", "pdf"):
            figure.savefig(out / f"{name}.{kind}")
    Console(markup=False, highlight=False).print(f"{name}: {reproduction.source}", table)


if __name__ == "__main__":
    main()
