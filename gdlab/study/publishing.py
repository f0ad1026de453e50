"""Adds to a results folder what its figures need, and draws its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from gdlab.data.rows import Split
from gdlab.engine.devices import Placement, choose_devices
from gdlab.engine.measurer import Measurer
from gdlab.results import store
from gdlab.study.cases import device_data_of
from gdlab.study.grouping import form_of
from gdlab.study.runs import Resolved, Run
from gdlab.study.views import views


def publish(
    folder: store.Folder,
    stored: store.Stored,
    runs: Sequence[Run],
    report: bool,
    animate: bool,
) -> None:
    resolved = {run.id: run.resolved for run in runs}

    def split_of(run_id: str) -> Split | None:
        case = resolved[run_id].case
        return case.split if case else None

    if tables := views(stored, split_of, lambda run_id: _objective(resolved[run_id])):
        folder.add(store.Stored(tables, {}))
    if report:
        from gdlab.report.page import write_report

        write_report(folder.stored, folder.path, animate)


def _objective(resolved: Resolved) -> Callable[[np.ndarray], np.ndarray]:
    """A run's objective at each of many weights in the file's own units."""

    def objective(points: np.ndarray) -> np.ndarray:
        devices, case = choose_devices("cpu", 0, 0)[:1], resolved.case
        form = replace(form_of(resolved, devices), measures=())
        data = device_data_of(case, form)
        weights = case.units.to_trained(points[..., None])[..., 0] if case else points
        penalties = jax.tree.map(partial(np.full, len(points)), resolved.penalties)
        measure = Measurer(form, Placement(devices), 1, devices, len(points))
        found = measure(data, np.zeros(len(points), int), weights, penalties)
        return found[:, form.columns.index("objective")]

    return objective
