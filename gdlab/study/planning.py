"""From a study to its runs: reads the data, resolves the formulas, and names each run."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import xxhash

from gdlab.config.settings import Setting
from gdlab.config.study import Study
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError
from gdlab.model.losses import takes_numbers
from gdlab.results.store import Stored
from gdlab.study.cases import Case, DataCache, DataSource
from gdlab.study.conditioning import Conditioner
from gdlab.study.constants import Constants
from gdlab.study.identity.problem_code import ProblemCode
from gdlab.study.identity.run_code import RunCode
from gdlab.study.posing import Posed, pose, problem_keys
from gdlab.study.runs import Resolved, Run, resolve
from gdlab.study.tuning import Tuner

MAX_RESULT_ROWS = 100_000_000


def digest(*parts: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True).encode())


class Planner:
    source_type: type[DataSource] = DataSource
    case_type: type[Case] = Case

    def __init__(self, study: Study, arrays: Any = None, row_weights: Any = None) -> None:
        self.study, self._arrays, self._row_weights = study, arrays, row_weights
        self.notes: list[str] = []  # for the summary
        self.sources: dict[str, DataSource] = {}  # the first of each data_id
        self._cache, self._problem_code, self._run_code = DataCache(), ProblemCode(), RunCode()
        self._conditioner, self.tuner = Conditioner(), Tuner()
        self._loaded: dict[tuple[int, int, bool], DataSource] = {}
        self._cases: dict[tuple[DataSource, int | None, bool, str], Case] = {}
        self._posed: dict[tuple[int, str, Case | None], Posed] = {}
        self._labels: dict[int, dict[str, Any]] = {}
        self._problems: dict[tuple[int, int], tuple[str, str]] = {}

    def runs(self, wanted: Sequence[Setting] | None = None) -> list[Run]:
        """Each setting for every seed and fold, in order. By default those are the config's."""
        if wanted is None:
            wanted = self.tuner.first_settings(self.study.settings, self._first_constants)
        by_data: dict[int, list[Setting]] = {}
        for setting in wanted:
            by_data.setdefault(id(setting.data), []).append(setting)
        made: dict[int, list[Run]] = {id(setting): [] for setting in wanted}
        rows = 0
        # Data on the outside, so that each split is made once however few the cache holds.
        for settings in by_data.values():
            spec = settings[0].data
            folds: Sequence[int | None] = range(spec.folds) if spec and spec.folds else [None]
            for position, (seeds, fold) in enumerate(
                (seeds, fold) for seeds in self._sharing_data(spec) for fold in folds
            ):
                for setting in settings:
                    resolved = self._resolve(setting, seeds[0], fold)
                    if position == 0:
                        rows += _result_rows(resolved) * len(self.study.seeds) * len(folds)
                        _check_rows(rows)
                    made[id(setting)] += self._named(resolved, seeds)
        # Two functions of one name that trace alike are one setting.
        return list({run.id: run for runs in made.values() for run in runs}.values())

    def widened(self, stored: Stored) -> list[Run]:
        """The runs that `learning_rate: tune` asks for next, given the results so far."""
        return self.runs(
            self.tuner.widened(stored, lambda each: self._labels[id(each)]["setting_id"])
        )

    def refit(self, run: Run) -> Run:
        """The same setting and seed on all training rows."""
        return next(self._named(self._resolve(run.resolved.setting, run.seed, None), [run.seed]))

    def labels(self) -> Iterable[dict[str, Any]]:
        """Of each setting that has been planned."""
        return self._labels.values()

    def _first_constants(self, setting: Setting) -> Constants:
        fold = 0 if setting.data and setting.data.folds else None
        return self._resolve(setting, self.study.seeds[0], fold).constants

    def _sharing_data(self, spec: DataSpec | None) -> list[Sequence[int]]:
        seeds = self.study.seeds
        return [[seed] for seed in seeds] if spec and spec.generator else [seeds]

    def _resolve(self, setting: Setting, seed: int, fold: int | None) -> Resolved:
        if case := self._case(setting, seed, fold):
            setting = self._conditioner.set_up(setting, case)
        if (key := (id(setting.model), setting.dtype, case)) not in self._posed:
            self._posed[key] = pose(setting.model, setting.dtype, case, self._problem_code)
        return resolve(setting, self._posed[key], self._run_code)

    def _case(self, setting: Setting, seed: int, fold: int | None) -> Case | None:
        model = setting.model
        generated = setting.data is not None and setting.data.generator is not None
        if self._row_weights is not None and (generated or model.objective is not None):
            cause = "data.use" if generated else "model.objective"
            raise InputError("row_weights needs the rows of a file, a named set or arrays.", cause)
        if model.objective is not None:
            if self._arrays is not None:
                raise InputError(
                    "an objective takes the place of data; give one.", "model.objective"
                )
            return None
        key = self._source(setting, seed), fold, model.intercept, model.reduction
        if key not in self._cases:
            self._cases[key] = self.case_type(*key)
        return self._cases[key]

    def _source(self, setting: Setting, seed: int) -> DataSource:
        spec, loss = setting.data, setting.model.loss
        numeric = takes_numbers(loss if isinstance(loss, str) else loss.load())
        key = id(spec), seed if spec and spec.generator else 0, numeric
        if key not in self._loaded:
            spec = replace(spec or DataSpec(), numeric_labels=numeric)
            given = self._arrays, self._row_weights
            self._loaded[key] = self.source_type(spec, key[1], self._cache, *given)
        return self._loaded[key]

    def _named(self, resolved: Resolved, seeds: Iterable[int]) -> Iterator[Run]:
        labels, case = self._labelled(resolved), resolved.case
        data = f"{case.source.digest} {case.fold}" if case else ""
        for seed in seeds:
            text = f"{labels['setting_id']} {seed} {data}"
            yield Run(xxhash.xxh3_64_hexdigest(text.encode()), resolved, seed, labels)

    def _labelled(self, resolved: Resolved) -> dict[str, Any]:
        setting = resolved.setting
        if id(setting) not in self._labels:
            data_id, problem_id = self._problem(resolved)
            written = setting.written
            code = resolved.posed.code + resolved.code
            name, source = setting.method.name, digest(code) if any(code) else ""
            self._labels[id(setting)] = {
                "method": name,
                "setting_id": digest(name, written, source, self.study.timed),
                "problem_id": problem_id,
                "data_id": data_id,
                "source": source,
                "settings": json.dumps(written),
            }
        return self._labels[id(setting)]

    def _problem(self, resolved: Resolved) -> tuple[str, str]:
        """The ids of its data and of its problem."""
        setting, written, model = resolved.setting, resolved.setting.written, resolved.setting.model
        if (key := (id(setting.data), id(model))) not in self._problems:
            # Seed 0's sample stands for a generator, so that its id changes when its output does.
            content = resolved.case and self._source(setting, 0).digest
            data_id = digest({k: v for k, v in written.items() if k.startswith("data.")}, content)
            if resolved.case:
                self.sources.setdefault(data_id, resolved.case.source)
            problem_id = digest(data_id, *problem_keys(written, resolved.posed.code))
            self._problems[key] = data_id, problem_id
        return self._problems[key]


def _result_rows(resolved: Resolved) -> int:
    records = resolved.setting.record.most_steps(resolved.steps, resolved.epoch)
    return records + math.prod(resolved.weights_shape) * (1 + records * resolved.keeps_iterates)


def _check_rows(rows: int) -> None:
    if rows > MAX_RESULT_ROWS:
        raise InputError(
            f"the result tables may have at most {MAX_RESULT_ROWS:,} rows, and this study asks "
            f"for {rows:,} or more. Record fewer points, or split it into several studies.",
            "record",
        )
