"""What a study's plug-ins compute today, found once for each call of `run`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash
from jax import Array

from gdlab.config.arguments import check_takes
from gdlab.config.plugins import Plugin
from gdlab.engine.groups import Form
from gdlab.engine.measures import Measure
from gdlab.engine.programs import Jit
from gdlab.engine.sampling import ROWS_PER_DRAW, Sampler, Sampling, as_sampling
from gdlab.errors import InputError
from gdlab.methods.base import Method
from gdlab.model import own_penalties
from gdlab.model.losses import Loss, OwnLoss, slope_is_wrong_at_zero
from gdlab.model.penalties import Penalty, as_penalty
from gdlab.study.identity import revisions
from gdlab.study.identity.stand_in import StandInRun
from gdlab.study.identity.tracing import Trace
from gdlab.study.identity.user_code import Code, identify, unidentified
from gdlab.study.templates import Fixed, Own, Template, TemplateMaker, untraceable

_PENALTY = "model.penalty"
_PENALTY_CODE = ("function", "proximal_map", "subgradient")
_penalty_at_zero = Jit(own_penalties.at_zero)
_is_wrong_at_zero = Jit(slope_is_wrong_at_zero, static=1)


class _Known(NamedTuple):
    template: Template
    code: list[str]
    reads_each_row: bool


class Identities:
    """Each answer comes with the digests and revisions that are to be part of the run's id."""

    def __init__(self) -> None:
        self._functions: dict[Any, tuple[Code, str]] = {}
        self._wrong_at_zero: dict[Plugin, bool] = {}
        self._at_zero: dict[Any, tuple[Any, Any]] = {}
        self._samplings: dict[Any, tuple[Sampling, str]] = {}
        self._slots: dict[Any, list[int]] = {}
        self._methods: dict[Any, _Known] = {}

    def loss(self, plugin: Plugin) -> tuple[Loss, list[str]]:
        check_takes(plugin.load(), ("scores", "labels"), "a loss", "model.loss")
        refusal = "a loss returns one value for each row, but for 5 rows this gave shape {}."
        code, digest = self._function(plugin, [(5,), (5,)], (5,), refusal, "model.loss")
        if plugin not in self._wrong_at_zero:
            self._wrong_at_zero[plugin] = bool(_is_wrong_at_zero(Loss(OwnLoss(code))))
        avoids = self._wrong_at_zero[plugin]
        loss, names = Loss(OwnLoss(code, avoids)), [digest, *[revisions.AVOIDS_ZERO] * avoids]
        if isinstance(given := plugin.load(), Loss):
            loss = replace(given, function=loss.function)
            names.append(f"curvature {given.curvature}")
        return loss, names

    def penalty(self, plugin: Plugin, numbers: dict[str, Any], form: Form) -> tuple[Penalty, str]:
        """The penalty without its numbers, and the digest of its code."""
        given = as_penalty(plugin.load())
        parts = {name: each for name in _PENALTY_CODE if (each := getattr(given, name))}
        shape = form.weights_shape[0] - form.intercept, *form.weights_shape[1:]
        weights, number = (jax.ShapeDtypeStruct(each, form.dtype) for each in (shape, ()))

        def coded(code: Code) -> Penalty:
            own: dict[str, Any] = {name: _Part(code, i) for i, name in enumerate(parts)}
            return replace(given, **own)

        def trace(code: Code) -> list[Trace]:
            def everything(weights: Array, rate: Array, numbers: dict[str, Array]) -> Any:
                penalty = coded(code).with_numbers(**numbers)
                own_penalties.check_value(penalty, weights)
                value = penalty(weights)
                if penalty.smooth:
                    return value, jax.jvp(jax.grad(penalty), (weights,), (weights,))
                shortest = penalty.shortest_subgradient(weights, rate * weights, False)
                return value, penalty.prox(weights, rate), shortest

            return [Trace(everything, weights, number, dict.fromkeys(numbers, number))]

        role = _PENALTY, shape, form.dtype, *numbers, *parts
        if (plugin, role) not in self._functions:
            self._functions[plugin, role] = identify(tuple(parts.values()), role, trace)
        code, digest = self._functions[plugin, role]
        if not given.smooth:
            return coded(code), digest
        if (plugin, role) not in self._at_zero:
            # With numbers of 1, so that all strengths of a sweep are judged alike.
            unit = coded(code).with_numbers(**dict.fromkeys(numbers, 1.0))
            self._at_zero[plugin, role] = _penalty_at_zero(unit, np.zeros(shape))
        return own_penalties.judged(coded(code), *self._at_zero[plugin, role]), digest

    def measure(self, plugin: Plugin, stand_in: StandInRun) -> tuple[Measure, str]:
        def trace(stand_in: StandInRun, code: Code) -> list[Trace]:
            traced = stand_in.trace_measure(code)
            if (found := getattr(traced.shapes, "shape", traced.shapes)) != ():
                raise InputError(f"{plugin.name} must return one number, not {found}.", "measures")
            return [traced]

        check_takes(plugin.load(), ("weights", "problem"), "a measure", "measures")
        stand_in = replace(stand_in, batch_size=None)
        if (plugin, stand_in) not in self._functions:
            role = "measures", stand_in.form, stand_in.penalty
            *earlier, last = stand_in.with_more_penalties()
            for each in earlier:
                with suppress(TypeError):  # it has computed with a penalty of None
                    found = identify((plugin.load(),), role, partial(trace, each))
                    break
            else:
                found = identify((plugin.load(),), role, partial(trace, last))
            self._functions[plugin, stand_in] = found
        return self._functions[plugin, stand_in]

    def sampling(self, plugin: Plugin, n: int, batch_size: int) -> tuple[Sampling, str]:
        """NumPy has no trace, so a sampling is known by the first rows that it draws."""
        if (key := (plugin, n, batch_size)) not in self._samplings:
            sampler = Sampler(n, batch_size, as_sampling(plugin.load()), seed=0)
            check_takes(sampler.sampling.function, ("rng", "n", "shape"), "a sampling", "sampling")
            rows = sampler.batches(0, max(2 * ROWS_PER_DRAW // batch_size, 2 * sampler.epoch))
            promises = f" {sampler.sampling.full_batches} {sampler.sampling.random}"
            self._samplings[key] = (
                sampler.sampling,
                xxhash.xxh3_64_hexdigest(rows.tobytes()) + promises,
            )
        return self._samplings[key]

    def objective(self, plugin: Plugin, size: int) -> tuple[Callable[..., Any], str]:
        refusal = "an objective returns a scalar, not shape {}."
        return self._function(plugin, [(size,)], (), refusal, "model.objective")

    def _function(
        self, plugin: Plugin, shapes: list[Any], wanted: tuple[int, ...], refusal: str, key: str
    ) -> tuple[Code, str]:
        def trace(code: Code) -> list[Trace]:
            traces = _with_derivatives(code, shapes, "float64")
            if (found := getattr(traces[0].shapes, "shape", None)) != wanted:
                raise InputError(refusal.format(found), key)
            with suppress(Exception):  # it may be meant for float64 alone
                traces += _with_derivatives(code, shapes, "float32")
            return traces

        role = key, *shapes
        if (plugin, role) not in self._functions:
            code, digest = identify((plugin.load(),), role, trace)
            # optax's own functions go by their names, as its optimisers do.
            self._functions[plugin, role] = code, "" if plugin.origin is None else digest
        return self._functions[plugin, role]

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


@dataclass(frozen=True)
class _Part:
    """One of a Code's functions."""

    code: Code
    index: int

    def __call__(self, *arguments: Any, **numbers: Any) -> Any:
        return self.code.run(partial(self.code.functions[self.index], **numbers), *arguments)


def _with_derivatives(code: Code, shapes: list[Any], dtype: str) -> list[Trace]:
    """A rule of the user's own shows only in the derivatives. Methods take two."""
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    traces, function = [Trace(code, *arguments)], code
    with suppress(Exception):  # a method that needs the missing derivative will say so
        while len(traces) < 3 and traces[-1].operations & {"custom_jvp_call", "custom_vjp_call"}:
            function = _slope(function)
            traces.append(code.run(Trace, function, *arguments))
    return traces


def _slope(function: Any) -> Any:
    return jax.grad(lambda *arguments: function(*arguments).sum())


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
