"""A lower bound from convexity alone: a level average of tangent planes around a point.

Every tangent plane lies below a convex function, and so does an average of them. If their slopes
average to 0, that is a constant below the function everywhere.
"""

from typing import NamedTuple

import numpy as np

from gdlab.optimum.composite import Composite
from gdlab.optimum.inverse import spectrum
from gdlab.optimum.lagrangian import Arrival

# The planes touch where the objective has risen by so many roundings. The nearest that do are used.
RISES = (1.0, 1e3, 1e6)
# Slopes that average to within so many times their own rounding are level.
LEVEL = 8
# A minimiser is located if no point of touch moves a score by this share of the largest.
LOCATED = 1e-3


class Bound(NamedTuple):
    weights: np.ndarray
    value: float
    error: float  # infinite if no average is level
    sensitivity: float
    flat: int | None  # in how many directions the minimiser is free, or None if it is not located


def bound(objective: Composite, arrival: Arrival) -> Bound:
    shifted, rate, hessian = arrival
    weights = objective.prox(shifted, rate)
    centre = objective.smooth(weights)
    value = centre.value + objective.proximal_value(weights)
    sensitivity = objective.sensitivity(centre) + abs(value - centre.value)
    rounding = centre.of_rows.precision * sensitivity
    noise = objective.noise(centre, shifted, rate)
    directions, curvatures = (each[0] for each in spectrum(hessian[None], centre.of_rows.precision))
    axes = directions[:, curvatures > 0] / np.sqrt(curvatures[curvatures > 0])
    scores = centre.of_rows.scores

    def plane(moved: np.ndarray) -> tuple[float, np.ndarray, float]:
        """Its height at the centre, its slope, and how far the scores are from the centre's."""
        touch = objective.prox(moved, rate)
        smooth = objective.smooth(touch)
        slope = smooth.gradient + (moved - touch) / rate
        height = smooth.value + objective.proximal_value(touch) + slope @ (weights - touch)
        return height, slope, np.abs(smooth.of_rows.scores - scores).max()

    for rise in RISES:
        reach = np.sqrt(rise * rounding)
        moves = reach * np.vstack([np.zeros(objective.size), axes.T, -axes.T])
        heights, slopes, distances = map(np.array, zip(*map(plane, shifted + moves), strict=True))
        if not (np.isfinite(heights).all() and np.isfinite(slopes).all()):
            break
        shares = _levelling(slopes @ axes / (reach or 1))
        allowed = LEVEL * (noise + centre.of_rows.precision * np.abs(slopes).max(axis=0))
        if (np.abs(shares @ slopes) <= allowed).all():
            if (below := value - float(shares @ heights)) < -LEVEL * rounding:
                break  # a convex function has no tangent plane above it
            error = abs(below) + 2 * rounding
            located = distances.max() <= LOCATED * np.abs(scores).max(initial=1)
            flat = objective.size - axes.shape[1] if located else None
            return Bound(weights, value, error, sensitivity, flat)
    return Bound(weights, value, np.inf, sensitivity, None)


def _levelling(slopes: np.ndarray) -> np.ndarray:
    """Shares that sum to 1, under which the rows' average is as near to 0 as it can be."""
    from scipy.optimize import nnls  # slow to import

    system = np.vstack([slopes.T, np.ones(len(slopes))])
    shares = nnls(system, np.r_[np.zeros(slopes.shape[1]), 1], maxiter=30 * len(slopes))[0]
    return shares / shares.sum()
