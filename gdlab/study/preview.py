"""What `gdlab run --dry-run` prints."""

from collections.abc import Sequence
from typing import Any

from gdlab import words
from gdlab.config.study import Study
from gdlab.engine.devices import numerics
from gdlab.engine.groups import traits_of
from gdlab.results import labels
from gdlab.study.device_choice import devices_for
from gdlab.study.grouping import Job, plan_jobs
from gdlab.study.planning import Planner
from gdlab.study.runs import Run

MOST_LISTED = 40


def dry_run(study: Study) -> str:
    """The runs, compiled groups and memory that a study asks for. Nothing is trained."""
    with study.in_use(), numerics():
        runs = Planner(study).runs()
        return _preview(study.name, runs, plan_jobs(runs, devices_for(study, runs), study.timed))


def _preview(name: str, runs: Sequence[Run], jobs: Sequence[Job]) -> str:
    programs: dict[Any, list[Job]] = {}
    for job in jobs:
        programs.setdefault((job.group, job.placement, job.places.shape), []).append(job)
    devices = jobs[0].devices
    lines = [
        f"{name}: {words.count(len(runs), 'run')} in "
        f"{words.count(len(programs), 'compiled group')}, on "
        f"{words.count(len(devices), f'{devices[0].platform} device')}.",
        f"Memory: about {_size(max(map(_bytes, jobs)))} for data and runs, besides the tables.",
        "",
        "Groups:",
        *_listed([_group(own) for own in programs.values()], len(programs)),
        "",
        "Runs:",
    ]
    keys = labels.differing([run.resolved.setting.written for run in runs])
    lines += _listed([_run(run, keys) for run in runs[:MOST_LISTED]], len(runs))
    return "\n".join(map(words.plain, lines))


def _listed(lines: list[str], total: int) -> list[str]:
    more = [f"... and {total - MOST_LISTED:,} more"] * (total > MOST_LISTED)
    return [f"  {line}" for line in lines[:MOST_LISTED] + more]


def _group(jobs: list[Job]) -> str:
    job, form = jobs[0], jobs[0].group.form
    names = ", ".join(dict.fromkeys(run.labels["method"] for each in jobs for run in each.runs))
    batch = f"batches of {job.group.batch_size:,}" if job.group.batch_size else "all rows"
    storage = f"{'sparse' if form.sparse else 'dense'} " if form.layout else ""
    return (
        f"{names}: {words.count(sum(len(each.runs) for each in jobs), 'run')}, {batch}, "
        f"{storage}{form.dtype}, {job.places.size:,} at a time in {_size(_bytes(job))}"
    )


def _run(run: Run, keys: list[str]) -> str:
    resolved = run.resolved
    fold = resolved.case and resolved.case.fold
    parts = [
        labels.describe(resolved.setting.written, (key for key in keys if key != "use")),
        f"seed {run.seed}",
        "" if fold is None else f"fold {fold}",
        words.count(resolved.steps, "step"),
    ]
    return f"{run.id}  {run.labels['method']}  {', '.join(filter(None, parts))}"


def _bytes(job: Job) -> int:
    copies = len(job.places) if job.placement.stacked else 1
    # The data is held as it was read and as it is trained on.
    return (
        2 * copies * job.group.form.data_bytes
        + job.places.size * traits_of(job.group).bytes_per_run
    )


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):.1f} MB"
