"""Labels that are proportions: a row of n trials trains as its successes and its failures."""

import numpy as np

from gdlab.data.coded import Coded
from gdlab.data.rows import Examples


def are_proportions(labels: Coded) -> bool:
    values = labels.values
    within = all(not isinstance(value, str) and 0 <= value <= 1 for value in values)
    return within and any(value % 1 for value in values)


def as_outcomes(rows: Examples) -> tuple[Examples, np.ndarray]:
    """A weighted row for each outcome that occurred, and the position of the row it came from."""
    shares = np.column_stack([1 - rows.y, rows.y])
    origins, outcomes = np.nonzero(shares)
    trials = 1 if rows.weights is None else rows.weights[origins]
    weights = trials * shares[origins, outcomes]
    return Examples(rows.X[origins], outcomes.astype(np.int32), weights), origins
