"""A study of one run, as the estimator's is. It makes no tables until they are asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gdlab.config.study import Study
from gdlab.engine.devices import numerics
from gdlab.errors import InputError
from gdlab.report.results import Results
from gdlab.results import store
from gdlab.study.check_first import check_before_training
from gdlab.study.checkpoints import Checkpoints
from gdlab.study.driving import Driver
from gdlab.study.grouping import plan
from gdlab.study.judging.gaps import Findings, with_findings
from gdlab.study.judging.optima import Optima
from gdlab.study.judging.stalls import Ends
from gdlab.study.manifest import manifest
from gdlab.study.planning import Planner
from gdlab.study.records import RunRecord, records_of
from gdlab.study.runs import Resolved
from gdlab.study.tabulating import tabulate
from gdlab.system.interruption import deferred_interrupts


@dataclass(frozen=True, eq=False)
class Fit:
    """It holds no data, and can be pickled."""

    record: RunRecord
    findings: Findings
    manifest: dict[str, Any]

    @cached_property
    def results(self) -> Results:
        tables = with_findings(tabulate([self.record]), self.findings)
        return Results(store.Stored(tables, self.manifest))


def fit_once(study: Study, data: Any, row_weights: Any) -> tuple[Fit, Resolved]:
    """Trains the study's one run, and judges where it ended."""
    with study.in_use(), numerics():
        planner, optima = Planner(study, data, row_weights), Optima(gap=False)
        runs, tiles = plan(planner)
        if len(runs) > 1:
            raise InputError("the estimator trains one run. Tune it with GridSearchCV.")
        about = manifest(planner, tiles[0].devices, check_before_training(tiles))
        with deferred_interrupts() as interrupt:
            known = optima.before_training(tiles, interrupt)
            outcomes = Driver(known, Checkpoints(None), interrupt, lambda done: None).drive_all(
                tiles
            )
            if interrupt.is_set():
                raise KeyboardInterrupt
            (record,) = records_of(runs, outcomes, smoothness=False)
            findings = optima.findings(runs, Ends.of_records([record]), None, interrupt)
        if interrupt.is_set():
            raise KeyboardInterrupt
    return Fit(record, findings, optima.noted(about, runs)), runs[0].resolved
