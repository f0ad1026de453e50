"""What the user's methods, measures and samplings compute today, found once for each `run`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash

from gdlab.config.arguments import check_takes
from gdlab.config.plugins import Plugin
from gdlab.engine.measures import Measure
from gdlab.engine.sampling import ROWS_PER_DRAW, Sampler, Sampling, as_sampling, checked_chances
from gdlab.errors import InputError
from gdlab.methods.base import Method
from gdlab.study.identity import revisions
from gdlab.study.identity.stand_in import StandInRun
from gdlab.study.identity.tracing import Trace
from gdlab.study.identity.user_code import Code, identify, unidentified
from gdlab.study.templates import Fixed, Own, Template, TemplateMaker, untraceable


class _Known(NamedTuple):
    template: Template
    code: list[str]
    reads_each_row: bool


class RunCode:
    """Each answer comes with the digests and revisions that are to be part of the run's id."""

    def __init__(self) -> None:
        self._measures: dict[Any, tuple[Code, str]] = {}
        self._samplings: dict[Any, tuple[Sampling, str]] = {}
        self._chances: dict[Any, np.ndarray] = {}
        self._slots: dict[Any, list[int]] = {}
        self._methods: dict[Any, _Known] = {}
        self._solvers: dict[Plugin, str] = {}

    def measure(self, plugin: Plugin, stand_in: StandInRun) -> tuple[Measure, str]:
        def trace(stand_in: StandInRun, code: Code) -> list[Trace]:
            traced = stand_in.trace_measure(code)
            if (found := getattr(traced.shapes, "shape", traced.shapes)) != ():
                raise InputError(f"{plugin.name} must return one number, not {found}.", "measures")
            return [traced]

        check_takes(plugin.load(), ("weights", "problem"), "a measure", "measures")
        stand_in = replace(stand_in, batch_size=None)
        if (plugin, stand_in) not in self._measures:
            role = "measures", stand_in.form, stand_in.penalty
            *earlier, last = stand_in.with_more_penalties()
            for each in earlier:
                with suppress(TypeError):  # it has computed with a penalty of None
                    found = identify((plugin.load(),), role, partial(trace, each))
                    break
            else:
                found = identify((plugin.load(),), role, partial(trace, last))
            self._measures[plugin, stand_in] = found
        return self._measures[plugin, stand_in]

    def chances(self, sampling: Sampling, case: Any) -> np.ndarray:
        """Each row's, in one array for all settings."""
        if (sampling, case) not in self._chances:
            assert sampling.chances is not None
            found = sampling.chances(case.design.row_smoothness)
            self._chances[sampling, case] = checked_chances(found, case.n)
        return self._chances[sampling, case]

    def sampling(
        self, plugin: Plugin, n: int, batch_size: int, chances: Any
    ) -> tuple[Sampling, str]:
        """NumPy has no trace, so a sampling is known by the first rows that it draws."""
        if (key := (plugin, n, batch_size, id(chances))) not in self._samplings:
            sampler = Sampler(n, batch_size, as_sampling(plugin.load()), 0, chances)
            function, named = sampler.sampling.function, ["chances"] * (chances is not None)
            check_takes(function, ("rng", "n", "shape"), "a sampling", "sampling", named)
            rows = sampler.batches(0, max(2 * ROWS_PER_DRAW // batch_size, 2 * sampler.epoch))
            promises = f" {sampler.sampling.full_batches} {sampler.sampling.random}"
            drawn = rows.tobytes() + (b"" if chances is None else np.float32(chances).tobytes())
            self._samplings[key] = sampler.sampling, xxhash.xxh3_64_hexdigest(drawn) + promises
        return self._samplings[key]

    def solver(self, plugin: Plugin) -> str:
        """Plain Python has no trace, so the runs of the user's outside solver are never reused."""
        if plugin not in self._solvers:
            self._solvers[plugin] = unidentified((plugin.load(),))[1]
        return self._solvers[plugin]

    def method(
        self, template: Template, maker: TemplateMaker, stand_in: StandInRun
    ) -> tuple[Template, list[str]]:
        """The template, with the code to compile and the sizes that optax's adapter needs."""
        if not (maker.own or isinstance(template.function, Plugin)):
            return template, []
        numbers, plugins = maker.numbers, tuple(maker.own)
        kind = template, plugins, stand_in
        fixed = tuple((slot, numbers[slot]) for slot in self._slots.get(kind, ()))
        if (kind, fixed) not in self._methods:
            template = replace(template, weights_shape=stand_in.form.weights_shape)
            code = []
            if plugins:
                functions = tuple(plugin.load() for plugin in plugins)
                fixed, own, digest = _own_method(template, functions, stand_in, numbers, fixed)
                self._slots[kind] = [slot for slot, _ in fixed]
                template, code = replace(template, code=own), [digest]
            each_row = False
            if needs := _optax_needs(template, numbers, stand_in.form.dtype):
                code, each_row = code + revisions.of_optax(needs), needs.each_row
            self._methods[kind, fixed] = _Known(template, code, each_row)
        known = self._methods[kind, fixed]
        if known.reads_each_row:
            return replace(known.template, rows=stand_in.batch_size or stand_in.n), known.code
        return known.template, known.code


def _own_method(
    template: Template,
    functions: tuple[Callable[..., Any], ...],
    stand_in: StandInRun,
    numbers: Sequence[float],
    guess: Fixed,
) -> tuple[Fixed, Code, str]:
    """The numbers that it needs as plain Python, its Code and its digest."""
    template = replace(template, rows=stand_in.batch_size or stand_in.rows)

    def trace(stand_in: StandInRun, fixed: Fixed, code: Code) -> list[Trace]:
        if isinstance(template.function, Plugin | Own):
            return [stand_in.trace_method(replace(template, code=code, fixed=fixed), len(numbers))]
        # A built-in method has revisions, so only the schedules that it is given are traced.
        given = tuple(each for each in template.arguments if isinstance(each[1], Template | Own))
        schedules = Template(dict, given, code, fixed=fixed)
        return [code.run(stand_in.trace_schedules, schedules.made, len(numbers))]

    def attempt(stand_in: StandInRun, slots: Sequence[int]) -> tuple[Fixed, Code, str] | None:
        fixed = tuple((slot, numbers[slot]) for slot in slots)
        # Runs with and without a penalty share a program, as long as they trace alike.
        role = template, fixed, stand_in.form, stand_in.batch_size, stand_in.penalty
        try:
            return fixed, *identify(functions, role, partial(trace, stand_in, fixed))
        except Exception:  # a real fault is raised when the runs are grouped
            return None

    for each in stand_in.with_more_penalties():
        on = partial(attempt, each)
        if found := on([slot for slot, _ in guess]) or on(untraceable(len(numbers), on)):
            return found
    return (), *unidentified(functions)


def _optax_needs(template: Template, numbers: Sequence[float], dtype: str) -> Any:
    """None unless the template makes an optax transformation."""
    found = []

    def look() -> None:
        if not isinstance(made := template.call(numbers, dtype), Method):
            from gdlab.methods.from_optax import Needs

            found.append(Needs.of(made, template.weights_shape, dtype))

    if isinstance(template.function, Plugin | Own):
        with suppress(Exception):  # it is raised again when the runs are grouped
            template.run(jax.eval_shape, look)
    return found[0] if found else None
