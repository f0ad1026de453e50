"""Newton's method on a batch, until each problem's duality gap is down to rounding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdlab.optimum.answers import EPS
from gdlab.optimum.batch import Batch, Evaluation, total
from gdlab.optimum.certificate import duality_gap
from gdlab.optimum.equations import Solver
from gdlab.optimum.separation import separated
from gdlab.optimum.steps import newton_step

MOST_STEPS = 300
# After this many steps in a row that gain nothing, the bound is as tight as it will get.
MOST_IDLE_STEPS = 8
MOST_HALVINGS = 40
SUFFICIENT_DECREASE = 1e-4
# Of steps under l1, whose Hessian is often singular.
FIRST_DAMPING, LEAST_RAISED = 1e-2, 1e-8


class Solved(NamedTuple):
    """For each problem. Its error is infinite where no bound was found."""

    value: np.ndarray
    error: np.ndarray
    sensitivity: np.ndarray
    weights: np.ndarray
    alive: np.ndarray
    parts: np.ndarray  # how much each weight takes part in separating


def minimise(batch: Batch, start: np.ndarray, solver: Solver) -> Solved:
    """Moves `start` along with each step that gains, so that a solve cut short can carry on."""
    count, unpenalised = len(start), batch.unpenalised
    # Separation shows only in accurate steps.
    loosest = 0.01 if unpenalised else 0.1
    value, error, sensitivity = np.full((3, count, 1, 1), np.inf)
    best = Solved(value, error, sensitivity, start.copy(), batch.alive.copy(), batch.zeros())
    places, point = np.arange(count), Evaluation(batch, start.copy())
    accuracy, damping = np.full(value.shape, loosest), np.full(value.shape, FIRST_DAMPING)
    idle = np.zeros(count, int)
    for _ in range(MOST_STEPS):
        batch = point.batch
        step = newton_step(point, solver, accuracy, damping)
        moves = batch.features.times(step)
        gap = duality_gap(point, moves)
        rounding = point.precision * point.sensitivity
        tighter = (gap + rounding <= error[places]).ravel()
        found = point.value, gap + rounding, point.sensitivity, point.weights + step
        for old, new in zip(best, found, strict=False):
            old[places[tighter]] = new[tighter]
        unbounded = np.isinf(error[places]).ravel()
        if batch.may_separate and unbounded.any():
            gone, parts = separated(point, step, moves)
            if gone.any():
                best.alive[places] &= ~gone
                best.parts[places] += parts
                batch = batch.keeping(best.alive[places])
                restarted = np.where(gone.any(axis=(1, 2), keepdims=True), 0, point.weights)
                if (going := (gap > rounding / 4).ravel()).any():
                    places, accuracy, damping, idle = _only(going, places, accuracy, damping, idle)
                    point = Evaluation(batch.take(going), restarted[going])
                continue
        going = (gap > rounding / 4).ravel() & (idle < MOST_IDLE_STEPS)
        if not going.any():
            break
        after, length, promised = _search(point, step, rounding)
        gained = (after.value < point.value - rounding).ravel()
        idle = np.where(gained, 0, idle + 1)
        # Past a separation the weights belong to fewer rows than a later solve would begin with.
        kept = gained & ~best.parts[places].any(axis=(1, 2))
        start[places[kept]] = after.weights[kept]
        accuracy = np.clip(np.sqrt(np.nan_to_num(promised / point.value)), 1e-6, loosest)
        damping = np.where(length == 1, damping / 10, np.maximum(damping * 30, LEAST_RAISED))
        places, accuracy, damping, idle = _only(going, places, accuracy, damping, idle)
        point = after if going.all() else Evaluation(batch.take(going), after.weights[going])
    return best


def _only(chosen: np.ndarray, *arrays: np.ndarray) -> Iterator[np.ndarray]:
    return (each[chosen] for each in arrays)


def _search(
    point: Evaluation, step: np.ndarray, rounding: np.ndarray
) -> tuple[Evaluation, np.ndarray, np.ndarray]:
    """Halves each step until it pays. Gives the new point, the lengths, and the gain promised."""
    batch, w = point.batch, point.weights
    change = (point.gradient + batch.l2 * w) * step + batch.l1 * (np.abs(w + step) - np.abs(w))
    promised = -total(change)
    length = np.where(promised > -EPS * point.sensitivity, 1.0, 0.0)
    for halvings in range(MOST_HALVINGS + 1):
        after = Evaluation(batch, np.where(length > 0, w + length * step, w))
        enough = point.value - SUFFICIENT_DECREASE * length * promised + rounding
        short = ~(after.value <= enough) & (length > 0)
        if not short.any():
            break
        length = np.where(short, length / 2 if halvings < MOST_HALVINGS - 1 else 0, length)
    return after, length, np.abs(promised)
