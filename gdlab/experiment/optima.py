"""Solves each problem of a study once, and measures the runs in the tables against its optimum."""

import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdlab import store
from gdlab.engine.groups import probe
from gdlab.errors import InputError
from gdlab.experiment import optimum_notes
from gdlab.experiment.grouping import Job
from gdlab.experiment.runs import Resolved, Run
from gdlab.methods.optimum.answers import Clock, Optimum, OutOfTime, Question
from gdlab.methods.optimum.solving import CONVEX, SMOOTH, solve
from gdlab.store.conventions import OTHER_AIMS

SECONDS = 30.0
# With `gap: false`, the time to find out whether converged runs have a minimiser.
SECONDS_FOR_STATUS = 2.0
# This much log-likelihood from its maximum, every weight is within 0.01 standard errors of its own.
NEAR_LIKELIHOOD = 5e-5
# How many roundings of a run's dtype its measured objective is allowed.
ROUNDINGS = 8


class Optima:
    """The optima of one call's runs, each solved when it is first needed."""

    def __init__(self, gap: bool) -> None:
        self._gap, self._seconds = gap, _seconds_allowed()
        self._found: dict[Question, Optimum | None] = {}
        self._notes: dict[str, str] = {}

    def before_training(self, jobs: Sequence[Job], stop: threading.Event) -> dict[str, float]:
        """The optimum of each run whose method needs it."""
        runs = [run for job in jobs if probe(job.group).method.needs_optimum for run in job.runs]
        self._solve((run.resolved for run in runs), Clock(self._seconds, stop))
        values = {}
        for run in runs:
            if optimum := self._optimum(run.resolved):
                values[run.id] = optimum.value
            elif not stop.is_set():
                method, why = run.resolved.setting.method, self._why_not(run.resolved)
                raise InputError(f"{method.use} needs the optimum, but {why}", f"{method.key}.use")
        return values

    def judged(
        self, runs: Sequence[Run], trained: store.Stored, earlier: store.Stored | None,
        training_seconds: float, stop: threading.Event,
    ) -> store.Stored:  # fmt: skip
        """The runs just trained, and those of the earlier ones that lack a gap, with their gaps."""
        by_id, stored = {run.id: run for run in runs}, trained
        if earlier is not None and len(old := earlier.rows("runs", by_id)):
            old = old.reindex(columns=["run_id", "optimum", "optimum_note"])
            self._notes |= dict(old[["run_id", "optimum_note"]].dropna().to_numpy())
            lacking = old["run_id"][old["optimum"].isna()]
            if self._gap and len(lacking):
                stored = store.merge(earlier.only(lacking), trained)
        tables = dict(stored.tables)
        if len(stored.table("runs")):
            own = [by_id[run_id] for run_id in tables["runs"]["run_id"].tolist()]
            seconds = max(self._seconds, training_seconds) if self._gap else SECONDS_FOR_STATUS
            self._judge(own, tables, Clock(seconds, stop))
        notes = [*trained.manifest["notes"], *optimum_notes.gathered(self._notes.values())]
        return store.Stored(tables, trained.manifest | {"notes": notes})

    def _judge(self, runs: list[Run], tables: dict[str, pd.DataFrame], clock: Clock) -> None:
        table = tables["runs"]
        numbered: dict[Resolved, int] = {}
        codes = np.array([numbered.setdefault(run.resolved, len(numbered)) for run in runs])
        settings = list(numbered)
        aiming = np.array([each.setting.method.use not in OTHER_AIMS for each in settings])
        stopped = (table["status"] == "converged").to_numpy() & aiming[codes]
        asked = settings
        if not self._gap:
            asked = [each for i in np.unique(codes[stopped]) if _may_separate(each := settings[i])]
        self._solve(asked, clock)
        optima = [self._optimum(each) for each in settings]
        wanted = set(asked)
        notes = [self._note(each) if each in wanted else "" for each in settings]
        facts = np.array([_facts(*each) for each in zip(settings, optima, strict=True)])
        value, error, separated, near = facts[codes].T
        table = table.assign(
            status=table["status"].mask(stopped & (separated > 0), "no_minimiser"),
            optimum=np.nan, optimum_error=np.nan, optimum_distance=np.nan,
            optimum_note=pd.Series(notes, dtype=str).array.take(codes),
        )  # fmt: skip
        self._notes |= zip((run.id for run in runs), (notes[i] for i in codes), strict=True)
        ids, gap = pd.Index(table["run_id"]), _gaps(table["objective"], value, error)
        if self._gap:
            distance = [
                optimum.distance(run.resolved.start(run.seed)) if optimum else np.nan
                for run, optimum in zip(runs, (optima[i] for i in codes), strict=True)
            ]
            table = table.assign(
                gap=gap, optimum=value, optimum_error=error, optimum_distance=distance
            )
            curves = tables["curves"]
            places = store.run_positions(curves, ids)
            gaps = _gaps(curves["objective"], value[places], error[places])
            tables["curves"] = curves.assign(gap=gaps)
        tables["runs"] = table
        known = [each and each.standard_errors for each in optima]
        errors = {i: known[codes[i]] for i in np.flatnonzero(gap <= near + error).tolist()}
        odds = np.array([_has_odds(each) for each in settings])[codes]
        tables["weights"] = _with_inference(tables["weights"], ids, odds, errors)

    def _solve(self, settings: Iterable[Resolved], clock: Clock) -> None:
        questions = dict.fromkeys(map(_question, settings))
        try:
            new = (each for each in questions if each and each not in self._found)
            for question, optimum in solve(new, clock):
                self._found[question] = optimum
        except OutOfTime:
            pass

    def _optimum(self, resolved: Resolved) -> Optimum | None:
        question = _question(resolved)
        return self._found.get(question) if question else None

    def _note(self, resolved: Resolved) -> str:
        if optimum := self._optimum(resolved):
            return optimum_notes.separation(resolved, optimum)
        if not self._gap:
            return optimum_notes.UNCHECKED
        return f"The gap is empty, since {self._why_not(resolved)}"

    def _why_not(self, resolved: Resolved) -> str:
        question = _question(resolved)
        if question is None:
            return optimum_notes.not_convex(resolved)
        return (
            optimum_notes.no_bound(resolved) if question in self._found else optimum_notes.NO_TIME
        )


