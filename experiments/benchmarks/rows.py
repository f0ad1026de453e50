"""Every row of the benchmark table, in order."""

from experiments.benchmarks import (
    command,
    comparison,
    descent,
    everyday,
    library,
    solvers,
    stochastic,
)


def number(name: str) -> int:
    return int(name.rstrip("abcdefghij"))


_MODULES = (descent, stochastic, solvers, everyday, command, comparison, library)
_ALL = [row for module in _MODULES for row in module.ROWS]
ROWS = {row.name: row for row in sorted(_ALL, key=lambda row: (number(row.name), row.name))}
