"""Solves each problem of a study once, and measures the runs in the tables against its optimum."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gdlab.engine import hosts
from gdlab.engine.groups import traits_of
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.optimum.answers import Deadline, Optimum, OutOfTime, Question
from gdlab.optimum.solving import SEPARABLE, solve
from gdlab.results import store
from gdlab.results.conventions import OTHER_AIMS
from gdlab.study import conditioning
from gdlab.study.cases import Case
from gdlab.study.judging import optimum_notes
from gdlab.study.judging.gaps import Findings, findings_of, optimum_error, with_findings
from gdlab.study.judging.needs import check_serves, need_of
from gdlab.study.judging.questions import question_of, why_not_asked
from gdlab.study.judging.stalls import Ends, Stops, least_value_near
from gdlab.study.judging.unfinished_optima import UnfinishedOptima
from gdlab.study.runs import Resolved, Run

SECONDS = 30.0
# With `gap: false`, the time to find out whether converged runs have a minimiser.
SECONDS_FOR_STATUS = 2.0


class Optima:
    """The optima of one call's runs, each solved when it is first needed."""

    def __init__(self, gap: bool, folder: store.Folder | None = None) -> None:
        self._gap, self._seconds = gap, _seconds_allowed()
        self._found: dict[Question, Optimum | None] = {}
        self._notes: dict[str, str] = {}
        self._unfinished = UnfinishedOptima(folder)

    def of(self, resolved: Resolved) -> Optimum | None:
        """One setting's optimum, if it can be certified in the time allowed."""
        self._solve([resolved], self._seconds, threading.Event())
        return self._optimum(resolved)

    def before_training(
        self, tiles: Sequence[Tile[Run]], interrupt: threading.Event
    ) -> dict[Resolved, Optimum]:
        """The optimum of each setting that cannot be trained or measured without it."""
        needs = {
            twins[0].resolved: need
            for tile in tiles
            for twins in tile.twins
            if (need := need_of(twins[0].resolved, traits_of(tile.group).method.needs_optimum))
        }
        self._solve(needs, self._seconds, interrupt)
        found = {each: optimum for each in needs if (optimum := self._optimum(each))}
        for resolved, (what, key) in ({} if interrupt.is_set() else needs).items():
            if resolved not in found:
                raise InputError(f"{what} needs the optimum, but {self._why_not(resolved)}", key)
            check_serves(resolved, found[resolved])
        # Every host must stop its runs at the same step, whatever its own rounding.
        values = hosts.gather("optima", [each.value for each in found.values()])[0]
        return {
            key: replace(each, value=x)
            for (key, each), x in zip(found.items(), values, strict=False)
        }

    def judged(
        self,
        runs: Sequence[Run],
        trained: store.Stored,
        earlier: store.Stored | None,
        training_seconds: float,
        interrupt: threading.Event,
    ) -> store.Stored:
        """The runs just trained, and those of the earlier ones that lack a gap, with their gaps."""
        by_id, stored = {run.id: run for run in runs}, trained
        if earlier is not None and len(old := earlier.rows("runs", by_id)):
            old = old.reindex(columns=["run_id", "optimum", "optimum_note"])
            self._notes |= dict(old[["run_id", "optimum_note"]].dropna().to_numpy())
            lacking = old["run_id"][old["optimum"].isna()]
            if self._gap and len(lacking):
                stored = store.merge(earlier.only(lacking), trained)
        tables = stored.tables
        if len(stored.table("runs")):
            own = [by_id[run_id] for run_id in tables["runs"]["run_id"].tolist()]
            seconds = max(self._seconds, training_seconds) if self._gap else None
            tables = with_findings(
                tables, self.findings(own, Ends.of_tables(tables), seconds, interrupt)
            )
        return store.Stored(tables, self.noted(trained.manifest, runs))

    def noted(self, manifest: dict[str, Any], runs: Sequence[Run]) -> dict[str, Any]:
        """The manifest, with notes on all that has been judged."""
        notes = [
            *manifest["notes"],
            *conditioning.notes(run.resolved.setting for run in runs),
            *optimum_notes.gathered(self._notes.values()),
        ]
        return manifest | {"notes": notes}

    def findings(
        self, runs: Sequence[Run], ends: Ends, seconds: float | None, interrupt: threading.Event
    ) -> Findings:
        """Solves for the optima that these runs need, and judges where each ended."""
        numbered: dict[Resolved, int] = {}
        codes = np.array([numbered.setdefault(run.resolved, len(numbered)) for run in runs])
        settings = list(numbered)
        aiming = np.array([each.setting.method.use not in OTHER_AIMS for each in settings])
        stopped = (ends.status == "converged") & aiming[codes]
        stops, asked = Stops(ends, settings, codes), settings
        if not self._gap:
            asked = [each for i in np.unique(codes[stopped]) if _may_separate(each := settings[i])]
            asked += [settings[i] for i in np.unique(codes[stops.doubtful])]
        self._solve(asked, seconds, interrupt)
        doubtful = [settings[i] for i in np.unique(codes[stops.doubtful])]
        self._answer(map(_question_of_columns, doubtful), None, interrupt)
        optima = {each: self._optimum(each) for each in settings}
        wanted = set(asked)
        notes = [self._note(each) if each in wanted else "" for each in settings]
        bounds, uncertifiable = np.array([self._upper_bound(each) for each in settings])[codes].T
        for i in np.flatnonzero(stops.own).tolist():
            if runs[i].resolved.case is None:
                bounds[i] = least_value_near(runs[i].resolved, ends.weights(i))
        if (stalled := stops.stalled(bounds, uncertifiable > 0)).any():
            ends = ends._replace(status=np.where(stalled, "stalled", ends.status))
            stopped &= ~stalled
            for i in np.unique(codes[stalled]):
                notes[i] = optimum_notes.stalled(settings[i], not uncertifiable[codes == i].any())
        self._notes |= zip((run.id for run in runs), (notes[i] for i in codes), strict=True)
        by_setting = dict(zip(settings, notes, strict=True))
        return findings_of(runs, ends, optima, by_setting, stopped, self._gap)

    def _solve(
        self, settings: Iterable[Resolved], seconds: float | None, interrupt: threading.Event
    ) -> None:
        self._answer(map(question_of, settings), seconds, interrupt)

    def _answer(
        self,
        questions: Iterable[Question | None],
        seconds: float | None,
        interrupt: threading.Event,
    ) -> None:
        """Without `seconds` it takes a short look, which no later command carries on."""
        distinct = dict.fromkeys(questions)
        if not (new := [each for each in distinct if each and each not in self._found]):
            return
        patience = self._unfinished.patience
        clock = Deadline(SECONDS_FOR_STATUS if seconds is None else seconds * patience, interrupt)
        reached: Mapping[Question, np.ndarray] = {}
        try:
            for question, optimum in solve(new, clock, self._unfinished.starts(new)):
                self._found[question] = optimum
            patience = 1
        except OutOfTime as late:
            reached = late.reached
            if not (reached or interrupt.is_set() or any(each in self._found for each in new)):
                patience *= 2
        if seconds is not None:
            self._unfinished.update(
                [each for each in new if each in self._found], reached, patience
            )

    def _upper_bound(self, resolved: Resolved) -> tuple[float, bool]:
        """The most that the optimum can be, and whether it was solved for without a bound."""
        if optimum := self._optimum(resolved):
            return optimum.value + optimum_error(resolved, optimum), False
        question = _question_of_columns(resolved) or question_of(resolved)
        if question is None or question.is_composite:  # that solver fails for other reasons too
            return np.nan, False
        return np.nan, question in self._found and self._found[question] is None

    def _optimum(self, resolved: Resolved) -> Optimum | None:
        question = question_of(resolved)
        return self._found.get(question) if question else None

    def _note(self, resolved: Resolved) -> str:
        if optimum := self._optimum(resolved):
            return optimum_notes.separation(resolved, optimum)
        if not self._gap:
            return optimum_notes.UNCHECKED
        return f"The gap is empty, since {self._why_not(resolved)}"

    def _why_not(self, resolved: Resolved) -> str:
        question = question_of(resolved)
        if question is None:
            return why_not_asked(resolved)
        return (
            optimum_notes.no_bound(resolved, question.is_composite)
            if question in self._found
            else optimum_notes.NO_TIME
        )


def _seconds_allowed() -> float:
    written = os.environ.get("GDLAB_OPTIMUM_SECONDS") or SECONDS
    try:
        return float(written)
    except ValueError:
        raise InputError(f"GDLAB_OPTIMUM_SECONDS must be a number, not {written!r}.") from None


def _whole_case(resolved: Resolved) -> Case | None:
    """A part of the rows says nothing of the optimum: it may be separated where all are not."""
    return None if resolved.case is None or resolved.case.in_parts else resolved.case


def _question_of_columns(resolved: Resolved) -> Question | None:
    """For a loss that is not solved. Columns that defeat cross-entropy in float64 defeat it too."""
    case = _whole_case(resolved)
    if case is None or not conditioning.is_preconditioned(resolved.setting):
        return None
    if (question := question_of(resolved)) and not question.is_composite:
        return None
    loss = "cross_entropy" if case.source.classes else "least_squares"
    return Question(case, loss, resolved.l2, resolved.l1)


def _may_separate(resolved: Resolved) -> bool:
    case = _whole_case(resolved)
    if case is None or resolved.setting.model.loss not in SEPARABLE:
        return False
    if resolved.posed.other_penalties or resolved.form.network:
        return False
    return not resolved.penalties or case.design.has_empty_class
