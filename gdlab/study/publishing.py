"""Adds to a results folder what its figures need, and draws its report."""

from collections.abc import Callable, Sequence

import numpy as np

from gdlab.data.rows import Split
from gdlab.engine.devices import Placement, choose_devices
from gdlab.engine.measure import Measurer
from gdlab.report.painter import Painter
from gdlab.results import store
from gdlab.study.cases import device_data_of
from gdlab.study.grouping import form_of
from gdlab.study.runs import Resolved, Run
from gdlab.study.views import views

# A second process reads the tables again, and holds a copy of them.
MOST_ROWS_FOR_A_PAINTER = 300_000


def publish(
    folder: store.Folder, stored: store.Stored, runs: Sequence[Run], report: bool | Painter,
    animate: bool,
) -> None:  # fmt: skip
    resolved = {run.id: run.resolved for run in runs}

    def split_of(run_id: str) -> Split | None:
        case = resolved[run_id].case
        return case.split if case else None

    if tables := views(stored, split_of, lambda run_id: _objective(resolved[run_id])):
        folder.add(store.Stored(tables, {}))
    small = sum(map(len, folder.stored.tables.values())) <= MOST_ROWS_FOR_A_PAINTER
    if isinstance(report, Painter) and small and report.paint(folder.path, animate):
        return
    if report:
        from gdlab.report.page import write_report

        write_report(folder.stored, folder.path, animate)


def _objective(resolved: Resolved) -> Callable[[np.ndarray], np.ndarray]:
    """A run's objective at each of many weights in the file's own units."""

    def objective(points: np.ndarray) -> np.ndarray:
        devices, case = choose_devices("cpu", 0, 0)[:1], resolved.case
        form = form_of(resolved, devices)
        data = device_data_of(case, form)
        weights = case.units.to_trained(points[..., None])[..., 0] if case else points
        penalties = (np.full(len(points), each, form.dtype) for each in (resolved.l2, resolved.l1))
        measure = Measurer(form, Placement(devices), 1, devices, len(points))
        return measure(data, np.zeros(len(points), int), weights.astype(form.dtype), *penalties)[
            :, 0
        ]

    return objective
