"""From a config to the gradient checks of its problems."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdlab import words
from gdlab.config.fields import tidy
from gdlab.config.study import Study
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import numerics
from gdlab.engine.groups import traits_of
from gdlab.engine.tiles import Tile
from gdlab.errors import GradientMismatch
from gdlab.methods.lazy import Iterate
from gdlab.model.hints import FOR_CPU
from gdlab.study.cases import Case
from gdlab.study.check_first import check_penalties, check_projections
from gdlab.study.filling import LatestData, cases_of, filled
from gdlab.study.grouping import plan
from gdlab.study.planning import Planner
from gdlab.study.runs import Run
from gdlab.verify import engine
from gdlab.verify.data_problem import DataProblem
from gdlab.verify.network_problem import NetworkProblem
from gdlab.verify.objective_problem import ObjectiveProblem
from gdlab.verify.probes import Check, ProbePoint, Section

# For a config that has no minibatches of its own.
BATCH_SIZE, MOST_BATCHES = 32, 256


def check_study(study: Study, arrays: Any = None) -> list[Section]:
    """A section for each data set, loss and dtype, on its first seed and fold."""
    with study.in_use(), numerics(), np.errstate(all="ignore"):
        problems: dict[Any, list[Tile[Run]]] = {}
        for tile in plan(Planner(study, arrays))[1]:
            model, form = tile.first.resolved.setting.model, tile.group.form
            key = tile.runs[0].labels["data_id"], model.reduction, form.intercept, form.network
            problems.setdefault((*key, form.loss, form.function, form.dtype), []).append(tile)
        return [_Problem(tiles).section() for tiles in problems.values()]


def _is_lazy(tile: Tile[Run]) -> bool:
    group, centred = tile.group, any(case and case.centred for case in cases_of(tile))
    only_l2 = group.penalties_with(0).keys() <= {"l2"}
    sparse_steps = group.form.sparse and group.batch_size and only_l2 and not centred
    return bool(sparse_steps) and isinstance(traits_of(group).state, Iterate)


@dataclass
class _Problem:
    tiles: list[Tile[Run]]

    def __post_init__(self) -> None:
        # Polyak's step would need the optimum to be solved for first.
        self.first = min(self.tiles, key=lambda tile: traits_of(tile.group).method.needs_optimum)
        self.case = cases_of(self.first)[0]
        self.data = LatestData()
        self._subjects: dict[Case | None, engine.Subject] = {}

    def subject(self, case: Case | None) -> engine.Subject:
        if case not in self._subjects:
            form, first = self.first.group.form, self.first.first.resolved
            if case is None:
                self._subjects[case] = ObjectiveProblem(form, first.start(0))
            elif form.network is not None:
                self._subjects[case] = NetworkProblem(case.design, form, first.start(0))
            else:
                analytic = first.setting.model.loss == "cross_entropy"
                features = case.source.features
                self._subjects[case] = DataProblem(case.design, form, features, analytic)
        return self._subjects[case]

    def section(self) -> Section:
        first, subject = self.first, self.subject(self.case)
        projects = [Check("model.constraint", "projecting twice", True)] * check_projections(
            self.tiles
        )
        tile, data = filled(first, {}), self.data.of(first)
        points = subject.points(engine.trained_points(tile, data))
        alone = (
            self.case.device_data(first.group.form)
            if self.case and tile.placement.stacked
            else data
        )
        l2 = max(run.resolved.l2 for tile in self.tiles for run in tile.runs)
        l2 = float(np.array(l2, first.group.form.dtype))

        def without_the_engine() -> list[Check]:
            hints = FOR_CPU(first.devices[0].platform == "cpu")
            with numerics(), hints, np.errstate(all="ignore"), jax.default_device(first.devices[0]):
                return subject.checks(jax.device_put(alone.train), points, l2)

        # Most of the time goes on compiling, which two threads can do at once.
        with ThreadPoolExecutor(1) as pool:
            own = pool.submit(without_the_engine)
            of_engine = self._engine_checks(alone, points)
            checks = own.result() + of_engine + self._penalty_checks() + projects
        return Section(self._title(l2), [point.name for point in points], _merged(checks))

    def _penalty_checks(self) -> list[Check]:
        name, against = "slope of model.penalty", "the penalty's values"
        try:
            errors = check_penalties(self.tiles)
        except GradientMismatch as mismatch:
            return [Check(name, against, False, diagnosis=str(mismatch).partition(" Nothing")[0])]
        return [Check(name, against, True, note=f"error {max(errors):.1e}")] if errors else []

    def _engine_checks(self, alone: DeviceData, points: Sequence[ProbePoint]) -> list[Check]:
        distinct: dict[Any, Tile[Run]] = {}
        for tile in self.tiles:
            group = tile.group
            # Whatever else tells groups apart belongs to the method, which a probe replaces.
            program = group.batch_size, "l2" in group.penalties_with(0), bool(group.tolerances)
            distinct.setdefault((*program, _is_lazy(tile), tile.placement, tile.places.shape), tile)
        checks, subject = [], self.subject(self.case)
        for tile in distinct.values():
            data, cases, tile = self.data.of(tile), cases_of(tile), filled(tile, {})
            if _is_lazy(tile):
                own = self.subject(cases[0])
                assert isinstance(own, DataProblem)
                checks.append(engine.check_lazy(tile, data, own, points))
                continue
            # Of streams with data of their own, the first and the last show a mix-up.
            wanted = cases[0], cases[-1]
            subjects = {i: self.subject(case) for i, case in enumerate(cases) if case in wanted}
            checks += engine.check_tile(tile, data, subjects, points)
        if self.case is None:
            return checks
        n = self.case.n
        covered = {
            tile.group.batch_size is None for tile in distinct.values() if not _is_lazy(tile)
        }
        for size in (None, max(min(BATCH_SIZE, n // 3 + 1), -(-n // MOST_BATCHES))):
            if (size is None) not in covered:
                tile = engine.reshaped(filled(self.first, {}), len(points), n, size)
                subjects = dict.fromkeys(range(len(tile.weights)), subject)
                checks += engine.check_tile(tile, alone, subjects, points)
        return checks

    def _title(self, l2: float) -> str:
        form, model, case = (
            self.first.group.form,
            self.first.first.resolved.setting.model,
            self.case,
        )
        function = model.objective or model.loss
        parts = [function if isinstance(function, str) else function.name]
        if case is not None:
            rows = f"{case.n:,} {'sparse' if form.sparse else 'dense'} rows"
            parts += [
                f"{model.reduction} of {rows}"
                + " with weights" * (case.design.row_weights is not None)
            ]
            parts += ["standardised"] * (case.design.scale is not None)
            parts += [f"{form.outputs} classes"] * (form.outputs > 1)
            parts += ["intercept penalised"] * (case.intercept and model.penalize_intercept)
            parts += [f"network {tidy(model.network.function)}"] if model.network else []
        parts += [words.count(form.size, "weight"), f"l2 = {l2:g}"]
        return ", ".join([*parts, f"{form.dtype} on {self.first.devices[0].platform}"])


def _merged(checks: Sequence[Check]) -> list[Check]:
    """One line for each name: a failed one if there is any, in the place of the last."""
    by_name: dict[str, Check] = {}
    for check in checks:
        earlier = by_name.pop(check.name, check)
        by_name[check.name] = check if earlier.ok else earlier
    return list(by_name.values())
