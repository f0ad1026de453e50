"""The names that formulas may use, each computed when a formula first asks for it."""

from collections.abc import Iterator, Mapping

from gdlab.errors import InputError
from gdlab.experiment.cases import Case
from gdlab.experiment.formulas import Curve, Formula
from gdlab.model.losses import Loss


class Constants(Mapping[str, float]):
    """`mu`, `penalty`, `batch_size` and `steps` are set as they are resolved, in that order."""

    def __init__(self, case: Case | None, loss: Loss | None) -> None:
        self.case, self.loss = case, loss
        self.mu, self.steps = 0.0, 0
        self.penalty = 0.0  # what l2 adds to the smoothness, which under `model` is nothing
        self.batch_size: int | None = None

    def __iter__(self) -> Iterator[str]:
        return iter(("n", "steps", "mu", "L", "Lmax", "Lb"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> float:
        if name in ("mu", "steps"):
            return getattr(self, name)
        if self.case is None or self.loss is None:
            raise InputError(f"an objective has no data to take {name} from. Write a number.")
        n = self.case.n
        if name == "n":
            return n
        if name == "Lb":
            # The expected smoothness of a batch (Gower et al., "SGD: General Analysis", 2019).
            b = min(self.batch_size or n, n)
            if b in (1, n):
                return self["L" if b == n else "Lmax"]
            return (n * (b - 1) * self["L"] + (n - b) * self["Lmax"]) / (b * (n - 1))
        curvature = self.loss.curvature_bound()
        if curvature is None:
            raise InputError(f"this loss has no bounded curvature, so no {name}. Write a number.")
        spread = self.case.largest_eigenvalue if name == "L" else self.case.largest_row
        return curvature * spread + self.penalty

    def resolve(self, formula: Formula) -> float | Curve:
        try:
            return formula.resolve(self)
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
