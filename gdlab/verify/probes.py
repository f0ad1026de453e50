"""Probes, each a point with its right answer and tolerance, and the checks made of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gdlab.verify.taylor import Taylor

# Gradients go wrong in ways of their own at 0, at a kink and at large scores.
Place = Literal["ordinary", "special", "large"]


@dataclass(frozen=True)
class ProbePoint:
    name: str
    place: Place
    weights: np.ndarray


@dataclass(frozen=True)
class Probe:
    """The arrays have one shape. A coordinate whose answer is unknown has an infinite tolerance."""

    point: ProbePoint
    expected: np.ndarray
    size: np.ndarray  # of the terms that were added up, which is what rounding is relative to
    tolerance: np.ndarray

    @np.errstate(all="ignore")
    def excess(self, found: np.ndarray) -> np.ndarray:
        """Each error as a multiple of its tolerance: above 1 is wrong, and so is NaN or inf."""
        error = np.abs(found - self.expected)
        ratio = np.where(error == 0, 0, error / self.tolerance)
        return np.where(np.isnan(ratio), np.inf, ratio)

    def along(self, v: np.ndarray) -> "Probe":
        """The same for the inner product with `v`."""
        parts = self.expected * v, self.size * np.abs(v), self.tolerance * np.abs(v)
        return Probe(self.point, *(np.array([part.sum()]) for part in parts))


@dataclass(frozen=True)
class Worst:
    """The coordinate that comes nearest to its tolerance, or furthest past it."""

    ok: bool
    error: float  # this and the tolerance are relative to the size of the terms
    tolerance: float
    at: str


@np.errstate(all="ignore")
def compare(probes: Sequence[Probe], found: Sequence[np.ndarray]) -> Worst:
    excesses = [probe.excess(each) for probe, each in zip(probes, found, strict=True)]
    which = int(np.argmax([each.max() for each in excesses]))
    probe, excess = probes[which], excesses[which]
    # Where every coordinate is exact, the largest one has the tolerance worth showing.
    i = (excess if excess.any() else probe.size).argmax()
    size = probe.size.flat[i] or 1.0
    error = abs(np.ravel(found[which])[i] - probe.expected.flat[i]) / size
    tolerance = probe.tolerance.flat[i] / size
    return Worst(bool(excess.max() <= 1), float(error), float(tolerance), probe.point.name)


def coordinate_names(
    features: Sequence[str], intercept: bool, shape: tuple[int, ...]
) -> Callable[[int], str]:
    """Names a weight by its flat position, as in "w[2] (age)"."""

    def name(position: int) -> str:
        index = np.unravel_index(position, shape)
        feature = "intercept" if index[0] < intercept else features[int(index[0]) - intercept]
        return f"w[{', '.join(map(str, index))}] ({feature})"

    return name


@dataclass(frozen=True)
class Check:
    """One line of the table."""

    name: str
    against: str
    ok: bool
    error: float | None = None
    tolerance: float | None = None
    note: str = ""
    diagnosis: str = ""
    curves: tuple[tuple[str, Taylor], ...] = ()

    @classmethod
    def comparing(
        cls, name: str, against: str, probes: Sequence[Probe], found: Sequence[np.ndarray]
    ) -> "Check":
        worst = compare(probes, found)
        return cls(name, against, worst.ok, worst.error, worst.tolerance, worst.at)

    @classmethod
    def of_taylor(cls, name: str, against: str, curves: Sequence[tuple[str, Taylor]]) -> "Check":
        at, worst = min(curves, key=lambda c: (c[1].ok, not c[1].kinked, c[1].slope or np.inf))
        return cls(name, against, worst.ok, note=f"{at}: {worst}", curves=tuple(curves))


@dataclass(frozen=True)
class Section:
    """The checks of one problem."""

    title: str
    points: list[str]
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)
