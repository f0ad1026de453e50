"""What is asked of the solver, what it answers, and how long it may take."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gdlab.model.closed_form import Formulas
from gdlab.model.design import Design
from gdlab.optimum.proximal import Proximal

EPS = float(np.finfo(np.float64).eps)


class HasDesign(Protocol):
    """Hands out a design on demand, so that a thousand data sets need not be held at once."""

    @property
    def design(self) -> Design: ...


class SmoothPenalty(Protocol):
    """Of the weights without the intercept, of shape (features, outputs)."""

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...

    def hessian(self, weights: np.ndarray) -> np.ndarray: ...


class Question(NamedTuple):
    case: HasDesign
    loss: str | Formulas
    l2: float
    l1: float
    penalty: SmoothPenalty | None = None
    proximal: Proximal | None = None  # a constraint or a penalty, in the place of l1

    @property
    def is_composite(self) -> bool:
        """Whether it has a term that is known only to be convex."""
        return bool(self.penalty or self.proximal) or not isinstance(self.loss, str)


@dataclass(frozen=True, eq=False)
class Optimum:
    """The infimum of an objective lies within `error` of `value`."""

    value: float
    error: float
    # How far the objective moves when every product in it is off by a relative 1.
    sensitivity: float = 0.0
    # The same for weights near the minimiser as trained, whose columns may not be centred.
    trained_sensitivity: float = 0.0
    minimiser: np.ndarray | None = None  # as trained, of shape (width, outputs)
    flat: np.ndarray | None = None  # orthonormal columns that span the other minimisers
    separation: str = ""  # "complete" or "quasi-complete", where there is no minimiser
    separating: tuple[int, ...] = ()  # the columns that separate, the intercept being one
    standard_errors: np.ndarray | None = None  # in the file's units, of shape (width, outputs)
    likelihood_unit: float = 1.0  # the objective's change when the log-likelihood's is 1

    def distance(self, start: np.ndarray) -> float:
        """From these weights to the nearest minimiser that is known."""
        return float(np.sqrt(self.squared_distances(start[None])[0]))

    def squared_distances(self, weights: np.ndarray) -> np.ndarray:
        """The same squared, for weights along a first axis."""
        if self.minimiser is None:
            return np.full(len(weights), np.nan)
        ways = self.minimiser.ravel() - weights.reshape(len(weights), -1)
        if self.flat is not None:
            ways = ways - ways @ self.flat @ self.flat.T
        return np.einsum("ij,ij->i", ways, ways)


class OutOfTime(Exception):
    # The weights of the questions in hand, where they have got further than their start.
    reached: Mapping[Question, np.ndarray] = {}


class Deadline:
    """Ends a solve that has used its seconds up, or that the user has interrupted."""

    def __init__(self, seconds: float, stop: threading.Event | None = None) -> None:
        self._end, self._stop = time.monotonic() + seconds, stop

    def check(self) -> None:
        if time.monotonic() >= self._end or (self._stop is not None and self._stop.is_set()):
            raise OutOfTime
