"""Runs a study as one of several processes."""

from collections.abc import Mapping
from typing import Any

from gdlab.config.study import Study
from gdlab.distributed import cluster
from gdlab.distributed.parts import choose_planner
from gdlab.distributed.shared_folder import SharedFolder
from gdlab.engine.devices import numerics
from gdlab.results.store import Stored
from gdlab.study.runner import run_study


def run_on_hosts(
    hosts: Mapping[str, Any],
    study: Study,
    data: Any,
    row_weights: Any,
    out: Any,
    report: bool,
    show_progress: bool | None,
) -> Stored:
    with cluster.joined(hosts), study.in_use(), numerics():
        planner = choose_planner(study, data, row_weights)
        return run_study(planner, None if out is None else SharedFolder(out), report, show_progress)
