"""The design matrix on the host: rows as they are trained on, and their constants."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.system.blas import blas_threads_for

BLOCK_ENTRIES = 1 << 17
# Past this width a Gram matrix costs more than the few dozen products of an iterative solver.
WIDEST_GRAM = 400
WIDEST_FACTORED = 2000


@dataclass(frozen=True, eq=False)
class Design:
    """Rows [1, (x - center) / scale], or x / scale without an intercept to absorb the centre.

    The matrix is never held whole: `X` is the caller's own, in the file's units.
    """

    X: np.ndarray | sparse.csr_array
    y: np.ndarray
    row_weights: np.ndarray | None = None
    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    intercept: bool = True
    classes: int = 2  # 0 for labels that are any numbers
    reduction: str = "mean"

    @property
    def n(self) -> int:
        return self.X.shape[0]

    @property
    def width(self) -> int:
        return self.X.shape[1] + self.intercept

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return (self.width, self.classes) if self.classes > 2 else (self.width,)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's factor in the objective."""
        weights = np.ones(self.n) if self.row_weights is None else self.row_weights
        return weights / weights.sum() if self.reduction == "mean" else weights

    @property
    def has_empty_class(self) -> bool:
        """Whether a class has no row that counts, so that the intercept alone separates it."""
        if not self.classes:
            return False
        return not np.bincount(self.y.astype(np.intp), self.shares, self.classes).all()

    def write_rows(self, start: int, stop: int, out: np.ndarray) -> np.ndarray:
        """Writes these rows of the matrix into `out`. Standardising is done in float64."""
        rows = self.X[start:stop]
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        if self.center is not None and self.intercept:
            rows = rows - self.center
        out[:, : self.intercept] = 1
        out[:, self.intercept :] = rows if self.scale is None else rows / self.scale
        return out

    def blocks(self, least: int = 64) -> Iterator[tuple[slice, np.ndarray]]:
        """The dense float64 matrix, a block of rows at a time."""
        size = max(BLOCK_ENTRIES // self.width, least)
        for start in range(0, self.n, size):
            stop = min(start + size, self.n)
            block = self.write_rows(start, stop, np.empty((stop - start, self.width)))
            yield slice(start, stop), block

    @cached_property
    def sparse_form(self) -> tuple[sparse.csr_array, np.ndarray | None]:
        """A sparse matrix, and a shift (or None) to take from each of its rows."""
        matrix, shift = sparse.csr_array(self.X, dtype=np.float64), None
        if self.center is not None and self.intercept:
            # Centring mostly filled columns outright is cheap, and leaves no shift large enough
            # against its column's spread to cancel digits.
            filled = np.bincount(matrix.indices, minlength=matrix.shape[1]) > self.n / 2
            ones = sparse.csr_array(np.ones((self.n, 1)))
            matrix = matrix - ones @ sparse.csr_array((self.center * filled)[None])
            shift = np.r_[0, self.center * ~filled / (1 if self.scale is None else self.scale)]
        if self.scale is not None:
            scaled = matrix.data / self.scale[matrix.indices]
            matrix = sparse.csr_array((scaled, matrix.indices, matrix.indptr), matrix.shape)
        if self.intercept:
            matrix = sparse.hstack([sparse.csr_array(np.ones((self.n, 1))), matrix], format="csr")
        return matrix, shift

    def times(self, weights: np.ndarray) -> np.ndarray:
        if isinstance(self.X, np.ndarray):
            return np.concatenate([block @ weights for _, block in self.blocks()])
        matrix, shift = self.sparse_form
        return matrix @ weights - (0 if shift is None else shift @ weights)

    def transposed_times(self, slopes: np.ndarray) -> np.ndarray:
        if isinstance(self.X, np.ndarray):
            return np.sum([block.T @ slopes[rows] for rows, block in self.blocks()], axis=0)
        matrix, shift = self.sparse_form
        return matrix.T @ slopes - (0 if shift is None else np.multiply.outer(shift, slopes.sum(0)))

    def gram(self) -> np.ndarray:
        """Xᵀ diag(shares) X"""
        total = np.zeros((self.width, self.width))
        for rows, block in self.blocks():
            block *= np.sqrt(self.shares[rows, None])
            total += block.T @ block
        return total

    @cached_property
    def largest_eigenvalue(self) -> float:
        """Of Xᵀ diag(shares) X. Times the loss's curvature bound, this is the smoothness."""
        if self.width <= WIDEST_GRAM:
            with blas_threads_for(self.n * self.width**2):
                return float(np.linalg.eigvalsh(self.gram())[-1])
        if self.largest_row == 0:
            return 0.0
        from scipy.sparse.linalg import LinearOperator, eigsh

        def product(v: np.ndarray) -> np.ndarray:
            return self.transposed_times(self.shares * self.times(v))

        operator = LinearOperator((self.width, self.width), product, dtype=np.float64)
        start = np.random.default_rng(0).normal(size=self.width)
        return float(eigsh(operator, k=1, v0=start, tol=1e-9, return_eigenvectors=False)[0])

    @cached_property
    def largest_row(self) -> float:
        return float(self.row_smoothness.max())

    @cached_property
    def mean_row(self) -> float:
        return float(self.row_smoothness.mean())

    @cached_property
    def row_smoothness(self) -> np.ndarray:
        """`largest_eigenvalue` of each single row, taken as an estimate of the whole objective."""
        if isinstance(self.X, np.ndarray):
            squares = np.concatenate([np.einsum("ij,ij->i", b, b) for _, b in self.blocks()])
        else:
            matrix, shift = self.sparse_form
            squares = matrix.power(2).sum(axis=1)
            if shift is not None:
                squares += shift @ shift - 2 * (matrix @ shift)
        return self.n * (self.shares * squares)

    @property
    def total_weight(self) -> float:
        """`n`, if each row were repeated as often as its weight says."""
        return self.n if self.row_weights is None else float(self.row_weights.sum())

    @cached_property
    def largest_repeated_row(self) -> float:
        """`largest_row`, likewise."""
        return self.longest_counted_row * (self.total_weight if self.reduction == "sum" else 1)

    @property
    def longest_counted_row(self) -> float:
        """The largest squared length of a row that has a weight."""
        once = (
            self
            if self.row_weights is None
            else replace(self, row_weights=np.sign(self.row_weights))
        )
        return once.largest_row / (self.n * once.shares.max())

    def least_squares(self) -> np.ndarray:
        """The shortest weights that best fit numeric labels, or ±1 for a class and the rest."""
        own = np.arange(self.classes) if self.classes > 2 else np.array([1])
        roots = np.sqrt(self.shares)
        labels = self.y[:, None]
        targets = (np.where(labels == own, 1.0, -1.0) if self.classes else labels) * roots[:, None]
        if self.width <= WIDEST_FACTORED:
            # A running QR factor keeps the precision that the normal equations would square away.
            factor: Any = np.zeros((0, self.width + len(own)))
            for rows, block in self.blocks(least=self.width):
                stacked = np.r_[factor, np.c_[block * roots[rows, None], targets[rows]]]
                factor = np.linalg.qr(stacked, mode="r")
            cutoff = np.finfo(float).eps * max(self.n, self.width)
            found = np.linalg.lstsq(factor[:, : self.width], factor[:, self.width :], cutoff)[0]
            return found.reshape(self.weights_shape)
        from scipy.sparse.linalg import LinearOperator, lsmr

        operator = LinearOperator(
            (self.n, self.width),
            lambda v: roots * self.times(v),
            lambda u: self.transposed_times(roots * u),
        )
        columns = [lsmr(operator, each, atol=1e-10, btol=1e-10)[0] for each in targets.T]
        return np.column_stack(columns).reshape(self.weights_shape)

    def written_out(self) -> "Design":
        """The same rows as a plain matrix, in which the column of ones is a feature."""
        matrix: Any
        if isinstance(self.X, np.ndarray) or (self.center is not None and self.intercept):
            matrix = np.concatenate([block for _, block in self.blocks()])
        else:
            matrix = self.sparse_form[0]
        return replace(self, X=matrix, center=None, scale=None, intercept=False)

    def sample(self, rows: np.ndarray) -> "Design":
        weights = None if self.row_weights is None else self.row_weights[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], row_weights=weights)


