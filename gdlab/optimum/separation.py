"""Finds directions along which some margins grow and none falls, so that no minimiser exists."""

from typing import Any

import numpy as np

from gdlab.optimum.batch import Batch, Evaluation, largest, total
from gdlab.optimum.equations import Solver

FIRST_ROWS = 256
# A margin this small, against the products that it sums, is a tie.
TIE = 1e-12
PROJECTIONS = 3
MOST_TRIES = 6
CLEAR = 0.03  # a step's gain in a margin that is no noise
SETTLED = 1e-6
SURVIVING = 1e-4


def screen_columns(X: Any, own: np.ndarray, alive: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The margins left once single columns have separated what they can, and those columns.

    `own` marks each row's class among the outputs. With one output, it marks the positive rows.
    """
    found: list[int] = []
    while True:
        # The sign in which a score must move to widen the row's margins.
        up, down = own & alive.any(axis=1, keepdims=True), ~own & alive
        head = slice(FIRST_ROWS)
        helps, harms = _effects(X[head], up[head], down[head])
        columns = np.flatnonzero(~(helps & harms).all(axis=1))
        if not len(columns):
            return alive, found
        suspects = X if len(columns) == X.shape[1] else X[:, columns]
        helps, harms = _effects(suspects, up, down)
        separates = helps != harms
        if not separates.any():
            return alive, found
        moved = abs(suspects) @ separates.astype(float) > 0
        alive = alive & ~moved & ~(moved & own).any(axis=1, keepdims=True)
        found += columns[separates.any(axis=1)].tolist()


def _effects(X: Any, up: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether raising each weight widens some margin, and whether it narrows some."""
    wanted = np.concatenate([up, down], axis=1, dtype=np.float32)
    above, below, outputs = (X > 0).T @ wanted > 0, (X < 0).T @ wanted > 0, up.shape[1]
    return above[:, :outputs] | below[:, outputs:], above[:, outputs:] | below[:, :outputs]


def separated(
    point: Evaluation, step: np.ndarray, moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The margins that are shown to grow without limit, and how much each weight takes part.

    The weights may separate all rows. If only some can be, Newton's step goes on widening their
    margins by 1 or more, while it gains ever less and its effect on the others dies away.
    """
    batch, alive, terms = point.batch, point.batch.alive, point.terms
    margins, gains = terms.margins(point.scores), np.where(alive, terms.margins(moves), 0)
    complete = ~largest(alive & (margins <= 0)) & largest(alive)
    others_rest = largest(-gains) < CLEAR / 30
    gaining_little = -total(point.gradient * step) < SETTLED * point.value
    suspect = complete | ((largest(gains) > 0.5) & (others_rest | gaining_little))
    gone, parts = np.zeros(alive.shape, bool), np.zeros(step.shape)
    if (chosen := suspect.ravel()).any():
        direction = np.where(complete, point.weights, step)[chosen]
        widened = np.where(complete, alive, gains > CLEAR)[chosen]
        gone[chosen], parts[chosen] = proven(batch.take(chosen), direction, widened)
    return gone, parts


def proven(
    batch: Batch, direction: np.ndarray, widened: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Makes all margins but the widened ones ties, and sees whether the direction survives that."""
    rows = np.max(batch.alive, axis=2, keepdims=True)
    spread = batch.features.transposed_times(rows / total(rows), np.abs)
    # The projection shrinks a direction that does not separate to rounding noise, whole.
    least = SURVIVING * total(spread * np.abs(direction))
    for _ in range(MOST_TRIES):
        rest = Evaluation(batch.keeping(batch.alive & ~widened), batch.zeros())
        direction = _leaving_alone(rest, direction)
        gains = np.where(batch.alive, rest.terms.margins(batch.features.times(direction)), 0)
        sizes = spread * np.abs(direction)
        tie, survives = TIE * total(sizes), total(sizes) > least
        narrowed = widened & (gains < -tie) & survives
        if not narrowed.any():
            break
        widened = widened & ~narrowed
    holds = survives & (largest(np.where(widened, -gains, np.abs(gains))) <= tie)
    gone = holds & (gains > 100 * tie)
    return gone, np.where(largest(gone), sizes / total(sizes), 0)


def _leaving_alone(point: Evaluation, direction: np.ndarray) -> np.ndarray:
    """The direction less whatever of it moves the point's margins."""
    if point.batch.alive.any():
        solver, free = Solver(), np.ones(direction.shape, bool)
        root = np.sqrt(point.diagonal)
        noise = point.precision * root * total(root * np.abs(direction))
        for _ in range(PROJECTIONS):
            image = point.hessian_times(direction)
            direction = direction - solver.solve(point, image, point.batch.l2, free, 1e-8, noise)
    return direction