def _seconds_allowed() -> float:
    written = os.environ.get("GDLAB_OPTIMUM_SECONDS") or SECONDS
    try:
        return float(written)
    except ValueError:
        raise InputError(f"GDLAB_OPTIMUM_SECONDS must be a number, not {written!r}.") from None


def _question(resolved: Resolved) -> Question | None:
    loss = resolved.setting.model.loss
    if resolved.case is None or resolved.case.in_parts:
        return None
    if not isinstance(loss, str) or loss not in CONVEX:
        return None
    return Question(resolved.case, loss, resolved.l2, resolved.l1)


def _may_separate(resolved: Resolved) -> bool:
    # A part of the rows may be separated where the whole is not.
    if resolved.case is None or resolved.case.in_parts or resolved.setting.model.loss not in SMOOTH:
        return False
    if not (resolved.l2 or resolved.l1):
        return True
    design = resolved.case.design
    return not np.bincount(design.y.astype(np.intp), design.shares, design.classes).all()


def _has_odds(resolved: Resolved) -> bool:
    binary = resolved.case is not None and len(resolved.weights_shape) == 1
    return binary and resolved.setting.model.loss == "cross_entropy"


def _facts(resolved: Resolved, optimum: Optimum | None) -> tuple[float, float, bool, float]:
    """The optimum, its error, whether it is unattained, and the gap that earns standard errors."""
    if optimum is None or resolved.case is None:
        return np.nan, np.nan, False, np.nan
    rounding = ROUNDINGS * float(np.finfo(resolved.setting.dtype).eps) * optimum.sensitivity
    near = NEAR_LIKELIHOOD * optimum.likelihood_unit
    near = np.nan if optimum.standard_errors is None else near
    return optimum.value, optimum.error + rounding, bool(optimum.separation), near


def _gaps(objectives: pd.Series, optima: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A negative gap within the bound is rounding, and shows as 0. One beyond it is not hidden."""
    gaps = objectives.to_numpy(float) - optima
    return np.where(gaps < -errors, gaps, np.maximum(gaps, 0))


def _with_inference(
    weights: pd.DataFrame, run_ids: pd.Index, odds: np.ndarray, errors: dict[int, Any]
) -> pd.DataFrame:
    places, column = store.run_positions(weights, run_ids), np.full(len(weights), np.nan)
    if errors:
        # A run's rows are together, class by class.
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        first = dict(zip(places[starts].tolist(), starts.tolist(), strict=True))
        for place, own in errors.items():
            column[first[place] : first[place] + own.size] = own.T.ravel()
    with np.errstate(over="ignore"):
        ratios = np.exp(np.where(odds[places], weights["weight"], np.nan))
    return weights.assign(odds_ratio=ratios, standard_error=column)
