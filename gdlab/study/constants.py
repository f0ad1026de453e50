"""The names that formulas may use, each computed when a formula first asks for it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdlab.config.formulas import Curve, Formula
from gdlab.errors import InputError
from gdlab.model.design import Design
from gdlab.model.losses import Loss
from gdlab.model.penalties import Penalty
from gdlab.study.cases import Case


class Constants:
    """`size` counts the weights. The batch size, chances and steps are set once resolved."""

    def __init__(
        self,
        case: Case | Design | None,
        loss: Loss | None,
        size: int,
        penalties: Mapping[str, Penalty] = {},
        linear: bool = True,
    ) -> None:
        self.linear = linear
        self.case, self.loss, self.size, self.penalties = case, loss, size, penalties
        self.mu = penalties["l2"].numbers["strength"] if "l2" in penalties else 0.0
        self.steps = 0
        self.used: set[str] = set()  # the names that formulas have needed
        self.batch_size: int | None = None
        self.chances: np.ndarray | None = None  # of each row, where they differ

    def __getitem__(self, name: str) -> float:
        self.used.add(name)
        if name in ("mu", "steps"):
            return getattr(self, name)
        if name == "d":
            return self.size
        if self.case is None or self.loss is None:
            raise InputError(f"an objective has no data to take {name} from. Write a number.")
        n = self.case.n
        if name == "n":
            return n
        if name == "b":
            return self.batch_size or n
        if not self.linear:
            raise InputError(f"a network has no known smoothness, so no {name}. Write a number.")
        if name == "Lb" and self.chances is not None:
            # Of independent draws, each weighted by its chance.
            worst = np.max(self._design.row_smoothness / (n * self.chances))
            return self["L"] + (self._with_curvature(worst, name) - self["L"]) / self["b"]
        if name == "Lb":
            # The expected smoothness of a batch (Gower et al., "SGD: General Analysis", 2019).
            b = min(self.batch_size or n, n)
            if b in (1, n):
                return self["L" if b == n else "Lmax"]
            return (n * (b - 1) * self["L"] + (n - b) * self["Lmax"]) / (b * (n - 1))
        if name == "L":
            return self._with_curvature(self.case.largest_eigenvalue, name)
        if name == "Lmax":
            return self._with_curvature(self.case.largest_row, name)
        if name == "Lmean":
            return self._with_curvature(self.case.mean_row, name)
        raise KeyError(name)

    @property
    def _design(self) -> Design:
        assert self.case is not None
        return self.case.design if isinstance(self.case, Case) else self.case

    def _with_curvature(self, of_rows: Any, name: str) -> float:
        """The objective's smoothness, from that of the rows alone."""
        curvature = self.loss and self.loss.curvature_bound()
        if curvature is None:
            raise InputError(f"this loss has no bounded curvature, so no {name}. Write a number.")
        return float(curvature * of_rows + self._penalties_curvature(name))

    def _penalties_curvature(self, name: str) -> float:
        smooth = [each for each in self.penalties.values() if each.smooth]
        if any(each.curvature is None for each in smooth):
            advice = "Write a number, or give a gdlab.Penalty its `curvature`."
            raise InputError(f"the penalty's curvature is not known, so no {name}. {advice}")
        return sum(each.curvature(**each.numbers) for each in smooth if each.curvature)

    def resolve(self, formula: Formula) -> float | Curve:
        try:
            return formula.resolve({name: self[name] for name in sorted(formula.names - {"t"})})
        except InputError as error:
            error.key = error.key or formula.key
            raise

    def number(self, value: float | Formula, least: float = 0) -> float:
        if not isinstance(value, Formula):
            return value
        resolved = self.resolve(value)
        assert isinstance(resolved, float)
        if resolved < least:
            raise InputError(f"{value} is {resolved:g}, but must be at least {least:g}.", value.key)
        return resolved


class ModelConstants(Constants):
    """Under `model` a row counts as often as its weight says, so repeats pose the same problem.

    A method's formulas count the rows as they are stored, since those are what it draws.
    """

    weighted = False  # whether the weights have changed the value of a name

    def __getitem__(self, name: str) -> float:
        stored = super().__getitem__(name)
        if self.case is None or name not in ("n", "Lmax") or stored == 0:
            return stored
        if name == "n":
            repeated = self.case.total_weight
        else:
            repeated = stored * self.case.largest_repeated_row / self.case.largest_row
        if math.isclose(repeated, stored, rel_tol=1e-12):
            return stored
        self.weighted = True
        return repeated
