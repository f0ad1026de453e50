"""Finds the data on which `newton` and `lbfgs` would stall unless they precondition."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdlab.model.design import Design
from gdlab.system.blas import one_blas_thread

SOLVERS = ("newton", "lbfgs")
SAMPLE_ROWS, SAMPLE_COLUMNS = 512, 128
# A column with fewer non-zeros has no offset to speak of, and too few in the sample to judge by.
LEAST_FILLED = 0.1
# A smaller singular value, relative to the largest, is the rounding of exactly dependent columns.
DEPENDENT = 1e-13
# The largest condition numbers of the columns that each solver manages without preconditioning.
LIMITS = {("newton", "float64"): 1e5, ("lbfgs", "float64"): 1e4}
FLOAT32_LIMIT = 400
# Past this ratio of the columns' sizes, their squares near the ends of float32's range.
FLOAT32_SCALES = 1e8


class Conditioning(NamedTuple):
    collinearity: float  # the condition number of the columns, once each has length 1
    scales: float  # the longest column's length over the shortest's

    def defeats(self, solver: str, dtype: str) -> bool:
        if dtype == "float32" and self.scales > FLOAT32_SCALES:
            return True
        # Newton's method undoes the columns' units by itself.
        condition = self.collinearity * (1 if solver == "newton" else self.scales)
        return condition > LIMITS.get((solver, dtype), FLOAT32_LIMIT)


@np.errstate(all="ignore")
def conditioning_of(design: Design) -> Conditioning:
    """From a sample of the rows, and of the columns that are furthest from having a mean of 0."""
    columns = _sample(design)
    lengths = np.linalg.norm(columns, axis=0)
    usable = (lengths > 0) & np.isfinite(lengths)
    columns, lengths = columns[:, usable] / lengths[usable], lengths[usable]
    if len(lengths) < 2:
        return Conditioning(1.0, 1.0)
    chosen = np.argsort(-np.abs(columns.sum(axis=0)))[:SAMPLE_COLUMNS]
    with one_blas_thread():
        values = np.linalg.svd(columns[:, chosen], compute_uv=False)
    least = values[values > DEPENDENT * values[0]][-1]
    return Conditioning(float(values[0] / least), float(lengths.max() / lengths.min()))


def _sample(design: Design) -> np.ndarray:
    """A column of ones, which also stands for all indicators, and the other columns as trained."""
    counted = np.flatnonzero(design.shares)
    sample = design.sample(counted[:: -(-len(counted) // SAMPLE_ROWS)])
    X = sample.X
    if isinstance(X, np.ndarray):
        telling = np.count_nonzero((X != 0) & (X != 1), axis=0)
    else:
        telling = np.bincount(X.indices, X.data != 1, X.shape[1])
    kept = np.flatnonzero(telling > LEAST_FILLED * sample.n)
    center, scale = (None if each is None else each[kept] for each in (design.center, design.scale))
    center = center if design.intercept else None
    sample = replace(sample, X=X[:, kept], center=center, scale=scale, intercept=True)
    return sample.write_rows(0, sample.n, np.empty((sample.n, sample.width)))
