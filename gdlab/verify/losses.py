"""Checks a loss by itself, on a grid of scores, where no sum can hide an error in a tail."""

from functools import partial

import jax
import numpy as np
from jax import Array

from gdlab.engine.programs import Jit
from gdlab.model import closed_form
from gdlab.model.closed_form import Formulas
from gdlab.model.losses import Loss
from gdlab.verify import secants
from gdlab.verify.probes import Check, Probe, ProbePoint
from gdlab.verify.reference import LARGEST_SCORE

SCORES = np.array([0, 2.0**-20, 0.375, 1.5, 5, 10, 20, 40, 80, 200, 400, LARGEST_SCORE])
# A loss that passes this grows so fast that overflowing further out is no fault of its code.
HUGE_LOSS = 1e12
# None is a round number, where a loss would have its kinks.
SLOPE_SCORES = np.array([0.037, 0.31, 0.73, 1.29, 2.3, 3.7, 6.1, 11.3])


def _curvatures_times(loss: Loss, scores: Array, labels: Array, moves: Array) -> Array:
    return jax.jvp(lambda z: loss.slopes(z, labels), (scores,), (moves,))[1]


_FORMULAS = [Jit(each, static=1) for each in (Loss.values, Loss.slopes, _curvatures_times)]


def by_autodiff(loss: Loss) -> Formulas:
    """For a loss without a closed form. The Taylor tests then check these in their turn."""

    def on_host(function: Jit, *arrays: np.ndarray) -> np.ndarray:
        return np.asarray(function(loss, *(x.astype(np.float64) for x in arrays)))

    return Formulas(*(partial(on_host, function) for function in _FORMULAS))


def check_slopes(loss: Loss) -> Check:
    """Autodiff against the loss's values, on a grid of scores."""
    name, against = "slope of a row", "the loss's values"
    scores = np.tile(np.r_[SLOPE_SCORES, -SLOPE_SCORES], 2)
    labels = np.repeat([0.0, 1.0], len(scores) // 2)
    formulas = by_autodiff(loss)
    slopes = formulas.slopes(scores, labels)
    around = (scores[:, None] + secants.STEPS).ravel(), np.repeat(labels, len(secants.STEPS))
    values = formulas.losses(*around).reshape(len(scores), -1)
    sizes = np.abs(slopes) + np.median(np.abs(np.nan_to_num(slopes)))
    wrong, measured = secants.contradicted(slopes, sizes, values)
    if wrong.any():
        i = wrong.argmax()
        at = f"a score of {scores[i]:.3g} and label {labels[i]:g}"
        diagnosis = (
            f"At {at}, autodiff gives the loss a slope of {slopes[i]:.6g}, but its values give "
            f"{measured[i]:.6g}. {secants.LIKELY_CAUSES}"
        )
        return Check(name, against, False, note=at, diagnosis=diagnosis)
    return Check(name, against, True, note=f"{len(scores)} scores and labels")


def _grid() -> tuple[np.ndarray, np.ndarray]:
    """Scores and labels, with a line for each of SCORES."""
    return SCORES[:, None] * [1, -1, 1, -1], np.tile([0.0, 0.0, 1.0, 1.0], (len(SCORES), 1))


def reach(loss: Loss) -> float:
    """The largest score at which the loss can be expected to work."""
    values = np.abs(by_autodiff(loss).losses(*(x.ravel() for x in _grid()))).reshape(-1, 4)
    huge = (np.isfinite(values) & (values > HUGE_LOSS)).any(axis=1)
    return float(SCORES[max(huge.argmax() - 1, 3)] if huge.any() else LARGEST_SCORE)


def check_finite(loss: Loss, dtype: str, reach: float) -> Check:
    scores, labels = (x[reach >= SCORES].ravel().astype(dtype) for x in _grid())
    found = [function(loss, scores, labels) for function in _FORMULAS[:2]]
    bad = np.flatnonzero(~np.isfinite(found).all(axis=0))
    if not len(bad):
        return Check("loss and slope", "being finite", True, note=f"scores up to ±{reach:g}")
    at = f"a score of {scores[bad[0]]:g} and label {labels[bad[0]]:g}"
    what = "NaN or overflow at large scores" if abs(scores[bad[0]]) >= 10 else "NaN or infinite"
    return Check("loss and slope", "being finite", False, note=at, diagnosis=f"{what}, from {at}.")


def check_closed_form(loss: Loss, classes: int, dtype: str) -> list[Check]:
    """Cross-entropy's value and slope, to their own last digits however small they are."""
    scores, labels = _grid()
    if classes > 2:
        rng = np.random.default_rng(0)
        scores = SCORES[:, None, None] * rng.integers(-8, 9, (len(SCORES), 8, classes)) / 8
        labels = rng.integers(classes, size=scores.shape[:2]).astype(np.float64)
    z, y = scores.reshape(-1, *scores.shape[2:]), labels.ravel()

    found = _derivatives(loss, z.astype(dtype), y.astype(dtype))
    rows = [
        ("loss of a row", "−log p(y)", closed_form.losses(z, y), found[0]),
        ("its slope", "p − y" if classes > 2 else "σ − y", closed_form.residuals(z, y), found[1]),
    ]
    if classes <= 2:
        rows.append(
            ("its curvature", "σ(1 − σ)", closed_form.curvatures_times(z, 1 + 0 * z), found[2])
        )
    # A GPU's exp is a power of 2, whose argument is rounded.
    epsilon, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
    checks = []
    for name, against, expected, result in rows:
        probes = [
            Probe(
                ProbePoint(f"scores of ±{score:.3g}", "ordinary", scores[0]),
                right,
                np.abs(right) + tiny / epsilon,
                (32 + classes + 2 * score) * epsilon * (np.abs(right) + tiny / epsilon),
            )
            for score, right in zip(SCORES, expected.reshape(len(SCORES), -1), strict=True)
        ]
        lines = list(np.asarray(result, np.float64).reshape(len(SCORES), -1))
        checks.append(Check.comparing(name, against, probes, lines))
    return checks


@partial(Jit, static=1)
def _derivatives(loss: Loss, scores: Array, labels: Array) -> tuple[Array, Array, Array]:
    slopes, curvatures = jax.jvp(lambda z: loss.slopes(z, labels), (scores,), (1 + 0 * scores,))
    return loss.values(scores, labels), slopes, curvatures
