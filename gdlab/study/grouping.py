"""Sorts runs into groups that compile once, and those into tiles for the engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdlab.engine import tiles
from gdlab.engine.devices import Placement
from gdlab.engine.groups import Form, Group, traits_of
from gdlab.engine.sampling import Sampler
from gdlab.engine.sweep import RunNumbers
from gdlab.engine.tile_training import Tile
from gdlab.errors import InputError
from gdlab.study.cases import Case
from gdlab.study.planning import digest
from gdlab.study.runs import Resolved, Run
from gdlab.study.templates import Own, Template, untraceable

Twins = list[Run]  # runs of different seeds that are bound to be equal, and are trained once


@dataclass(frozen=True, eq=False)
class Job:
    """The runs of one tile. Its arrays are made only when its turn comes."""

    group: Group
    placement: Placement
    devices: tuple[Any, ...]
    twins: list[Twins]  # an entry for each run that is trained
    places: np.ndarray  # (streams, runs): the index in `twins` of the run at each place of the tile
    timed: bool

    @property
    def first(self) -> Resolved:
        return self.twins[0][0].resolved

    @property
    def runs(self) -> list[Run]:
        return [run for twins in self.twins for run in twins]

    @property
    def cases(self) -> list[Case | None]:
        """One for each stream."""
        return [self.twins[place][0].resolved.case for place in self.places[:, 0]]

    @cached_property
    def key(self) -> str:
        """Equal for jobs that compute the same numbers, bit for bit."""
        machine = jax.__version__, self.devices[0].device_kind, len(self.devices)
        return digest([twins[0].id for twins in self.twins], self.places.shape, machine)

    def tile(self, optima: Mapping[str, float]) -> Tile:
        runs, group, first = [twins[0] for twins in self.twins], self.group, self.first
        own = [run.resolved for run in runs]

        def spread(values: Sequence[Any], dtype: Any = group.form.dtype) -> np.ndarray:
            with np.errstate(over="ignore"):
                return np.array(values, np.float64).astype(dtype)[self.places]

        absent = group.penalties_with(0)
        penalties = [jax.tree.leaves(absent | each.penalties) for each in own]
        numbers = RunNumbers(
            method=spread([each.numbers for each in own]),
            seed=spread([run.seed for run in runs], np.uint32),
            penalties=group.penalties.unflatten(map(spread, zip(*penalties, strict=True))),
            optimum=spread([optima.get(run.id, np.nan) for run in runs]),
            tolerance={k: spread([each.tolerance[k] for each in own]) for k in group.tolerances},
        )
        weights = spread([run.resolved.start(run.seed) for run in runs])
        samplers = None
        if group.batch_size is not None:
            samplers = [sampler_of(runs[place]) for place in self.places[:, 0]]
        records = first.setting.record.steps(first.steps, first.epoch)
        return Tile(
            group,
            self.placement,
            self.devices,
            numbers,
            weights,
            samplers,
            first.epoch,
            records,
            first.keeps_iterates,
            self.timed,
        )


def sampler_of(run: Run) -> Sampler:
    resolved = run.resolved
    assert resolved.case is not None and resolved.batch_size is not None
    return Sampler(resolved.case.n, resolved.batch_size, resolved.sampling, run.seed)


def plan_jobs(runs: Sequence[Run], devices: tuple[Any, ...], timed: bool = False) -> list[Job]:
    """Tiles that hold every run, with those of one data set next to each other."""
    groups = groups_of(list(dict.fromkeys(run.resolved for run in runs)), devices)
    # Within a batch the step counter and the recorded steps are shared.
    batches: dict[Any, dict[Any, dict[Any, Twins]]] = {}
    numbered: dict[Any, int] = {}
    known: dict[Resolved, tuple[int, bool, bool]] = {}
    for run in runs:
        resolved, setting = run.resolved, run.resolved.setting
        if resolved not in known:
            group = groups[resolved]
            alone = timed or not tiles.can_stack(group.form, devices[0].platform)
            key = (
                group,
                resolved.steps,
                resolved.epoch,
                setting.record,
                resolved.case if alone else 0,
            )
            drawn = group.batch_size is not None and resolved.sampling.random
            random = traits_of(group).method.random or setting.model.init == "normal"
            known[resolved] = numbered.setdefault(key, len(numbered)), drawn, random or timed
        batch, drawn, random = known[resolved]
        stream = resolved.case, resolved.sampling, run.seed if drawn else None
        streams = batches.setdefault(batch, {})
        streams.setdefault(stream, {}).setdefault((resolved, random and run.seed), []).append(run)
    jobs = [
        job
        for (group, *_), batch in numbered.items()
        for job in _jobs(group, batches[batch], devices, timed)
    ]
    order = {case: i for i, case in enumerate(dict.fromkeys(job.first.case for job in jobs))}
    return sorted(jobs, key=lambda job: order[job.first.case])


def _jobs(
    group: Group, streams: dict[Any, dict[Any, Twins]], devices: tuple[Any, ...], timed: bool
) -> Iterator[Job]:
    twins = [each for stream in streams.values() for each in stream.values()]
    counts = [len(stream) for stream in streams.values()]
    stacked = len({case for case, *_ in streams}) > 1
    shape, placement = tiles.choose_shape(group, [1] if timed else counts, stacked, devices)
    for numbers in tiles.cut(counts, shape):
        used, places = np.unique(numbers, return_inverse=True)
        chosen = [twins[i] for i in used]
        yield Job(group, placement, devices, chosen, places.reshape(numbers.shape), timed)


def groups_of(all_resolved: Sequence[Resolved], devices: tuple[Any, ...]) -> dict[Resolved, Group]:
    loose = {resolved: _loose_group(resolved, devices) for resolved in all_resolved}
    members: dict[Group, list[Resolved]] = {}
    for resolved, group in loose.items():
        members.setdefault(group, []).append(resolved)
    groups = {}
    for group, own in members.items():
        # A strength of 0 is one more number where any run has that penalty.
        every = {name: penalty for each in own for name, penalty in each.penalties.items()}
        group = replace(group, penalties=jax.tree.structure(every))
        slots = _untraceable_slots(group, own[0])
        made: dict[tuple[Any, ...], Group] = {}
        for resolved in own:
            numbers = tuple(resolved.numbers[slot] for slot in slots)
            if numbers not in made:
                made[numbers] = _checked(_fixing(group, resolved, slots), resolved)
            groups[resolved] = made[numbers]
    return groups


def form_of(resolved: Resolved, devices: tuple[Any, ...]) -> Form:
    if resolved.case is None:
        return resolved.form
    layout, test = resolved.case.layouts(resolved.form.dtype, devices[0].platform, len(devices))
    return replace(resolved.form, layout=layout, test_layout=test)


def _loose_group(resolved: Resolved, devices: tuple[Any, ...]) -> Group:
    return Group(
        form_of(resolved, devices),
        resolved.template,
        len(resolved.numbers),
        resolved.batch_size,
        jax.tree.structure(resolved.penalties.get("penalty")),
        tolerances=tuple(resolved.tolerance),
        own_code=isinstance(resolved.template.function, Own),
    )


def _fixing(group: Group, resolved: Resolved, slots: Sequence[int]) -> Group:
    assert isinstance(group.build, Template)
    fixed = tuple((slot, resolved.numbers[slot]) for slot in slots)
    return replace(group, build=replace(group.build, fixed=fixed))


def _untraceable_slots(group: Group, resolved: Resolved) -> list[int]:
    """The numbers that the method needs as plain Python, to set a shape or to take a branch."""

    def traces(fixed: list[int]) -> bool:
        try:
            traits_of(_fixing(group, resolved, fixed))
        except Exception:  # a real fault fails with every number fixed too, and is raised then
            return False
        return True

    return untraceable(group.numbers, traces)


def _checked(group: Group, resolved: Resolved) -> Group:
    method = resolved.setting.method
    try:
        traits_of(group)
    except InputError as error:
        error.args = (str(error).replace("this method", method.use, 1),)
        error.key = method.key + (f".{error.key}" if error.key else "")
        raise
    except (TypeError, ValueError, AttributeError, AssertionError) as error:
        if resolved.setting.own_code:
            raise
        reason = str(error).partition("\n")[0]
        raise InputError(f"{method.use} cannot use these settings: {reason}", method.key) from None
    return group
