"""`learning_rate: tune`: a grid of powers of 2, which widens until its winner is inside it."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from gdlab.config import formulas
from gdlab.config.fields import tidy
from gdlab.config.settings import Setting
from gdlab.engine import hosts
from gdlab.errors import InputError
from gdlab.methods import METHODS
from gdlab.results import labels, store
from gdlab.results.scoring import WITHIN_PROBLEM
from gdlab.study.constants import Constants

# Of the first grid and of each widening, so that all of them share a compiled program.
RATES_AT_A_TIME = 8
MOST_RATES = 5 * RATES_AT_A_TIME
# Adam and its like scale the gradient away, so their step size is a distance.
TYPICAL_DISTANCE = "1/64"


@dataclass
class _Grid:
    setting: Setting
    tried: dict[int, Setting] = field(default_factory=dict)  # by the step size's power of 2

    @cached_property
    def probe(self) -> Setting:
        """At any step size, for finding the constants of its problem."""
        return self.at(0)

    def at(self, power: int) -> Setting:
        rate, setting = tidy(2.0**power), self.setting
        method = replace(setting.method, learning_rate=rate)
        return replace(setting, method=method, written={**setting.written, "learning_rate": rate})

    def add(self, powers: Iterable[int]) -> list[Setting]:
        new = {power: self.at(power) for power in powers}
        self.tried |= new
        return list(new.values())


class Tuner:
    def __init__(self) -> None:
        self.notes: list[str] = []  # on the grids that were given up
        self._open: list[_Grid] = []
        self._kept: list[_Grid] = []  # the planner knows settings by their addresses

    def first_settings(
        self, settings: Sequence[Setting], constants_of: Callable[[Setting], Constants]
    ) -> list[Setting]:
        """These settings, with a first grid in the place of each `tune`."""
        first, self._open = [], []
        for setting in settings:
            if setting.method.learning_rate != "tune":
                first.append(setting)
                continue
            self._open.append(grid := _Grid(setting))
            lowest = _likely_power(setting, constants_of(grid.probe)) - RATES_AT_A_TIME // 2 + 1
            first += grid.add(range(lowest, lowest + RATES_AT_A_TIME))
        self._kept += self._open
        return first

    def widened(self, stored: store.Stored, id_of: Callable[[Setting], str]) -> list[Setting]:
        """The settings to try next, given the results of all so far."""
        if not self._open:
            return []
        from gdlab.results.selection import Ranking

        scores = Ranking(stored).ranked.set_index("setting_id")[WITHIN_PROBLEM]
        # Every host must ask for the same runs, whatever optima it found in time.
        sides = hosts.gather("tune", [_open_side(grid, scores, id_of) for grid in self._open])[0]
        wider, grids, self._open = [], self._open, []
        for grid, side in zip(grids, sides, strict=True):
            if side and len(grid.tried) >= MOST_RATES:
                self.notes.append(_given_up(grid, side))
            elif side:
                first = min(grid.tried) - RATES_AT_A_TIME if side < 0 else max(grid.tried) + 1
                wider += grid.add(range(first, first + RATES_AT_A_TIME))
                self._open.append(grid)
        return wider


def _likely_power(setting: Setting, constants: Constants) -> int:
    """Of theory's step size, or of 1 where there is none."""
    method, formula = setting.method, "1/Lb"
    if method.function is None:
        formula = METHODS[method.use].learning_rate or formula
    elif method.use.startswith("optax.") and method.use != "optax.sgd":
        formula = TYPICAL_DISTANCE
    with suppress(InputError):
        if isinstance(rate := constants.resolve(formulas.parse(formula)), float) and rate > 0:
            return round(math.log2(rate))
    return 0


def _open_side(grid: _Grid, scores: pd.DataFrame, id_of: Callable[[Setting], str]) -> int:
    """-1 or 1 if the smallest or the largest step size is as good as any, and otherwise 0."""
    ids = [id_of(grid.tried[power]) for power in sorted(grid.tried)]
    own = scores[scores.index.isin(ids)]
    smallest, largest = (own.loc[each].equals(own.iloc[0]) for each in (ids[0], ids[-1]))
    return -1 if smallest else int(largest)


def _given_up(grid: _Grid, side: int) -> str:
    low, high = (labels.number(2.0 ** end(grid.tried), 3) for end in (min, max))
    name, edge = grid.setting.method.name, "smallest" if side < 0 else "largest"
    return (
        f"`tune` found no best step size for {name}: of those from {low} to {high}, "
        f"the {edge} is as good as any."
    )
