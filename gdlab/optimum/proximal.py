"""The built-in proximal maps, by the textbook's formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Proximal(Protocol):
    """A convex term of the weights without the intercept, of shape (features, outputs)."""

    def prox(self, weights: np.ndarray, rate: float) -> np.ndarray: ...

    def value(self, weights: np.ndarray) -> float:
        """At weights that `prox` gave."""


@dataclass(frozen=True)
class L1:
    strength: float

    def prox(self, weights: np.ndarray, rate: float) -> np.ndarray:
        return _shrunk(weights, rate * self.strength)

    def value(self, weights: np.ndarray) -> float:
        return self.strength * float(np.abs(weights).sum())


@dataclass(frozen=True)
class ConvexSet:
    name: str
    numbers: tuple[tuple[str, float], ...]

    def prox(self, weights: np.ndarray, rate: float) -> np.ndarray:
        return _PROJECTIONS[self.name](weights, **dict(self.numbers))

    def value(self, weights: np.ndarray) -> float:
        return 0.0


def _shrunk(weights: np.ndarray, by: float) -> np.ndarray:
    return np.sign(weights) * np.maximum(np.abs(weights) - by, 0)


def _l2_ball(weights: np.ndarray, radius: float) -> np.ndarray:
    return weights * (radius / max(float(np.linalg.norm(weights)), radius))


def _l1_ball(weights: np.ndarray, radius: float) -> np.ndarray:
    """Duchi et al., "Efficient Projections onto the l1-Ball", 2008."""
    sizes = np.sort(np.abs(weights), axis=None)[::-1]
    thresholds = (sizes.cumsum() - radius) / np.arange(1, sizes.size + 1)
    return _shrunk(weights, thresholds.max(initial=0))


def _box(
    weights: np.ndarray, radius: float = np.inf, lower: float = -np.inf, upper: float = np.inf
) -> np.ndarray:
    return weights.clip(max(lower, -radius), min(upper, radius))


_PROJECTIONS: dict[str, Callable[..., np.ndarray]] = {
    "l2_ball": _l2_ball,
    "l1_ball": _l1_ball,
    "box": _box,
}
