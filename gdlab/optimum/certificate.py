"""A bound on how far a point's objective is above the infimum: a duality gap.

The dual point is the rows' slopes after a Newton step, to first order. docs/optimum.md derives it.
"""

import numpy as np

from gdlab.optimum.batch import Batch, Evaluation, largest, total

# Below 1 the dual point is strictly feasible. Rows that separation drives away sit at 1 or above.
MOST_SHRINKAGE = 0.5


def duality_gap(point: Evaluation, moves: np.ndarray) -> np.ndarray:
    """Infinite where this move of the scores gives no dual point. Rounding is not included."""
    batch, w = point.batch, point.weights
    changes = batch.shares * point.terms.curved(moves)
    # Each row's Fenchel-Young gap is a Kullback-Leibler divergence, which is below this χ².
    of_rows = np.abs(total(changes * moves))
    pull = point.gradient + batch.features.transposed_times(changes)
    gap = of_rows + penalty_gap(batch, w, pull, point.noise, point.value)
    feasible = largest(point.terms.shrinkage(moves)) < MOST_SHRINKAGE
    return np.where(feasible & np.isfinite(gap), gap, np.inf)


def penalty_gap(
    batch: Batch, w: np.ndarray, pull: np.ndarray, noise: np.ndarray, value: np.ndarray
) -> np.ndarray:
    """The penalty's part of a duality gap, where `pull` is Xᵀ of the dual point."""
    l2, l1 = batch.l2, batch.l1
    # What rounding leaves of the optimality conditions is a change of the data in its last digits.
    pull = np.clip(-l2 * w - l1 * np.sign(w), pull - noise, pull + noise)
    excess = np.maximum(np.abs(pull) - l1, 0)
    conjugate = np.where(l2 > 0, excess**2 / (2 * l2), 0)
    gap = np.abs(total(l2 / 2 * w**2 + l1 * np.abs(w) + pull * w + conjugate))
    # Under l1 alone the dual point is shrunk until it is feasible. The dual objective is concave,
    # and 0 at 0, so it falls by at most the same share.
    outside = (l2 == 0) & (excess > 0)
    shrunk = largest(np.where(outside, excess / np.abs(pull), 0))
    return np.where(largest(outside & (l1 == 0)), np.inf, gap + shrunk * value)
