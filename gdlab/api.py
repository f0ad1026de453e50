"""`gdlab.run`: a study, from its config to its results."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from gdlab.config.study import Study, load_study
from gdlab.engine.devices import numerics
from gdlab.report.results import Results
from gdlab.results.store import Folder
from gdlab.study.planning import Planner
from gdlab.study.runner import run_study


def run(
    config: str | os.PathLike[str] | Mapping[str, Any] | Study,
    data: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    row_weights: Any = None,
    report: bool = True,
    distributed: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Results:
    """Trains every run that a config asks for.

    Args:
        config: A YAML file or a dict.
        data: `(X, y)`, `(X, y, X_test, y_test)` or a DataFrame, in place of the config's source.
            X has shape (rows, features), and may be sparse.
        out: A folder for the results and their report. Runs that it has are not trained again.
        overrides: Changes to the config, such as "model.l2=0.01".
        row_weights: Shape (rows,), for `data`, a file or a named set, in place of `data.weight`.
            A weight acts as that many repeats.
        report: False writes only the tables to `out`.
        distributed: Makes this one of several processes: `{}` under SLURM, or else its
            `coordinator`, `processes` and `process_id`.
        progress: Whether to draw a progress bar. By default a terminal gets one.

    Returns:
        The tables of the runs, their curves and their weights.

    >>> methods = [{"use": "gd", "learning_rate": [0.1, 1]}]
    >>> results = run({"data": {"use": "logistic"}, "steps": 10, "methods": methods})
    >>> results.best()["learning_rate"].tolist()
    [1.0]
    """
    study = load_study(config, overrides)
    if distributed is not None:
        from gdlab.distributed.running import run_on_hosts

        return Results(run_on_hosts(distributed, study, data, row_weights, out, report, progress))
    with study.in_use(), numerics():
        folder = None if out is None else Folder(out)
        return Results(run_study(Planner(study, data, row_weights), folder, report, progress))
