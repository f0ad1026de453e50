"""Whether an optimum's `minimiser` and `flat` are all of the minimisers that there are."""

import numpy as np

from gdlab.model.design import Design
from gdlab.optimum.answers import Optimum, Question
from gdlab.optimum.equations import MOST_FACTORED
from gdlab.optimum.inverse import spectrum
from gdlab.optimum.solving import SMOOTH
from gdlab.optimum.terms import Softmax

MOST_WEIGHTS = 2000
COLUMNS_AT_A_TIME = 64
# A slope within this share of l1 may belong to a weight that is not 0 in some minimiser.
NEAR_L1 = 1e-6
ROUNDING = 1e-12


def knows_every_minimiser(question: Question, optimum: Optimum) -> bool:
    """False where that cannot be shown."""
    design = question.case.design
    if optimum.minimiser is None or question.is_composite:  # which has been tested in solving
        return optimum.minimiser is not None
    if question.loss not in SMOOTH:  # a loss with straight pieces can be level in the intercept
        return question.l2 > 0 and not design.intercept
    if question.l2 or not question.l1:
        return question.l2 > 0 or optimum.minimiser.size <= MOST_FACTORED
    # All minimisers have the same scores, and are 0 wherever the loss's slope is below l1.
    scores = design.times(optimum.minimiser)
    outputs, labels = scores.shape[1], design.y.astype(np.intp if design.classes else float)
    alive = (labels[:, None] != np.arange(outputs)) | (outputs == 1)
    terms = (Softmax if outputs > 1 else SMOOTH[question.loss])(
        scores[None], labels[None], alive[None]
    )
    slopes = design.transposed_times(design.shares[:, None] * terms.slopes[0])
    free = np.abs(slopes) >= question.l1 * (1 - NEAR_L1)
    free[: design.intercept] = True
    if not free.any() or free.sum() > MOST_WEIGHTS:
        return not free.any()
    columns, classes = np.nonzero(free)
    # Under softmax, only the differences between a row's scores count.
    between = (classes[:, None] == classes) - (outputs > 1) / outputs
    curvatures = spectrum((_gram(design, columns) * between)[None], ROUNDING).curvatures
    return bool(np.sum(curvatures == 0) <= (0 if optimum.flat is None else optimum.flat.shape[1]))


def _gram(design: Design, columns: np.ndarray) -> np.ndarray:
    def part(chosen: np.ndarray) -> np.ndarray:
        values = design.times((np.arange(design.width)[:, None] == chosen) * 1.0)
        return design.transposed_times(design.shares[:, None] * values)[columns]

    parts = np.array_split(columns, -(-len(columns) // COLUMNS_AT_A_TIME))
    return np.hstack([part(each) for each in parts])
