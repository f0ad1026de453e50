"""Finds directions along which some margins grow and none falls, so that no minimiser exists."""

from typing import Any

import numpy as np

from gdlab.methods.optimum.batch import Point, largest, total
from gdlab.methods.optimum.steps import Stepper

FIRST_ROWS = 256
# A margin this small, against the products that it sums, is a tie.
TIE = 1e-11
PROJECTIONS = 3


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


def separated(point: Point, step: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The margins that are shown to grow without limit, and how much each weight takes part.

    The weights may separate all rows. If only some can be, Newton's step goes on widening their
    margins by 1 or more, while its effect on the others dies away.
    """
    batch, alive = point.batch, point.batch.alive
    complete = ~largest(alive & (point.terms.margins(point.scores) <= 0)) & largest(alive)
    gains = np.where(alive, point.terms.margins(moves), 0)
    blur = np.maximum(30 * largest(-gains), 1e-7)
    suspect = complete | ((blur < 0.3) & (largest(gains) > 0.5))
    gone, parts = np.zeros(alive.shape, bool), np.zeros(step.shape)
    if not suspect.any():
        return gone, parts
    chosen = suspect.ravel()
    widened = np.where(complete, alive, gains > blur)[chosen]
    direction = np.where(complete, point.weights, step)[chosen]
    batch = batch.take(chosen)
    rest = Point(batch.keeping(batch.alive & ~widened), batch.zeros())
    direction = _leaving_alone(rest, direction)
    gains = rest.terms.margins(batch.features.times(direction))
    rows = batch.alive.any(axis=2, keepdims=True).astype(float)
    sizes = np.abs(direction) * batch.features.transposed_times(rows / total(rows), np.abs)
    tie = TIE * total(sizes)
    # The projection shrinks a direction that does not separate to rounding noise, whole.
    grows = gains > np.maximum(tie, np.where(complete, 0, blur / 2)[chosen])
    holds = ~largest(batch.alive & ~np.where(widened, grows, np.abs(gains) <= tie))
    gone[chosen], parts[chosen] = widened & holds, np.where(holds, sizes / total(sizes), 0)
    return gone, parts


def _leaving_alone(point: Point, direction: np.ndarray) -> np.ndarray:
    """The direction less whatever of it moves the point's margins."""
    if point.batch.alive.any():
        stepper, free = Stepper(), np.ones(direction.shape, bool)
        root = np.sqrt(point.diagonal)
        noise = point.precision * root * total(root * np.abs(direction))
        for _ in range(PROJECTIONS):
            image = point.hessian_times(direction)
            direction = direction - stepper.solve(point, image, point.batch.l2, free, 1e-8, noise)
    return direction
