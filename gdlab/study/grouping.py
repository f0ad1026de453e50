"""Sorts runs into groups that compile once, and those into tiles for the engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gdlab.config.fields import word
from gdlab.config.settings import measure_name
from gdlab.engine import tiles
from gdlab.engine.groups import Form, Group, traits_of
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.results.conventions import FIXED_MEASURES, RESERVED_COLUMNS
from gdlab.results.convergence import CLOCKS
from gdlab.study.device_choice import devices_for
from gdlab.study.outside.reruns import budgets
from gdlab.study.planning import Planner
from gdlab.study.runs import Resolved, Run
from gdlab.study.templates import Own, Template, untraceable

Twins = list[Run]


def plan(planner: Planner) -> tuple[list[Run], list[Tile[Run]]]:
    """A study's runs, and the tiles that hold them."""
    study, runs = planner.study, planner.runs()
    planned = plan_tiles(runs, devices_for(study, runs), study.timed)
    if study.select is not None:
        firsts = {tile.group: tile.first.resolved for tile in planned}
        own = (name for group, each in firsts.items() for name in _own_columns(group, each))
        word(*dict.fromkeys([*FIXED_MEASURES, *own, *CLOCKS]))(study.select, "select")
    return runs, planned


def _own_columns(group: Group, resolved: Resolved) -> tuple[str, ...]:
    return *map(measure_name, resolved.setting.measures or ()), *traits_of(group).info


def plan_tiles(
    runs: Sequence[Run], devices: tuple[Any, ...], timed: bool = False
) -> list[Tile[Run]]:
    """Tiles that hold every run, with those of one data set next to each other."""
    groups = groups_of(list(dict.fromkeys(run.resolved for run in runs)), devices)
    # Runs that share a key share their step counter and their recorded steps.
    in_step: dict[Any, dict[Any, dict[Any, Twins]]] = {}
    known: dict[Resolved, tuple[dict[Any, dict[Any, Twins]], bool, bool]] = {}
    for run in runs:
        resolved, setting = run.resolved, run.resolved.setting
        if resolved not in known:
            group = groups[resolved]
            on_the_clock = timed or resolved.solver is not None
            alone = on_the_clock or not tiles.can_stack(group.form, devices[0].platform)
            clock = resolved.steps, resolved.epoch, resolved.passes, setting.record
            case = resolved.case if alone else 0
            key = group, on_the_clock, clock, resolved.chances is None, case
            drawn = group.batch_size is not None and resolved.sampling.random
            random = traits_of(group).method.random or resolved.starts_at_random
            known[resolved] = in_step.setdefault(key, {}), drawn, random or on_the_clock
        streams, drawn, random = known[resolved]
        stream = resolved.case, resolved.sampling, run.seed if drawn else None
        streams.setdefault(stream, {}).setdefault((resolved, random and run.seed), []).append(run)
    planned = [
        tile
        for (group, on_the_clock, *_), streams in in_step.items()
        for tile in _tiles(group, streams, devices, on_the_clock)
    ]
    cases = dict.fromkeys(tile.first.resolved.case for tile in planned)
    order = {case: i for i, case in enumerate(cases)}
    # Outside solvers come last, so that `gdlab check` takes its points from one of gdlab's methods.
    planned.sort(key=lambda tile: tile.first.resolved.solver is not None)
    return sorted(planned, key=lambda tile: order[tile.first.resolved.case])


def _tiles(
    group: Group, streams: dict[Any, dict[Any, Twins]], devices: tuple[Any, ...], timed: bool
) -> Iterator[Tile[Run]]:
    twins = [each for stream in streams.values() for each in stream.values()]
    counts = [len(stream) for stream in streams.values()]
    stacked = len({case for case, *_ in streams}) > 1
    shape, placement = tiles.choose_shape(group, [1] if timed else counts, stacked, devices)
    first = twins[0][0].resolved
    # Without extra passes, the steps alone spend exactly the budget.
    passes = first.passes if traits_of(group).spends_more else None
    if first.solver:
        records = budgets(first.steps)
    else:
        records = first.setting.record.steps(first.steps, first.epoch, passes is not None)
    for numbers in tiles.cut(counts, shape):
        used, places = np.unique(numbers, return_inverse=True)
        yield Tile(
            group,
            placement,
            devices,
            twins=[twins[i] for i in used],
            places=places.reshape(numbers.shape),
            epoch=first.epoch,
            records=records,
            passes=passes,
            keeps_iterates=first.keeps_iterates,
            timed=timed,
        )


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
    dtype, dense = resolved.form.dtype, resolved.form.network is not None
    layout, test = resolved.case.layouts(dtype, devices[0].platform, len(devices), dense)
    return replace(resolved.form, layout=layout, test_layout=test)


def _loose_group(resolved: Resolved, devices: tuple[Any, ...]) -> Group:
    return Group(
        form_of(resolved, devices),
        resolved.template,
        len(resolved.numbers),
        resolved.batch_size,
        jax.tree.structure(resolved.posed.other_penalties),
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
        _check_info(traits_of(group).info, resolved)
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


def _check_info(names: Sequence[str], resolved: Resolved) -> None:
    taken = RESERVED_COLUMNS | set(map(measure_name, resolved.setting.measures or ()))
    for name in names:
        if name in taken or not name.isidentifier():
            advice = 'Choose another, such as "step_size".'
            raise InputError(f"a step's info cannot be named {name!r}. {advice}", "use")
