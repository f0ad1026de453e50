"""A method with its numbers lifted out, so that runs which differ only in them compile once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError
from gdlab.experiment import formulas
from gdlab.experiment.arguments import check_arguments
from gdlab.experiment.constants import Constants
from gdlab.experiment.formulas import Curve, Formula
from gdlab.experiment.plugins import Plugin
from gdlab.experiment.settings import Call, Value
from gdlab.methods.base import Method

METHOD_KEYS = ("use", "name", "batch_size", "sampling", "steps", "epochs", "tolerance")
_RATE_RULE = "A step size is finite and not negative."


@dataclass(frozen=True)
class Slot:
    """The place of one of a run's numbers."""

    index: int


@dataclass(frozen=True)
class Schedule:
    """A formula in t, whose numbers are in these slots."""

    shape: formulas.Tree
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Template:
    """A call, with slots in place of its numbers."""

    function: Plugin | Callable[..., Any]
    arguments: tuple[tuple[str, Any], ...]

    def call(self, numbers: Sequence[Any], dtype: Any) -> Any:
        def filled(value: Any) -> Any:
            match value:
                case Slot(index):
                    return numbers[index]
                case Schedule(shape, slots):
                    own = [numbers[slot.index] for slot in slots]
                    return lambda t: formulas.evaluate(shape, own, jnp.asarray(t, dtype), jnp)
                case Template():
                    made = value.call(numbers, dtype)
                    return partial(_at_step, made, dtype) if callable(made) else made
                case Plugin():
                    return value.load()
                case tuple():
                    return tuple(map(filled, value))
            return value

        return _load(self.function)(**{name: filled(value) for name, value in self.arguments})


@dataclass(frozen=True)
class Recipe:
    """Builds a method from a run's numbers. Those in `fixed` set a shape, so cannot be traced."""

    template: Template
    fixed: tuple[tuple[int, int | float], ...] = ()

    def __call__(self, numbers: Array) -> Method:
        fixed = dict(self.fixed)
        values = [fixed[i] if i in fixed else numbers[i] for i in range(len(numbers))]
        made = self.template.call(values, numbers.dtype)
        if isinstance(made, Method):
            return made
        if not (hasattr(made, "init") and hasattr(made, "update")):
            wanted = "an optax transformation or a gdlab.Method"
            raise InputError(f"a method must return {wanted}, not {type(made).__name__}.")
        from gdlab.methods.from_optax import from_optax

        return from_optax(made)


class Lifter:
    """Makes one run's template, and collects its numbers and the runs table's columns."""

    def __init__(self, constants: Constants, key: str) -> None:
        self.constants, self.key = constants, key
        self.numbers: list[int | float] = []
        self.columns: dict[str, Any] = {}

    def template(self, function: Any, arguments: Mapping[str, Value], at: str = "") -> Template:
        _check_arguments(function, tuple(arguments), f"{self.key}.{at}".rstrip("."))
        return Template(function, tuple((k, self._lift(v, at + k)) for k, v in arguments.items()))

    def _lift(self, value: Any, column: str | None) -> Any:
        if isinstance(value, Formula):
            resolved = self.constants.resolve(value)
            if column == "learning_rate":
                _check_rate(value, resolved, self.constants.steps)
            whole = isinstance(resolved, float) and resolved.is_integer() and abs(resolved) < 2**53
            value = int(resolved) if whole else resolved  # type: ignore[arg-type]
        if isinstance(value, Curve):
            return Schedule(value.shape, tuple(self._lift(x, None) for x in value.numbers))
        if isinstance(value, Call):
            return self.template(value.function, value.arguments, f"{column}.")
        if isinstance(value, tuple):
            return tuple(self._lift(item, None) for item in value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return value
        if column is not None:
            # optax's schedules call their step sizes init_value, peak_value and so on.
            if value < 0 and column.startswith("learning_rate.") and column.endswith("value"):
                raise InputError(f"{value:g} is negative. {_RATE_RULE}", f"{self.key}.{column}")
            self.columns[column] = value
        self.numbers.append(value)
        return Slot(len(self.numbers) - 1)


def _at_step(function: Callable[..., Any], dtype: Any, *arguments: Any, **named: Any) -> Any:
    """Given an integer count, optax's schedules would compute in float32."""
    count = arguments[0] if len(arguments) == 1 else None
    if isinstance(count, Array) and jnp.issubdtype(count.dtype, jnp.integer) and not count.ndim:
        arguments = (count.astype(dtype),)
    return function(*arguments, **named)


def _load(function: Plugin | Callable[..., Any]) -> Callable[..., Any]:
    return function.load() if isinstance(function, Plugin) else function


@lru_cache(maxsize=256)
def _check_arguments(function: Any, names: tuple[str, ...], key: str) -> None:
    parameters = inspect.signature(_load(function)).parameters.values()
    check_arguments(parameters, names, key, METHOD_KEYS if key.count(".") == 1 else ())


def _check_rate(formula: Formula, rate: float | Curve, steps: int) -> None:
    t = np.unique(np.r_[:16, np.linspace(0, steps, 65).astype(int)].clip(0, max(steps - 1, 0)))
    with np.errstate(all="ignore"):
        varies = isinstance(rate, Curve)
        rates = formulas.evaluate(rate.shape, rate.numbers, t * 1.0, np) if varies else t * 0 + rate  # type: ignore[union-attr,operator]
    bad = ~(np.isfinite(rates) & (rates >= 0))
    if bad.any():
        when = f" at t = {t[bad][0]} (steps count from 0)" if varies else ""
        message = f"{formula} is {rates[bad][0]:g}{when}. {_RATE_RULE}"
        raise InputError(message, formula.key)
