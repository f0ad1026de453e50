"""Turns what jobs recorded into the result tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdlab.engine import measure
from gdlab.engine.curves import Curves
from gdlab.errors import InputError
from gdlab.results.conventions import MEASURES
from gdlab.study.grouping import Job, sampler_of
from gdlab.study.runs import Resolved, Run

INTERCEPT = "(intercept)"
# Longer tables hold their text as categories, at a tenth of the memory.
LONGEST_PLAIN = 500_000
CURVE_COLUMNS = ("step", "passes", *MEASURES)


class Outcome(NamedTuple):
    job: Job
    curves: Curves
    done: bool


class _Line(NamedTuple):
    """One run's line in its job's arrays."""

    run: Run
    outcome: Outcome
    at: int


def tabulate(
    runs: Sequence[Run], outcomes: Sequence[Outcome], smoothness: bool
) -> dict[str, pd.DataFrame]:
    """The tables of those runs that have begun, in their order."""
    found = {
        run.id: _Line(run, outcome, at)
        for outcome in outcomes
        for twins, at in zip(outcome.job.twins, _first_places(outcome.job), strict=True)
        for run in twins
        if outcome.curves.length[at]
    }
    lines = [found[run.id] for run in runs if run.id in found]
    if not lines:
        return {}
    ids = [line.run.id for line in lines]
    lengths = np.array([line.outcome.curves.length[line.at] for line in lines])
    curves = _curves(lines, lengths)
    last = np.cumsum(lengths) - 1
    tables = {
        "runs": _runs(lines, {name: column[last] for name, column in curves.items()}, smoothness),
        "curves": pd.DataFrame(
            {"run_id": _text(ids, np.repeat(np.arange(len(ids)), lengths))} | curves, copy=False
        ),
        "weights": _weights(lines, iterates=False),
    }
    if kept := [line for line in lines if line.run.resolved.keeps_iterates]:
        tables["iterates"] = _weights(kept, iterates=True)
    return tables


def _first_places(job: Job) -> list[int]:
    return np.unique(job.places, return_index=True)[1].tolist()


def _text(names: Sequence[str], codes: np.ndarray) -> Any:
    if len(codes) <= LONGEST_PLAIN:
        return pd.Series(names, dtype=str).array.take(codes)
    distinct = pd.Categorical(names)
    return pd.Categorical.from_codes(distinct.codes[codes], dtype=distinct.dtype, validate=False)


def _curves(lines: list[_Line], lengths: np.ndarray) -> dict[str, np.ndarray]:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([
            getattr(line.outcome.curves, name)[line.at, :length]
            for line, length in zip(lines, lengths.tolist(), strict=True)
        ])  # fmt: skip

    step, passes, measures = joined("step"), joined("extra_passes"), joined("measures")
    for line, stop, length in zip(
        lines, np.cumsum(lengths).tolist(), lengths.tolist(), strict=True
    ):
        own = slice(stop - length, stop)
        drawn = line.run.resolved.batch_size is not None
        passes[own] += sampler_of(line.run).passes(step[own]) if drawn else step[own]
    columns = dict(zip(measure.MEASURES, np.ascontiguousarray(measures.T), strict=True))
    columns |= {"step": step, "passes": passes, "gap": np.full(len(step), np.nan)}
    timed = {"seconds": joined("seconds")} if lines[0].outcome.job.timed else {}
    return {name: columns[name] for name in CURVE_COLUMNS} | timed


def _runs(lines: list[_Line], last: dict[str, np.ndarray], smoothness: bool) -> pd.DataFrame:
    shared = {line.run.resolved: line.run for line in lines}
    place = {resolved: i for i, resolved in enumerate(shared)}
    codes = np.array([place[line.run.resolved] for line in lines])
    rows = [_setting_columns(run, smoothness, last) for run in shared.values()]
    names = dict.fromkeys(name for row in rows for name in row)
    settings = {name: _column([row.get(name) for row in rows], codes) for name in names}
    first = {
        "run_id": [line.run.id for line in lines],
        "method": settings.pop("method"),
        "seed": np.array([line.run.seed for line in lines]),
        "fold": pd.array(settings.pop("fold"), "Int64"),
        "status": [_status(line) for line in lines],
    }
    nan_steps = np.array([line.outcome.curves.nan_step[line.at] for line in lines])
    known = nan_steps <= last["step"]  # or else the objective overflowed first
    found = {"nan_step": np.where(known, nan_steps, np.nan)} if known.any() else {}
    return pd.DataFrame(first | last | settings | found, copy=False)


def _column(values: list[Any], codes: np.ndarray) -> np.ndarray:
    """Numbers stay numbers, with NaN where a run has no such setting."""
    kinds = set(map(type, values))
    if kinds in ({int}, {bool}):
        return np.array(values)[codes]
    numbers = all(issubclass(kind, float) or kind in (int, type(None)) for kind in kinds)
    return np.array(values, float if numbers else object)[codes]


def _status(line: _Line) -> str:
    curves = line.outcome.curves
    if not line.outcome.done:
        return "interrupted"
    if curves.diverged[line.at]:
        return "diverged"
    return "converged" if curves.converged[line.at] else "finished"


def _setting_columns(run: Run, smoothness: bool, measured: dict[str, Any]) -> dict[str, Any]:
    resolved, case = run.resolved, run.resolved.case
    written = {k: str(v) if type(v) is list else v for k, v in resolved.setting.written.items()}
    constants = {"n": case and case.n, "mu": resolved.l2, **_smoothness(resolved, smoothness)}
    own = run.labels | {"fold": case and case.fold} | constants
    taken = {"run_id", "seed", "status", "nan_step", *measured, *own}
    # `loss` and `objective` are measures too, and a user's argument may have any name.
    prefix = {"loss": "model.", "objective": "model."}
    settings = written | resolved.columns
    return {
        prefix.get(name, "method.") * (name in taken) + name: value
        for name, value in settings.items()
    } | own


def _smoothness(resolved: Resolved, wanted: bool) -> dict[str, float]:
    """L and Lmax cost a few passes, so unless wanted they show only where formulas use them."""
    known = resolved.case and "largest_eigenvalue" in vars(resolved.case)
    try:
        if known or (wanted and "learning_rate" in dict(resolved.template.arguments)):
            return {name: resolved.constants[name] for name in ("L", "Lmax")}
    except InputError:
        pass
    return {"L": math.nan, "Lmax": math.nan}


def _weights(lines: list[_Line], iterates: bool) -> pd.DataFrame:
    """A row for each run, (recorded step,) class and feature."""
    names: list[str] = []
    classes: list[str] = []
    codes: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
    values, steps, feature, label = [], [], [], []
    for run, outcome, at in lines:
        resolved, curves = run.resolved, outcome.curves
        case, width = resolved.case, resolved.weights_shape[0]
        key = (case.source.features, case.source.classes, case.intercept) if case else width
        if (known := codes.get(id(case) if case else key)) is None:
            if key not in codes:
                own, labels = _names(resolved)
                column, row = np.divmod(np.arange(len(labels) * width, dtype=np.int32), width)
                codes[key] = row + len(names), column + len(classes)
                names += own
                classes += labels
            known = codes[id(case) if case else key] = codes[key]
        length = curves.length[at] if iterates else 1
        trained = curves.iterates[at, :length] if iterates else curves.weights[at]
        trained = trained.reshape(length, width, -1)
        with np.errstate(all="ignore"):
            values.append((case.units.to_file(trained) if case else trained).mT.ravel())
        feature.append(np.tile(known[0], length) if iterates else known[0])
        label.append(np.tile(known[1], length) if iterates else known[1])
        if iterates:
            steps.append(np.repeat(curves.step[at, :length], len(known[0])))
    of_run = np.repeat(np.arange(len(lines), dtype=np.int32), [len(each) for each in values])
    columns = {"run_id": _text([line.run.id for line in lines], of_run)}
    columns |= {"step": np.concatenate(steps)} if iterates else {}
    columns |= {
        "feature": _text(names, np.concatenate(feature)),
        "class": _text(classes, np.concatenate(label)),
        "weight": np.concatenate(values, dtype=np.float64),
    }
    return pd.DataFrame(columns, copy=False)


def _names(resolved: Resolved) -> tuple[list[str], list[str]]:
    """Of the features, and of the classes that have weights: for two, the positive one."""
    case = resolved.case
    if case is None:
        return [f"w{i}" for i in range(resolved.weights_shape[0])], [""]
    labels = [str(label) for label in case.source.classes]
    features = [INTERCEPT] * case.intercept + list(case.source.features)
    return features, labels if len(labels) > 2 else labels[-1:]
