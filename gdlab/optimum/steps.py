"""The step to the least point of the quadratic model, or with l1 to a low point of it."""

import numpy as np

from gdlab.optimum.batch import Evaluation, total
from gdlab.optimum.equations import MOST_FACTORED, Solver
from gdlab.optimum.inverse import pseudo_inverse

MOST_PINNING_ROUNDS = 8
# Zero weights enter a few at a time, the most wanted first, since most would only be pinned again.
FEWEST_ENTERING = 100
# Each round of pinning factors anew, which on wide data pays only for few weights.
MOST_FACTORED_OF_WIDE = 400


def newton_step(
    point: Evaluation, solver: Solver, accuracy: np.ndarray, damping: np.ndarray
) -> np.ndarray:
    w, batch = point.weights, point.batch
    if not batch.l1.any():
        target, free = -point.gradient - batch.l2 * w, np.ones(w.shape, bool)
        step = solver.solve(point, target, batch.l2, free, accuracy, point.noise / 4)
        only_intercept_free = batch.l2.any() and not batch.l2[:, 0].any()
        if only_intercept_free and w[0].size > MOST_FACTORED:
            step[:, :1] += _intercept_correction(point, step)
        return step
    free = (w != 0) | (batch.l1 == 0) | _entering(point)
    if w[0].size <= MOST_FACTORED or not free.any():
        return _orthant_step(point, free, solver, accuracy, damping)
    columns, step = np.flatnonzero(free.any(axis=(0, 2))), np.zeros(w.shape)
    narrow = Evaluation(batch.narrowed(columns), w[:, columns])
    solver = Solver(most_factored=MOST_FACTORED_OF_WIDE)
    step[:, columns] = _orthant_step(narrow, free[:, columns], solver, accuracy, damping)
    return step


def _intercept_correction(point: Evaluation, step: np.ndarray) -> np.ndarray:
    """Solves the intercept's own equations exactly. No bound holds until they are.

    Conjugate gradients get there last, thousands of products after the objective has arrived.
    """
    shares, terms = point.batch.shares, point.terms

    def bent(moves: np.ndarray) -> np.ndarray:
        return (shares * terms.curved(np.broadcast_to(moves, point.scores.shape))).sum(axis=1)

    residual = -point.gradient[:, 0] - bent(point.batch.features.times(step))
    hessian = np.stack([bent(unit) for unit in np.eye(step.shape[2])], axis=2)
    return pseudo_inverse(hessian, point.precision)(residual[..., None]).mT


def _entering(point: Evaluation) -> np.ndarray:
    w = point.weights
    excess = np.where(w == 0, np.abs(point.gradient) - point.batch.l1, 0)
    entering = FEWEST_ENTERING + int(total(w != 0).max()) // 4
    if entering >= w[0].size:
        return excess > 0
    gains = np.where(excess > 0, excess**2 / (point.diagonal + point.batch.l2), 0)
    least = np.sort(gains.reshape(len(w), -1), axis=1)[:, -entering]
    return (excess > 0) & (gains >= least[:, None, None])


def _orthant_step(
    point: Evaluation, free: np.ndarray, solver: Solver, accuracy: np.ndarray, damping: np.ndarray
) -> np.ndarray:
    """Within an orthant l1 is linear. A weight that would leave its orthant is pinned to zero."""
    w, l2, l1 = point.weights, point.batch.l2, point.batch.l1
    orthant = np.where(w != 0, np.sign(w), -np.sign(point.gradient))
    slope = point.gradient + l2 * w + l1 * orthant
    # Damping in proportion to the curvature would vanish with it, for a row that is far out.
    factors = point.batch.shares * (
        np.abs(point.terms.slopes) + point.value / total(point.batch.shares)
    )
    added = l2 + damping * point.batch.features.transposed_times(factors, np.square)
    step = np.zeros(w.shape)
    for _ in range(MOST_PINNING_ROUNDS):
        target = -slope - point.hessian_times(step) - added * step
        step = step + solver.solve(point, target, added, free, accuracy, point.noise / 4)
        crossing = free & (l1 > 0) & ((w + step) * orthant < 0)
        if not crossing.any():
            break
        free, step = free & ~crossing, np.where(crossing, -w, step)
    return step
