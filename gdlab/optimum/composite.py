"""A smooth convex function plus a term with a proximal map, of flat weights."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdlab.optimum.answers import EPS, Question
from gdlab.optimum.batch import Batch, Evaluation
from gdlab.optimum.proximal import L1
from gdlab.optimum.terms import Own

# A difference quotient over this share of the weights' size gives the proximal map's Jacobian.
DIFFERENCE = 1e-8
# Its eigenvalues are right to about this much.
JACOBIAN_ERROR = 1e-6


class Smooth(NamedTuple):
    """The smooth part at a point."""

    value: float
    gradient: np.ndarray
    of_rows: Evaluation


class Composite:
    """`batch` holds the question's rows and l2. The first `free` columns are the intercept's."""

    def __init__(self, question: Question, batch: Batch, free: int) -> None:
        terms: Any = batch.terms if isinstance(question.loss, str) else partial(Own, question.loss)
        self.batch = replace(batch, terms=terms, l1=0 * batch.l1)
        self.penalty = question.penalty
        self.proximal = L1(question.l1) if question.l1 else question.proximal
        self.shape = batch.zeros().shape[1:]
        self.size, self._free = self.shape[0] * self.shape[1], free * self.shape[1]
        self._l2 = np.broadcast_to(batch.l2[0], self.shape).ravel()

    def smooth(self, weights: np.ndarray) -> Smooth:
        point = Evaluation(self.batch, weights.reshape(1, *self.shape))
        value, gradient = point.value.item(), point.gradient.ravel() + self._l2 * weights
        if self.penalty:
            own, pull = self.penalty.value_and_gradient(self._bound(weights))
            value += own
            gradient[self._free :] += pull.ravel()
        return Smooth(value, gradient, point)

    def hessian(self, point: Smooth) -> np.ndarray:
        matrix = point.of_rows.hessian()[0] + np.diag(self._l2)
        if self.penalty:
            bound = self._bound(point.of_rows.weights.ravel())
            matrix[self._free :, self._free :] += self.penalty.hessian(bound)
        return matrix

    def rounding(self, point: Smooth) -> float:
        """How much of the value may be rounding."""
        return point.of_rows.precision * self.sensitivity(point)

    def sensitivity(self, point: Smooth) -> float:
        rows = point.of_rows
        sizes = self.batch.shares * np.abs(rows.terms.values[..., None])  # a loss may be negative
        return abs(point.value) + float(sizes.sum()) + abs((rows.sensitivity - rows.value).item())

    def prox(self, weights: np.ndarray, rate: float) -> np.ndarray:
        if self.proximal is None:
            return weights
        return np.r_[weights[: self._free], self.proximal.prox(self._bound(weights), rate).ravel()]

    def proximal_value(self, weights: np.ndarray) -> float:
        return self.proximal.value(self._bound(weights)) if self.proximal else 0.0

    def stiffness(self, weights: np.ndarray, rate: float) -> np.ndarray | float:
        """The Hessian of the proximal term's Moreau envelope: (I - the map's Jacobian) / rate."""
        if self.proximal is None:
            return 0.0
        step = DIFFERENCE * (np.abs(self._bound(weights)).max(initial=0) or 1)
        units, centre = np.eye(self.size), self.prox(weights, rate)
        moved = np.array([self.prox(weights + step * unit, rate) for unit in units])
        held = units - (moved - centre) / step
        held[: self._free] = 0
        values, axes = np.linalg.eigh((held + held.T) / 2)
        return (axes * np.where(values > JACOBIAN_ERROR, values.clip(max=1), 0)) @ axes.T / rate

    def noise(self, point: Smooth, shifted: np.ndarray, rate: float) -> np.ndarray:
        """How much of a subgradient may be rounding, where `shifted` went into the proximal map."""
        rows = point.of_rows
        of_map = EPS * np.abs(shifted) / rate if self.proximal else 0
        return rows.noise.ravel() + rows.precision * np.abs(point.gradient) + of_map

    def _bound(self, weights: np.ndarray) -> np.ndarray:
        return weights[self._free :].reshape(-1, self.shape[1])
