"""Answers many questions: small problems side by side, and each penalty from the last one's end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from gdlab.model.design import Design
from gdlab.optimum import inference, lagrangian, tangents
from gdlab.optimum.answers import Deadline, Optimum, OutOfTime, Question
from gdlab.optimum.batch import Batch, Evaluation
from gdlab.optimum.composite import Composite
from gdlab.optimum.equations import MOST_FACTORED, Solver
from gdlab.optimum.frames import Frame, stays_sparse
from gdlab.optimum.hinge import minimise_hinge
from gdlab.optimum.inverse import Spectrum
from gdlab.optimum.large_margins import settle
from gdlab.optimum.matrices import DenseStack, Matrix, SparseMatrix
from gdlab.optimum.newton import Solved, minimise
from gdlab.optimum.terms import Exponential, Logistic, Softmax, Squares, Terms
from gdlab.system.blas import blas_threads_for

SEPARABLE = ("cross_entropy", "exponential")
SMOOTH: dict[Any, type[Terms]] = {
    "cross_entropy": Logistic,
    "exponential": Exponential,
    "least_squares": Squares,
}
CONVEX = (*SMOOTH, "hinge", "perceptron")
# The composite solver factors the Hessian, and its bound reads the rows twice for each weight.
MOST_COMPOSITE = 1000
NUMBERS_IN_A_BATCH = 1 << 19
# A bound looser than this share of a typical objective is not worth reporting.
LOOSEST = 1e-5
# A weight with a smaller part in a separating direction is not named.
SMALLEST_PART = 1e-6


def solve(
    questions: Iterable[Question],
    clock: Deadline,
    starts: Mapping[Question, np.ndarray] | None = None,
) -> Iterator[tuple[Question, Optimum | None]]:
    """Each question with its optimum, or None if no bound was found.

    May raise OutOfTime, whose `reached` a later call can take as its `starts`.
    """
    by_case: dict[Any, list[Question]] = {}
    composite = []
    for question in questions:
        if question.is_composite:
            composite.append(question)
        else:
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
        yield from _along_lanes(own, lanes, clock, starts or {})
    for question in composite:
        yield question, _composite_optimum(question, clock)


def _composite_optimum(question: Question, clock: Deadline) -> Optimum | None:
    design = question.case.design
    with np.errstate(all="ignore"), _threads(design):
        frame = Frame(design, penalised=True, can_separate=False, narrow=False)
        objective = Composite(question, _batch([question], [frame], clock), design.intercept)
        try:
            found = tangents.bound(objective, lagrangian.minimise(objective))
        except (lagrangian.NotConvex, np.linalg.LinAlgError):
            return None
    if not found.error <= _loosest(frame):
        return None
    optimum = Optimum(found.value, found.error, found.sensitivity, found.sensitivity)
    common = design.classes > 2 and design.intercept
    if found.flat != int(common):
        return optimum
    minimiser = frame.as_trained(found.weights.reshape(objective.shape))
    flat = _common_intercept(minimiser.shape) if common else None
    return replace(optimum, minimiser=minimiser, flat=flat)


def _loosest(frame: Frame) -> float:
    """Numeric labels have units, and so has their loss."""
    sizes = 1 if frame.design.classes else np.maximum(frame.labels[:, None] ** 2, 1)
    return LOOSEST * float((frame.shares * sizes).sum())


def _along_lanes(
    questions: list[Question], lanes: int, clock: Deadline, starts: Mapping[Question, np.ndarray]
) -> Iterator[tuple[Question, Optimum | None]]:
    """Cuts the questions into lanes of neighbours, and solves one from each lane at a time."""
    rounds = -(-len(questions) // lanes)
    loss, penalised = questions[0].loss, bool(questions[0].l2 or questions[0].l1)
    frames: dict[Any, Frame] = {}
    ends: dict[tuple[int, Any], np.ndarray] = {}
    solver = Solver()
    for first in range(rounds):
        asked = questions[first::rounds]
        cases = dict.fromkeys(each.case for each in asked)
        if cases.keys() != frames.keys():
            frames, solver = {case: frames[case] for case in cases if case in frames}, Solver()
        with np.errstate(all="ignore"), _threads(asked[0].case.design):
            for case in cases.keys() - frames.keys():
                frames[case] = Frame(case.design, penalised, can_separate=loss in SEPARABLE)
            own = [frames[each.case] for each in asked]
            batch = _batch(asked, own, clock)
            start = batch.zeros()
            for lane, each in enumerate(asked):
                saved = each in starts and starts[each].shape == start[lane].shape
                start[lane] = starts[each] if saved else ends.get((lane, each.case), 0)
            try:
                optima, weights = _answers(batch, own, start, solver, loss)
            except OutOfTime as late:
                late.reached = {
                    each: reached
                    for each, reached in zip(asked, start, strict=True)
                    if not np.array_equal(reached, starts.get(each, 0 * reached))
                }
                raise
        ends = {
            (lane, each.case): weights[lane]
            for lane, each in enumerate(asked)
            if optima[lane] is not None
        }
        yield from zip(asked, optima, strict=True)


def _threads(design: Design) -> AbstractContextManager[Any]:
    return blas_threads_for(0 if stays_sparse(design) else design.n * design.width**2)


def _batch(asked: Sequence[Question], frames: Sequence[Frame], clock: Deadline) -> Batch:
    def stacked(name: str) -> np.ndarray:
        arrays = [getattr(frame, name) for frame in frames]
        return np.stack(arrays) if len(arrays) > 1 else arrays[0][None]

    first = frames[0]
    features: Matrix
    if stays_sparse(first.design):
        features = SparseMatrix(first.matrix, clock)
    else:
        features = DenseStack(stacked("matrix"), clock)
    terms = Softmax if first.design.classes > 2 else SMOOTH.get(asked[0].loss, Logistic)
    penalised = (first.columns >= first.design.intercept)[:, None]
    l2, l1 = np.array([(each.l2, each.l1) for each in asked], float).T[..., None, None] * penalised
    return Batch(features, terms, stacked("labels"), stacked("shares"), stacked("alive"), l2, l1)


def _answers(
    batch: Batch, frames: Sequence[Frame], start: np.ndarray, solver: Solver, loss: object
) -> tuple[list[Optimum | None], np.ndarray]:
    factored = start[0].size <= MOST_FACTORED
    if loss == "hinge":
        if not factored:
            return [None] * len(frames), start
        solved = minimise_hinge(batch)
        return list(_optima(batch, frames, solved, [])), solved.weights
    solved, spectra = minimise(batch, start, solver), []
    failed = np.flatnonzero(np.isinf(solved.error) & factored)
    for at in failed:
        one = batch.take(np.arange(len(frames)) == at)
        again = minimise(one, one.zeros(), Solver(thorough=True))
        for kept, new in zip(
            solved, settle(one, again) if one.may_separate else again, strict=True
        ):
            kept[at] = new[0]
    if factored and solved.alive.any() and batch.unpenalised:
        point = Evaluation(batch.keeping(solved.alive), solved.weights)
        spectra = inference.spectra(point, thorough=len(failed) > 0)
    return list(_optima(batch, frames, solved, spectra)), solved.weights


def _optima(
    batch: Batch, frames: Sequence[Frame], solved: Solved, spectra: Sequence[Spectrum]
) -> Iterator[Optimum | None]:
    left = solved.alive.sum(axis=(1, 2)).tolist()
    bounds = np.concatenate(solved[:3], axis=1)[..., 0].tolist()
    for at, (frame, (value, error, sensitivity)) in enumerate(zip(frames, bounds, strict=True)):
        if not error <= _loosest(frame):
            yield None
            continue
        found: dict[str, Any] = {}
        if spectra and left[at] and batch.terms in (Logistic, Softmax):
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
        # The loss bounds the rows' slopes, and each score has every column's offset in it.
        slopes = np.sqrt(2 * value * frame.shares.sum()) if batch.terms is Squares else 2 * value
        offsets = slopes * frame.offsets(solved.weights[at])
        yield Optimum(value, error, sensitivity, sensitivity + offsets, **found)


def _separating(frame: Frame, parts: np.ndarray) -> tuple[int, ...]:
    parts = parts.sum(axis=1)
    order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts > SMALLEST_PART)]
    return tuple(dict.fromkeys([*frame.separating, *frame.columns[order].tolist()]))


def _common_intercept(shape: tuple[int, ...]) -> np.ndarray:
    """Adding one number to every class's intercept changes nothing."""
    return (np.arange(shape[0] * shape[1]) < shape[1])[:, None] / np.sqrt(shape[1])