@dataclass(frozen=True, eq=False)
class Units:
    """Converts weights between a design's standardised columns and the file's own units.

    Weights have shape (..., width, classes), with a last axis of 1 for two classes.
    """

    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    intercept: bool = False

    def to_file(self, trained: np.ndarray) -> np.ndarray:
        weights = np.array(trained, np.float64)
        if self.scale is not None:
            weights[..., self.intercept :, :] /= self.scale[:, None]
        if self.center is not None and self.intercept:
            weights[..., 0, :] -= self.center @ weights[..., 1:, :]
        return weights

    def to_trained(self, written: np.ndarray) -> np.ndarray:
        weights = np.array(written, np.float64)
        if self.center is not None and self.intercept:
            weights[..., 0, :] += self.center @ weights[..., 1:, :]
        if self.scale is not None:
            weights[..., self.intercept :, :] *= self.scale[:, None]
        return weights


@dataclass(frozen=True, eq=False)
class FirstLayerUnits(Units):
    """For the built-in network's flat weights. Each unit of its first layer is a linear model."""

    shape: tuple[int, int] = (0, 0)  # of that layer, with its biases as a first row

    def to_file(self, trained: np.ndarray) -> np.ndarray:
        weights, size = np.array(trained, np.float64), self.shape[0] * self.shape[1]
        first = super().to_file(weights[..., :size, :].reshape(*weights.shape[:-2], *self.shape))
        weights[..., :size, :] = first.reshape(*weights.shape[:-2], size, 1)
        return weights
