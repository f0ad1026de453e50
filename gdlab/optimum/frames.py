"""A design as the solver sees it: centred, and without what single columns have separated."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.model.design import Design, Units
from gdlab.optimum.separation import screen_columns

# A sparse matrix of so few cells is quicker to work on as a dense one.
MOST_CELLS_FILLED = 1 << 17
ROWS_FOR_CENTRE = 101


def stays_sparse(design: Design) -> bool:
    return sparse.issparse(design.X) and design.n * design.width > MOST_CELLS_FILLED


class Frame:
    """The intercept absorbs any centre, so this is the same problem, better conditioned."""

    def __init__(
        self, design: Design, penalised: bool, can_separate: bool = True, narrow: bool = True
    ) -> None:
        """With `narrow`, sparse rows lose their empty columns."""
        if sparse.issparse(design.X) and not stays_sparse(design):
            design = replace(design, X=design.X.toarray())  # type: ignore[union-attr]
        self.design = design
        self.labels = design.y.astype(np.intp if design.classes else np.float64)
        self.shares = design.shares[:, None]
        outputs = np.arange(design.classes) if design.classes > 2 else np.ones(1, int)
        own = self.labels[:, None] == outputs
        self.alive = (self.shares > 0) & (~own | (design.classes <= 2))
        self.margins = int(self.alive.sum())
        self.separating: list[int] = []
        if can_separate:
            self._screen(own, penalised)
        centred = replace(design, center=_centre(design) if design.intercept else None)
        self.units = Units(centred.center, design.scale, design.intercept)
        self.columns = np.arange(design.width)
        self.matrix: Any
        if not stays_sparse(design):
            self.matrix = np.empty((design.n, design.width))
            for rows, block in centred.blocks():
                self.matrix[rows] = block
        elif not self.alive.any():
            self.matrix = sparse.csr_array((design.n, design.width))
        elif narrow:
            self._keep_used(centred.sparse_form[0])
        else:
            self.matrix = centred.sparse_form[0]

    def _screen(self, own: np.ndarray, penalised: bool) -> None:
        design = self.design
        if design.intercept and design.has_empty_class:
            self.alive, self.separating = screen_columns(np.ones((design.n, 1)), own, self.alive)
        if not penalised:
            self.alive, found = screen_columns(design.X, own, self.alive)
            self.separating += [column + design.intercept for column in found]

    def _keep_used(self, matrix: sparse.csr_array) -> None:
        rows = self.alive.any(axis=1)
        if not rows.all():
            matrix = matrix[rows]
            self.labels, self.shares = self.labels[rows], self.shares[rows]
            self.alive = self.alive[rows]
        used = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 0
        used[0] = True
        self.columns = np.flatnonzero(used)
        self.matrix = matrix if used.all() else matrix[:, self.columns]

    def widened(self, weights: np.ndarray) -> np.ndarray:
        """Weights of shape (..., columns, outputs), with 0 for the design's other columns."""
        full = np.zeros((*weights.shape[:-2], self.design.width, weights.shape[-1]))
        full[..., self.columns, :] = weights
        return full

    def as_trained(self, weights: np.ndarray) -> np.ndarray:
        design = self.design
        written = self.units.to_file(self.widened(weights))
        return Units(design.center, design.scale, design.intercept).to_trained(written)

    def offsets(self, weights: np.ndarray) -> float:
        """The size of the terms that cancel in a score as trained, and that centring removes."""
        if self.units.center is None or self.design.center is not None:
            return 0.0
        return float(np.sum(np.abs(self.units.center) @ np.abs(self.widened(weights)[1:])))


def _centre(design: Design) -> np.ndarray:
    """Medians of a sample: no outlier moves them, and a column of mostly zeros keeps its zeros."""
    sample = design.X[:: -(-design.n // ROWS_FOR_CENTRE)]
    if isinstance(sample, np.ndarray):
        return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    centre = np.zeros(sample.shape[1])
    filled = np.bincount(design.X.indices, minlength=len(centre)) > 0.9 * design.n  # type: ignore[union-attr]
    centre[filled] = np.median(sample[:, np.flatnonzero(filled)].toarray(), axis=0)
    return centre
