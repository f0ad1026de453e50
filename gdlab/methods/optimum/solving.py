"""Answers many questions: small problems side by side, and each penalty from the last one's end."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gdlab.methods.optimum import inference
from gdlab.methods.optimum.answers import Clock, Optimum, Question
from gdlab.methods.optimum.batch import Batch, Point
from gdlab.methods.optimum.frames import Frame, stays_sparse
from gdlab.methods.optimum.matrices import DenseStack, Matrix, SparseMatrix
from gdlab.methods.optimum.newton import Solved, minimise
from gdlab.methods.optimum.steps import MOST_FACTORED, Stepper
from gdlab.methods.optimum.terms import Exponential, Logistic, Softmax

SMOOTH = {"cross_entropy": Logistic, "exponential": Exponential}
CONVEX = (*SMOOTH, "perceptron")
NUMBERS_IN_A_BATCH = 1 << 19
# A bound looser than this share of the objective at zero weights is not worth reporting.
LOOSEST = 1e-6
# A weight with a smaller part in a separating direction is not named.
SMALLEST_PART = 1e-6


def solve(questions: Iterable[Question], clock: Clock) -> Iterator[tuple[Question, Optimum | None]]:
    """Each question with its optimum, or None if no bound was found. May raise OutOfTime."""
    by_case: dict[Any, list[Question]] = {}
    for question in questions:
        by_case.setdefault(question.case, []).append(question)
    alike: dict[tuple[Any, ...], list[Question]] = {}
    for case, own in by_case.items():
        clock.check()
        design = case.design
        outputs = design.classes if design.classes > 2 else 1
        numbers = design.n * (design.width + 8 * outputs) + (design.width * outputs) ** 2
        lanes = 1 if stays_sparse(design) else max(NUMBERS_IN_A_BATCH // numbers, 1)
        shape = lanes, design.n, design.weights_shape, design.intercept
        for each in sorted(own, key=lambda each: (-each.l1, -each.l2)):
            if each.loss == "perceptron":
                # This loss is never negative, and is 0 at zero weights, like the penalties.
                yield each, Optimum(0.0, 0.0, minimiser=np.zeros((design.width, 1)))
            else:
                kind = each.loss, each.l2 > 0, each.l1 > 0
                alike.setdefault((*shape, *kind), []).append(each)
    for (lanes, *_), own in alike.items():
        yield from _along_lanes(own, lanes, clock)


def _along_lanes(
    questions: list[Question], lanes: int, clock: Clock
) -> Iterator[tuple[Question, Optimum | None]]:
    """Cuts the questions into lanes of neighbours, and solves one from each lane at a time."""
    rounds = -(-len(questions) // lanes)
    penalised = bool(questions[0].l2 or questions[0].l1)
    frames: dict[Any, Frame] = {}
    ends: dict[tuple[int, Any], np.ndarray] = {}
    stepper = Stepper()
    for first in range(rounds):
        asked = questions[first::rounds]
        cases = dict.fromkeys(each.case for each in asked)
        if cases.keys() != frames.keys():
            frames, stepper = {case: frames[case] for case in cases if case in frames}, Stepper()
        with np.errstate(all="ignore"):
            frames |= {case: Frame(case.design, penalised) for case in cases if case not in frames}
            own = [frames[each.case] for each in asked]
            batch = _batch(asked, own, clock)
            start = batch.zeros()
            for lane, each in enumerate(asked):
                start[lane] = ends.get((lane, each.case), 0)
            solved = minimise(batch, start, stepper)
            optima = list(_optima(batch, own, solved, penalised))
        ends = {
            (lane, each.case): solved.weights[lane]
            for lane, each in enumerate(asked)
            if optima[lane] is not None
        }
        yield from zip(asked, optima, strict=True)


def _batch(asked: Sequence[Question], frames: Sequence[Frame], clock: Clock) -> Batch:
    def stacked(name: str) -> np.ndarray:
        arrays = [getattr(frame, name) for frame in frames]
        return np.stack(arrays) if len(arrays) > 1 else arrays[0][None]

    first = frames[0]
    features: Matrix
    if stays_sparse(first.design):
        features = SparseMatrix(first.matrix, clock)
    else:
        features = DenseStack(stacked("matrix"), clock)
    terms = Softmax if first.design.classes > 2 else SMOOTH[asked[0].loss]
    penalised = (first.columns >= first.design.intercept)[:, None]
    l2, l1 = np.array([(each.l2, each.l1) for each in asked], float).T[..., None, None] * penalised
    return Batch(features, terms, stacked("labels"), stacked("shares"), stacked("alive"), l2, l1)


def _optima(
    batch: Batch, frames: Sequence[Frame], solved: Solved, penalised: bool
) -> Iterator[Optimum | None]:
    spectra = None
    if not penalised and solved.weights[0].size <= MOST_FACTORED and solved.alive.any():
        spectra = inference.spectra(Point(batch.keeping(solved.alive), solved.weights).hessian())
    left = solved.alive.sum(axis=(1, 2)).tolist()
    bounds = np.concatenate(solved[:3], axis=1)[..., 0].tolist()
    for at, (frame, (value, error, sensitivity)) in enumerate(zip(frames, bounds, strict=True)):
        if not error <= LOOSEST * frame.shares.sum():
            yield None
            continue
        found: dict[str, Any] = {}
        if spectra and left[at] and batch.terms is not Exponential:
            found["standard_errors"] = inference.standard_errors(frame, spectra[at])
            found["likelihood_unit"] = inference.likelihood_unit(frame.design)
        if left[at] < frame.margins:
            found["separation"] = "quasi-complete" if left[at] else "complete"
            found["separating"] = _separating(frame, solved.parts[at])
        else:
            found["minimiser"] = frame.as_trained(solved.weights[at])
            if spectra:
                found["flat"] = inference.flat_directions(frame, spectra[at])
            elif batch.terms is Softmax and frame.design.intercept:
                found["flat"] = _common_intercept(found["minimiser"].shape)
        yield Optimum(value, error, sensitivity, **found)


def _separating(frame: Frame, parts: np.ndarray) -> tuple[int, ...]:
    parts = parts.sum(axis=1)
    order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts > SMALLEST_PART)]
    return tuple(dict.fromkeys([*frame.separating, *frame.columns[order].tolist()]))


def _common_intercept(shape: tuple[int, ...]) -> np.ndarray:
    """Adding one number to every class's intercept changes nothing."""
    return (np.arange(shape[0] * shape[1]) < shape[1])[:, None] / np.sqrt(shape[1])
