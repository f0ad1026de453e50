"""Chooses what the check before training looks at."""

from collections.abc import Sequence
from typing import Any

from gdlab.study.grouping import Job
from gdlab.verify import preflight

# Of one generator's many samples, or of one data set's folds.
MOST_CASES = 3


def check_before_training(jobs: Sequence[Job]) -> dict[str, float]:
    """The gradient's relative error on each data set, over all its losses, storages and dtypes."""
    errors: dict[str, float] = {}
    checked: dict[Any, set[Any]] = {}
    for job in jobs:
        form = job.group.form
        kind = form.loss, form.function, form.dtype, form.sparse
        for run, *_ in job.twins:
            resolved, data_id = run.resolved, run.labels["data_id"]
            cases = checked.setdefault((data_id, *kind), set())
            if resolved.case in cases or len(cases) >= MOST_CASES:
                continue
            cases.add(resolved.case)
            start = resolved.start(run.seed)
            if resolved.case is None:
                assert form.function is not None
                error = preflight.check_objective(form.function, start)
            else:
                analytic = resolved.setting.model.loss == "cross_entropy"
                error = preflight.check_on_data(resolved.case.design, form, analytic, start)
            errors[data_id] = max(errors.get(data_id, 0.0), error)
    return errors
