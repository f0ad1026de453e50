"""The features of a batch of problems. Weights are (problems, width, outputs), scores likewise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from gdlab.model.design import BLOCK_ENTRIES
from gdlab.optimum.answers import Deadline

Entrywise = Callable[[np.ndarray], np.ndarray]
# A dense product does about this many multiplications in the time that a sparse one does one.
DENSE_SPEEDUP = 100


@dataclass(frozen=True, eq=False)
class DenseStack:
    matrix: np.ndarray  # (problems, rows, width)
    clock: Deadline

    def take(self, chosen: np.ndarray) -> "DenseStack":
        return DenseStack(self.matrix[chosen], self.clock)

    def narrowed(self, columns: np.ndarray) -> "DenseStack":
        return DenseStack(self.matrix.take(columns, axis=2), self.clock)

    def times(self, weights: np.ndarray) -> np.ndarray:
        self.clock.check()
        return self.matrix @ weights

    def transposed_times(self, slopes: np.ndarray, entry: Entrywise | None = None) -> np.ndarray:
        """Xᵀ s, or entry(X)ᵀ s."""
        if entry is None:
            return (slopes.mT @ self.matrix).mT
        parts = (slopes[:, rows].mT @ entry(self.matrix[:, rows]) for rows in self._blocks())
        return sum(parts, np.zeros(())).mT

    def gram(self, factors: np.ndarray) -> np.ndarray:
        """Xᵀ diag(factors) X, for factors of shape (problems, rows) and of no negative sign."""
        roots = np.sqrt(factors)[..., None]
        scaled = (self.matrix[:, rows] * roots[:, rows] for rows in self._blocks())
        return sum((block.mT @ block for block in scaled), np.zeros(()))

    def _blocks(self) -> Iterator[slice]:
        _, n, width = self.matrix.shape
        return _blocks(n, width, self.clock)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A batch of one."""

    matrix: sparse.csr_array
    clock: Deadline
    _mapped: dict[Entrywise | None, sparse.csc_array] = field(default_factory=dict)

    def take(self, chosen: np.ndarray) -> "SparseMatrix":
        return self

    def narrowed(self, columns: np.ndarray) -> "SparseMatrix":
        return SparseMatrix(self.matrix[:, columns], self.clock)

    def times(self, weights: np.ndarray) -> np.ndarray:
        self.clock.check()
        return (self.matrix @ weights[0])[None]

    def transposed_times(self, slopes: np.ndarray, entry: Entrywise | None = None) -> np.ndarray:
        if entry not in self._mapped:
            data = self.matrix.data
            self._mapped[entry] = self._with(data if entry is None else entry(data)).T
        return (self._mapped[entry] @ slopes[0])[None]

    def gram(self, factors: np.ndarray) -> np.ndarray:
        n, width = self.matrix.shape
        lengths = np.diff(self.matrix.indptr)
        scaled = self._with(self.matrix.data * np.repeat(np.sqrt(factors[0]), lengths))
        if DENSE_SPEEDUP * np.square(lengths, dtype=float).sum() < n * width**2:
            self.clock.check()
            return (scaled.T @ scaled).toarray()[None]
        blocks = (scaled[rows].toarray() for rows in _blocks(n, width, self.clock))
        return sum((block.T @ block for block in blocks), np.zeros(()))[None]

    def _with(self, data: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((data, self.matrix.indices, self.matrix.indptr), self.matrix.shape)


def _blocks(n: int, width: int, clock: Deadline) -> Iterator[slice]:
    size = max(BLOCK_ENTRIES // width, 1024)
    for start in range(0, n, size):
        clock.check()
        yield slice(start, start + size)


Matrix = DenseStack | SparseMatrix
