"""Problems of one shape, solved side by side, and their objective at a point."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from gdlab.optimum.answers import EPS
from gdlab.optimum.matrices import Matrix
from gdlab.optimum.terms import Softmax, Squares, Terms


@dataclass(frozen=True, eq=False)
class Batch:
    features: Matrix
    terms: type[Terms]
    labels: np.ndarray  # (problems, rows)
    shares: np.ndarray  # (problems, rows, 1)
    alive: np.ndarray  # (problems, rows, outputs)
    l2: np.ndarray  # (problems, width, 1), with 0 for the intercept
    l1: np.ndarray

    @property
    def unpenalised(self) -> bool:
        return not (self.l2.any() or self.l1.any())

    @property
    def may_separate(self) -> bool:
        return self.unpenalised and self.terms is not Squares

    def take(self, chosen: np.ndarray) -> "Batch":
        if chosen.all():
            return self
        arrays = self.labels, self.shares, self.alive, self.l2, self.l1
        return Batch(self.features.take(chosen), self.terms, *(each[chosen] for each in arrays))

    def keeping(self, alive: np.ndarray) -> "Batch":
        return replace(self, alive=alive)

    def narrowed(self, columns: np.ndarray) -> "Batch":
        features = self.features.narrowed(columns)
        return replace(self, features=features, l2=self.l2[:, columns], l1=self.l1[:, columns])

    def zeros(self) -> np.ndarray:
        return np.zeros((*self.l2.shape[:2], self.alive.shape[2]))


def total(array: np.ndarray) -> np.ndarray:
    """Each problem's sum, shaped to broadcast against its weights."""
    return array.sum(axis=(1, 2), keepdims=True)


def largest(array: np.ndarray) -> np.ndarray:
    return array.max(axis=(1, 2), keepdims=True)


def precision_of(rows: int) -> float:
    """The relative rounding error that is allowed for in a sum over the rows."""
    return (8 + rows**0.5) * EPS


class Evaluation:
    """A batch at some weights. Each quantity is computed when it is first used."""

    def __init__(self, batch: Batch, weights: np.ndarray) -> None:
        self.batch, self.weights = batch, weights
        self.scores = batch.features.times(weights)
        self.terms = batch.terms(self.scores, batch.labels, batch.alive)

    @cached_property
    def penalties(self) -> np.ndarray:
        return self.batch.l2 / 2 * self.weights**2 + self.batch.l1 * np.abs(self.weights)

    @cached_property
    def value(self) -> np.ndarray:
        return total(self.batch.shares * self.terms.values[..., None]) + total(self.penalties)

    @cached_property
    def gradient(self) -> np.ndarray:
        """Of the loss alone, like the Hessian below."""
        return self.batch.features.transposed_times(self.batch.shares * self.terms.slopes)

    @cached_property
    def bulk(self) -> np.ndarray:
        """The gradient's sums with no cancellation, which is the scale of their rounding."""
        sizes = self.batch.shares * np.abs(self.terms.slopes)
        return self.batch.features.transposed_times(sizes, np.abs)

    @cached_property
    def sensitivity(self) -> np.ndarray:
        return self.value + total((self.bulk + self._cancelled) * np.abs(self.weights))

    @property
    def precision(self) -> float:
        return precision_of(self.scores.shape[1])

    @property
    def noise(self) -> np.ndarray:
        """How much of the gradient may be rounding."""
        return self.precision * self.bulk + self._cancelled

    @cached_property
    def _cancelled(self) -> np.ndarray | float:
        """A residual is right to the last digit of its label, however small it is itself."""
        if not isinstance(self.terms, Squares):
            return 0.0
        sizes = EPS * self.batch.shares * np.abs(self.batch.labels[..., None])
        return self.batch.features.transposed_times(sizes, np.abs)

    @cached_property
    def diagonal(self) -> np.ndarray:
        factors = self.batch.shares * self.terms.curvatures
        return self.batch.features.transposed_times(factors, np.square)

    def hessian_times(self, vector: np.ndarray) -> np.ndarray:
        changes = self.terms.curved(self.batch.features.times(vector))
        return self.batch.features.transposed_times(self.batch.shares * changes)

    def hessian(self) -> np.ndarray:
        """Of shape (problems, size, size), for the weights in row-major order."""
        gram, shares = self.batch.features.gram, self.batch.shares[..., 0]
        if not isinstance(self.terms, Softmax):
            return gram(shares * self.terms.curvatures[..., 0])
        count, width, classes = self.weights.shape
        p, blocks = self.terms.probabilities, np.zeros((count, width, classes, width, classes))
        # diag(p) - ppᵀ is the sum over pairs of classes of pⱼpₖ (eⱼ - eₖ)(eⱼ - eₖ)ᵀ.
        for j, k in combinations(range(classes), 2):
            pair = gram(shares * p[..., j] * p[..., k])
            blocks[:, :, j, :, k] = blocks[:, :, k, :, j] = -pair
            blocks[:, :, j, :, j] += pair
            blocks[:, :, k, :, k] += pair
        return blocks.reshape(count, width * classes, -1)
