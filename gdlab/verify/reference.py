"""The right answers on a data set, in NumPy and float64, and how far rounding may move them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gdlab.model import closed_form
from gdlab.model.closed_form import Formulas
from gdlab.model.design import Design
from gdlab.verify.probes import Probe, ProbePoint

LARGEST_SCORE = 800.0


CLOSED_FORM = Formulas(
    closed_form.losses,
    closed_form.residuals,
    lambda scores, labels, moves: closed_form.curvatures_times(scores, moves),
)


class _Magnitudes(Design):
    """The absolute values of a design's terms."""

    def write_rows(self, start: int, stop: int, out: np.ndarray) -> np.ndarray:
        return np.abs(super().write_rows(start, stop, out), out=out)

    @cached_property
    def sparse_form(self) -> tuple[sparse.csr_array, np.ndarray | None]:
        matrix, shift = super().sparse_form
        return abs(matrix), None if shift is None else -np.abs(shift)


@dataclass(frozen=True, eq=False)
class Reference:
    """`dtype` is that of the code under test, and sets the tolerances."""

    design: Design
    dtype: str
    formulas: Formulas = CLOSED_FORM
    least_tolerance: float = 0.0  # relative to the size of the terms
    penalize_intercept: bool = False

    @cached_property
    def magnitudes(self) -> Design:
        return _Magnitudes(*(getattr(self.design, each.name) for each in fields(Design)))

    @cached_property
    def column_sizes(self) -> np.ndarray:
        """Each column's largest magnitude, or 1 for a column of zeros."""
        if isinstance(self.design.X, np.ndarray):
            sizes = np.max([block.max(axis=0) for _, block in self.magnitudes.blocks()], axis=0)
        else:
            matrix, shift = self.magnitudes.sparse_form
            sizes = matrix.max(axis=0).toarray().ravel() - (0 if shift is None else shift)
        return np.where(sizes > 0, sizes, 1)

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def summing(self) -> float:
        """The relative error of a sum over the rows, in any order.

        In float64 it is the worst case, n roundings. That would hide real mistakes in float32,
        where roundings are taken to add up as independent ones do.
        """
        n = self.design.n
        roundings = 32 + (n if self.dtype == "float64" else 4 * np.sqrt(n))
        return max(roundings * self.epsilon, self.least_tolerance)

    def rounded(self, weights: np.ndarray) -> np.ndarray:
        return weights.astype(self.dtype).astype(np.float64)

    def random(self, rng: np.random.Generator, largest_score: float) -> np.ndarray:
        """Weights in which every column counts, whatever its units."""
        weights = (rng.normal(size=self.design.weights_shape).T / self.column_sizes).T
        return self.rounded(weights * largest_score / (self.largest_score(weights) or 1))

    def largest_score(self, weights: np.ndarray) -> float:
        return float(np.abs(self.design.times(weights)).max())

    def points(self, reach: float = LARGEST_SCORE) -> list[ProbePoint]:
        """Zero, random points, and points with scores out to ±`reach`."""
        rng = np.random.default_rng(0)
        points = [ProbePoint("w = 0", "special", np.zeros(self.design.weights_shape))]
        for score in (2.0, 4.0, 8.0):
            points.append(
                ProbePoint("a random point", "ordinary", self.random(rng, min(score, reach)))
            )
        far = self.random(rng, 1)
        for score in (min(40, reach), reach, -reach):
            points.append(
                ProbePoint(f"scores up to ±{abs(score):g}", "large", self.rounded(score * far))
            )
        return points

    def penalised(self, weights: np.ndarray) -> np.ndarray:
        free = self.design.intercept and not self.penalize_intercept
        return np.concatenate([0 * weights[:free], weights[free:]])

    def on_rows(self, rows: np.ndarray, scale: float) -> "Reference":
        """These rows' part of the objective, times `scale`."""
        shares = scale * self.design.shares[rows]
        part = replace(self.design.sample(rows), row_weights=shares, reduction="sum")
        return replace(self, design=part)

    def with_l2(self, probe: Probe, l2: float, of: np.ndarray | None = None) -> Probe:
        """Adds the penalty's gradient, or with `of` its Hessian's product with that vector."""
        pull = l2 * self.penalised(probe.point.weights if of is None else of)
        tolerance = probe.tolerance + self.summing * np.abs(pull)
        return Probe(probe.point, probe.expected + pull, probe.size + np.abs(pull), tolerance)

    def gradient(self, point: ProbePoint) -> Probe:
        """Of the data's term."""
        return self._summed(point, *self.slopes(point.weights))

    def value(self, point: ProbePoint) -> Probe:
        scores, doubt = self._scores(point.weights)
        labels, shares = self.design.y, self.design.shares
        losses = self.formulas.losses(scores, labels)
        size = shares @ (np.abs(losses) + np.abs(self.formulas.losses(0 * scores, labels)))
        moved = _by_row(np.abs(self.formulas.slopes(scores, labels)) * doubt, np.sum)
        tolerance = self.summing * size + shares @ moved
        return Probe(point, *np.array([[shares @ losses], [size], [tolerance]]))

    def hessian_vector(self, point: ProbePoint, vector: np.ndarray) -> Probe:
        scores, doubt = self._scores(point.weights)
        labels, times = self.design.y, self.formulas.curvatures_times
        products = times(scores, labels, self.design.times(vector))
        moves = _by_row(self.magnitudes.times(np.abs(vector)), np.max)
        if scores.ndim > 1:
            size = moves[:, None] + 0 * scores
            return self._summed(point, products, size, (self._dot + 8 * doubt) * size)
        low, mid, high, zero = (
            times(z, labels, moves) for z in (scores - doubt, scores, scores + doubt, 0 * scores)
        )
        size = np.abs(mid) + np.abs(zero)
        return self._summed(point, products, size, self._dot * size + np.abs(high - low))

    def slopes(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's slope, the size of its terms, and how far its score's rounding moves it."""
        scores, doubt = self._scores(weights)
        labels, slope = self.design.y, self.formulas.slopes
        slopes = slope(scores, labels)
        # The textbook's σ - y is right to the last digit of 1, not of the difference.
        size = np.abs(slopes) + np.abs(slope(0 * scores, labels))
        if scores.ndim == 1:
            return (
                slopes,
                size,
                np.abs(slope(scores + doubt, labels) - slope(scores - doubt, labels)),
            )
        nearer_end = np.minimum(np.abs(slopes), 1 - np.abs(slopes))
        return slopes, size, nearer_end * np.expm1(np.minimum(4 * doubt, 100))

    @property
    def _dot(self) -> float:
        return (4 + np.sqrt(self.design.width)) * self.epsilon

    def _scores(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and how far rounding may move them."""
        terms = self.magnitudes.times(np.abs(weights))
        terms = terms if terms.ndim == 1 else terms.max(axis=1, keepdims=True)
        return self.design.times(weights), self._dot * terms

    def _summed(
        self, point: ProbePoint, rows: np.ndarray, size: np.ndarray, moved: np.ndarray
    ) -> Probe:
        shares = self.design.shares
        expected = self.design.transposed_times((rows.T * shares).T)
        size, moved = (self.magnitudes.transposed_times((x.T * shares).T) for x in (size, moved))
        underflow = self.design.n * float(np.finfo(self.dtype).tiny)
        return Probe(point, expected, size, self.summing * size + moved + underflow)


def _by_row(array: np.ndarray, reduce: Callable[..., np.ndarray]) -> np.ndarray:
    return array if array.ndim == 1 else reduce(array, axis=1)
