"""A method with its numbers lifted out, so that runs which differ only in them compile once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.config import formulas
from gdlab.config.arguments import check_arguments
from gdlab.config.formulas import Curve, Formula
from gdlab.config.plugins import Plugin
from gdlab.config.settings import Call, Pairs, Value, own_plugins
from gdlab.errors import InputError
from gdlab.methods.adapting import as_method
from gdlab.methods.base import Method
from gdlab.study.constants import Constants
from gdlab.study.identity.user_code import Code

METHOD_KEYS = ("use", "name", "batch_size", "sampling", "steps", "epochs", "passes", "tolerance")
_RATE_RULE = "A step size is finite and not negative."

Fixed = tuple[tuple[int, int | float], ...]  # slots, and the numbers that are compiled into them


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
class Own:
    """The place of one of the user's functions in a template's `code`."""

    index: int


@dataclass(frozen=True)
class Template:
    """A call, with slots in place of its numbers and of the user's functions.

    A method's template builds the method when it is called with a run's numbers.
    """

    function: Plugin | Own | Callable[..., Any]
    arguments: tuple[tuple[str, Any], ...]
    # Only a method's own template has these, and those of its arguments do not.
    code: Code | None = None
    weights_shape: tuple[int, ...] = ()
    rows: int = 0  # of a step, for an optax transformation that takes a gradient for each
    fixed: Fixed = ()  # these numbers set a shape or take a branch, so cannot be traced

    def __call__(self, numbers: Array) -> Method:
        method = self.run(self._method, numbers)
        if self.code is None:
            return method
        parts: dict[str, Any] = {
            name: partial(self.code.run, part)
            for name, part in vars(method).items()
            if callable(part)
        }
        return replace(method, **parts)

    def made(self, numbers: Array) -> Any:
        """What the template's function returns."""
        fixed = dict(self.fixed)
        values = [fixed[i] if i in fixed else numbers[i] for i in range(len(numbers))]
        return self.call(values, numbers.dtype)

    def _method(self, numbers: Array) -> Method:
        made = self.made(numbers)
        if not isinstance(self.function, Plugin | Own):
            return made
        method = as_method(made, self.weights_shape, numbers.dtype, self.rows)
        if method.start:
            raise InputError(f"in a config, write `use: {method.start}` for this method.", "use")
        return method

    def call(self, numbers: Sequence[Any], dtype: Any) -> Any:
        def filled(value: Any) -> Any:
            match value:
                case Slot(index):
                    return numbers[index]
                case Schedule(shape, slots):
                    own = [numbers[slot.index] for slot in slots]
                    return lambda t: formulas.evaluate(shape, own, jnp.asarray(t, dtype), jnp)
                case Template():
                    made = replace(value, code=self.code).call(numbers, dtype)
                    return partial(_at_step, made, dtype) if callable(made) else made
                case Own(index) if self.code:
                    return self.code.functions[index]
                case Plugin():
                    return value.load()
                case Pairs(items):
                    return {key: filled(item) for key, item in items}
                case tuple():
                    return tuple(map(filled, value))
            return value

        return filled(self.function)(**{name: filled(value) for name, value in self.arguments})

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that draws on the user's code, if there is any."""
        return self.code.run(function, *arguments) if self.code else function(*arguments)


def untraceable(count: int, traces: Callable[[list[int]], Any]) -> list[int]:
    """Which of a method's numbers it needs as plain Python, to set a shape or to take a branch.

    `traces(slots)` tells whether the method can be traced with these numbers fixed.
    """
    if traces([]):
        return []
    fixed = list(range(count))
    for slot in range(count):
        if traces(rest := [each for each in fixed if each != slot]):
            fixed = rest
    return fixed


class TemplateMaker:
    """Makes one run's template, and collects its numbers, its functions and its columns."""

    def __init__(self, constants: Constants, key: str) -> None:
        self.constants, self.key = constants, key
        self.numbers: list[int | float] = []
        self.own: list[Plugin] = []
        self.columns: dict[str, Any] = {}

    def template(self, function: Any, arguments: Mapping[str, Value], at: str = "") -> Template:
        check = _check_own_arguments if any(own_plugins(function)) else _check_arguments
        check(function, tuple(arguments), f"{self.key}.{at}".rstrip("."))
        # Sorted, so that the order of a config's keys changes no trace.
        lifted = tuple((k, self._lift(arguments[k], at + k)) for k in sorted(arguments))
        return Template(self._lift(function, at), lifted)

    def _lift(self, value: Any, column: str, listed: bool = False) -> Any:
        """A value that is `listed`, in a list or a mapping, has no column of its own."""
        if isinstance(value, Plugin) and value.origin is not None:
            self.own.append(value)
            return Own(len(self.own) - 1)
        if isinstance(value, Formula):
            resolved = self.constants.resolve(value)
            if column == "learning_rate" and not listed:
                _check_rate(value, resolved, self.constants.steps)
            value = _whole(resolved)
        if isinstance(value, Curve):
            return Schedule(value.shape, tuple(self._lift(x, column, True) for x in value.numbers))
        if isinstance(value, Call):
            return self.template(value.function, value.arguments, f"{column}.")
        if isinstance(value, tuple):
            return tuple(self._lift(x, f"{column}.{i}", True) for i, x in enumerate(value))
        if isinstance(value, Pairs):
            return self._pairs(value, column)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return value
        if not listed:
            # optax's schedules call their step sizes init_value, peak_value and so on.
            if value < 0 and column.startswith("learning_rate.") and column.endswith("value"):
                raise InputError(f"{value:g} is negative. {_RATE_RULE}", f"{self.key}.{column}")
            self.columns[column] = value
        self.numbers.append(value)
        return Slot(len(self.numbers) - 1)

    def _pairs(self, pairs: Pairs, column: str) -> Pairs:
        """A key is compiled in, since a traced number cannot be one."""
        items: dict[Any, Any] = {}
        for written, item in pairs.items:
            key = _whole(self.constants.resolve(written) if type(written) is Formula else written)
            if key in items:
                raise InputError(f"two of its keys are {key}.", f"{self.key}.{column}")
            items[key] = self._lift(item, f"{column}.{key}", True)
        return Pairs(tuple(items.items()))


def _whole(value: Any) -> Any:
    """An int where a float is one, so that it can set a shape."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if whole else value


def _at_step(function: Callable[..., Any], dtype: Any, *arguments: Any, **named: Any) -> Any:
    """Given an integer count, optax's schedules would compute in float32."""
    count = arguments[0] if len(arguments) == 1 else None
    if isinstance(count, Array) and jnp.issubdtype(count.dtype, jnp.integer) and not count.ndim:
        arguments = (count.astype(dtype),)
    return function(*arguments, **named)


def _check_own_arguments(function: Any, names: tuple[str, ...], key: str) -> None:
    loaded = function.load() if isinstance(function, Plugin) else function
    parameters = inspect.signature(loaded).parameters.values()
    check_arguments(parameters, names, key, METHOD_KEYS if key.count(".") == 1 else ())


# The signatures of gdlab's and optax's functions never change.
_check_arguments = lru_cache(maxsize=256)(_check_own_arguments)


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
