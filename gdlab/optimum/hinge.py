"""The hinge loss has no Hessian, so it takes a primal-dual interior-point method (Mehrotra's).

It minimises Σ costᵢ · max(0, targetᵢ - aᵢ·w) + l2/2 ‖w‖². An l1 penalty is two more such rows for
each weight. The multipliers α, between 0 and the costs, are the dual point.
"""

from typing import NamedTuple

import numpy as np

from gdlab.optimum.batch import Batch, largest, precision_of, total
from gdlab.optimum.certificate import penalty_gap
from gdlab.optimum.inverse import pseudo_inverse
from gdlab.optimum.newton import Solved

MOST_STEPS = 150
MOST_IDLE_STEPS = 6
TO_THE_BOUNDARY = 0.995


class _InteriorPoint(NamedTuple):
    """At the solution alpha · surplus and beta · shortfall are 0."""

    w: np.ndarray
    alpha: np.ndarray  # as a share of the row's cost
    beta: np.ndarray  # 1 - alpha, kept apart for its digits
    surplus: np.ndarray
    shortfall: np.ndarray


class _Rows:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.n = batch, batch.labels.shape[1]
        self.signs = np.where(batch.labels > 0, 1.0, -1.0)[..., None]
        self.costs = np.concatenate([batch.shares, batch.l1, batch.l1], axis=1)
        self.targets = (np.arange(self.costs.shape[1]) < self.n)[:, None].astype(float)
        self.bulk = batch.features.transposed_times(batch.shares, np.abs)
        self.precision = precision_of(self.n)

    def times(self, w: np.ndarray) -> np.ndarray:
        return np.concatenate([self.signs * self.batch.features.times(w), w, -w], axis=1)

    def transposed_times(self, factors: np.ndarray) -> np.ndarray:
        up, down = np.split(factors[:, self.n :], 2, axis=1)
        return self.batch.features.transposed_times(self.signs * factors[:, : self.n]) + up - down

    def hessian(self, factors: np.ndarray) -> np.ndarray:
        added = self.batch.l2 + np.add(*np.split(factors[:, self.n :], 2, axis=1))
        return self.batch.features.gram(factors[:, : self.n, 0]) + added * np.eye(added.shape[1])


def minimise_hinge(batch: Batch) -> Solved:
    rows = _Rows(batch)
    half = np.full(rows.costs.shape, 0.5)
    at = _InteriorPoint(batch.zeros(), half, half, 2 * half, 2 * half + rows.targets)
    value, error, sensitivity = np.full((3, len(half), 1, 1), np.inf)
    best = Solved(value, error, sensitivity, batch.zeros(), batch.alive, batch.zeros())
    idle, last = np.zeros(value.shape, int), np.full(value.shape, np.inf)
    for _ in range(MOST_STEPS):
        found, gap, size = _bound(rows, at)
        rounding = rows.precision * size
        tighter = gap + rounding < error
        for kept, new in zip(best, (found, gap + rounding, size, at.w), strict=False):
            np.copyto(kept, new, where=tighter)
        left = _complementarity(rows, at)
        idle = np.where(tighter | (np.isinf(error) & (left < last)), 0, idle + 1)
        if np.all(
            (error <= 2 * rows.precision * sensitivity) & (error < np.inf)
            | (idle > MOST_IDLE_STEPS)
        ):
            break
        at, last = _step(rows, at), left
    return best


def _bound(rows: _Rows, at: _InteriorPoint) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The objective, its duality gap, and the scale of its rounding."""
    batch, w, alpha = rows.batch, at.w, at.alpha[:, : rows.n].clip(0, 1)
    short = (rows.targets - rows.times(w))[:, : rows.n]
    losses = batch.shares * np.maximum(short, 0)
    value = total(losses) + total(batch.l2 / 2 * w**2 + batch.l1 * np.abs(w))
    pull = -batch.features.transposed_times(rows.signs * batch.shares * alpha)
    of_penalty = penalty_gap(batch, w, pull, rows.precision * rows.bulk, value)
    gap = np.abs(total(losses - batch.shares * alpha * short)) + of_penalty
    # No objective is below 0, which settles separable data.
    return value, np.fmin(gap, value), total(batch.shares) + total(rows.bulk * np.abs(w))


def _complementarity(rows: _Rows, at: _InteriorPoint) -> np.ndarray:
    products = at.alpha * at.surplus + at.beta * at.shortfall
    return total(rows.costs * products) / total(2 * rows.costs)


def _step(rows: _Rows, at: _InteriorPoint) -> _InteriorPoint:
    w, alpha, beta, surplus, shortfall = at
    yielding = 1 / (shortfall / beta + surplus / alpha)
    inverse = pseudo_inverse(rows.hessian(rows.costs * yielding), rows.precision)
    missing = rows.targets - rows.times(w)

    def towards(for_alpha: np.ndarray, for_beta: np.ndarray) -> _InteriorPoint:
        """Newton's direction to these values of the two products."""
        d_w, d_alpha = np.zeros(w.shape), yielding * (missing + for_alpha / alpha - for_beta / beta)
        for _ in range(2):  # the second round takes up the first one's rounding
            pull = rows.transposed_times(rows.costs * (alpha + d_alpha))
            more = inverse(pull - rows.batch.l2 * (w + d_w))
            d_w, d_alpha = d_w + more, d_alpha - yielding * rows.times(more)
        d_surplus = (for_alpha - surplus * d_alpha) / alpha - surplus
        d_shortfall = (for_beta + shortfall * d_alpha) / beta - shortfall
        return _InteriorPoint(d_w, d_alpha, -d_alpha, d_surplus, d_shortfall)

    def moved(way: _InteriorPoint) -> _InteriorPoint:
        falls = [largest(-d / x) for x, d in zip(at[1:], way[1:], strict=True)]
        length = 1 / np.maximum(np.max(falls, axis=0) / TO_THE_BOUNDARY, 1)
        return _InteriorPoint(*(x + length * d for x, d in zip(at, way, strict=True)))

    trial, left = towards(np.zeros(1), np.zeros(1)), _complementarity(rows, at)
    aim = left * (_complementarity(rows, moved(trial)) / left) ** 3
    return moved(towards(aim - trial.alpha * trial.surplus, aim - trial.beta * trial.shortfall))
