"""Every row of the benchmark table, in order."""

from experiments.benchmarks import command, comparison, descent, everyday, solvers, stochastic


def number(name: str) -> int:
    return int(name.rstrip("abcdefgh"))


_MODULES = (descent, stochastic, solvers, everyday, command, comparison)
_ALL = [row for module in _MODULES for row in module.ROWS]
ROWS = {row.name: row for row in sorted(_ALL, key=lambda row: (number(row.name), row.name))}
