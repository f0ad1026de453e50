"""Minimises a composite objective: Newton's method within the method of multipliers.

The proximal term is replaced by its Moreau envelope, which is smooth, and the multipliers make up
for the difference (Li, Sun and Toh, "A Highly Efficient Semismooth Newton Augmented Lagrangian
Method", 2018).
"""

from typing import NamedTuple

import numpy as np

from gdlab.optimum.composite import Composite, Smooth

MOST_ROUNDS, MOST_STEPS, MOST_HALVINGS = 30, 100, 60
SUFFICIENT_DECREASE = 1e-4
FIRST_DAMPING, LEAST_DAMPING = 1e-3, 1e-12
# The envelope's curvature ends this far above the smooth part's. More would magnify rounding.
STIFFEST = 30
# A curvature below minus this share of the diagonal shows that the function is not convex.
CONCAVE = 1e-8


class NotConvex(Exception):
    pass


class Arrival(NamedTuple):
    """`prox(shifted, rate)` is the last point."""

    shifted: np.ndarray
    rate: float
    hessian: np.ndarray  # of the smooth part and the envelope


class _Point(NamedTuple):
    """Of the smooth part plus the envelope."""

    weights: np.ndarray
    value: float
    pull: np.ndarray  # the envelope's gradient
    smooth: Smooth


def minimise(objective: Composite) -> Arrival:
    batch = objective.batch
    squares = batch.features.transposed_times(batch.shares, np.square)[0] + batch.l2[0]
    scales = np.broadcast_to(np.where(squares > 0, squares, 1), objective.shape).ravel()
    weights = multipliers = np.zeros(objective.size)
    rate = 10 / float(np.median(scales))
    for _ in range(MOST_ROUNDS):
        point, hessian = _descend(objective, weights, multipliers, rate, scales)
        shifted = point.weights + rate * multipliers
        arrival = Arrival(shifted, rate, hessian + objective.stiffness(shifted, rate))
        # About what the objective still has to gain.
        change = point.pull - multipliers
        left = rate * float(change @ change)
        softest = 1 / (STIFFEST * (np.linalg.norm(hessian, 2) or scales.max()))
        arrived = left <= 1e-6 * objective.rounding(point.smooth) and rate <= 2 * softest
        if objective.proximal is None or arrived:
            break
        weights, multipliers, rate = point.weights, point.pull, max(rate / 10, float(softest))
    return arrival


def _descend(
    objective: Composite,
    weights: np.ndarray,
    multipliers: np.ndarray,
    rate: float,
    scales: np.ndarray,
) -> tuple[_Point, np.ndarray]:
    """The least point for these multipliers, and the smooth part's Hessian near it."""

    def at(weights: np.ndarray) -> _Point:
        smooth, shifted = objective.smooth(weights), weights + rate * multipliers
        nearest = objective.prox(shifted, rate)
        pull = (shifted - nearest) / rate
        envelope = objective.proximal_value(nearest) + rate / 2 * float(pull @ pull)
        return _Point(weights, smooth.value + envelope, pull, smooth)

    point, damping = at(weights), FIRST_DAMPING
    for _ in range(MOST_STEPS):
        hessian = _convex(objective.hessian(point.smooth))
        matrix = hessian + objective.stiffness(point.weights + rate * multipliers, rate)
        gradient, rounding = point.smooth.gradient + point.pull, objective.rounding(point.smooth)
        step = -np.linalg.solve(matrix + damping * np.diag(scales), gradient)
        promised, length = -float(gradient @ step), 1.0
        for _ in range(MOST_HALVINGS):
            after = at(point.weights + length * step)
            if after.value <= point.value - SUFFICIENT_DECREASE * length * promised + rounding:
                break
            length /= 2
        else:
            break
        point = after
        if promised <= 1e-3 * rounding and damping == LEAST_DAMPING:
            break
        damping = max(damping / 1000, LEAST_DAMPING) if length == 1 else min(damping / length, 1)
    return point, hessian


def _convex(hessian: np.ndarray) -> np.ndarray:
    sizes = np.abs(hessian).max(axis=0)
    slack = np.diag(np.where(sizes > 0, CONCAVE * sizes, 1))
    if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian + slack)[0] < -slack.max():
        raise NotConvex
    return hessian
