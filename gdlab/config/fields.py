"""The kinds of value that a config's keys take, and the reading of one key as a sweep."""

import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdlab.config import formulas, sweeps
from gdlab.config.formulas import Formula
from gdlab.config.plugins import Plugin
from gdlab.config.settings import Call, Pairs, own_plugins
from gdlab.config.sweeps import Choice, Sweep
from gdlab.errors import InputError, unknown_name

Check = Callable[[Any, str], Any]  # (one value as written, its dotted key) -> the value to use

_YES_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def expected(what: str, value: Any, key: str) -> InputError:
    shown = {None: "nothing", True: "true", False: "false"}
    found = shown[value] if value is None or isinstance(value, bool) else reprlib.repr(value)
    return InputError(f"expected {what}, not {found}.", key)


def section(value: Any, key: str, valid: Collection[str] | None = None) -> dict[str, Any]:
    """A mapping, whose keys are all among the valid ones if those are given."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise expected("a section of `key: value`", value, key)
    for name in value:
        if valid is not None and name not in valid:
            raise InputError(unknown_name("key", name, valid), f"{key}.{name}".lstrip("."))
    return value


def flag(value: Any, key: str) -> bool:
    if not isinstance(value, bool | str) or str(value).lower() not in _YES_NO:
        raise expected("true or false", value, key)
    return _YES_NO[str(value).lower()]


def text(value: Any, key: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise expected("text", value, key)
    return str(value)


def word(*valid: str) -> Check:
    def check(value: Any, key: str) -> str:
        if not isinstance(value, str):
            raise expected(f"one of {', '.join(map(repr, valid))}", value, key)
        if value not in valid:
            raise InputError(unknown_name("value", value, valid), key)
        return value

    return check


def list_of(check: Check) -> Check:
    """A list as one value; a lone item is a list of one."""
    return lambda value, key: tuple(
        check(item, key) for item in (value if isinstance(value, list) else [value])
    )


@dataclass(frozen=True)
class Number:
    """A finite number in a range, or a formula over the given names."""

    least: float = -math.inf
    most: float = math.inf
    whole: bool = False
    names: tuple[str, ...] = ()

    def __call__(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            formula = formulas.parse(value, self.names, key)
            if formula.names:
                return formula
            value = formula.resolve({})
        what = "a whole number" if self.whole else "a number"
        if type(value) not in (int, float) or not abs(value) < 1e308:
            raise expected(what, value, key)
        if self.whole and value != int(value):
            raise expected(what, value, key)
        if value < self.least:
            raise expected(f"{what} of at least {self.least:,}", tidy(value), key)
        if value > self.most:
            raise expected(f"{what} of at most {self.most:,}", tidy(value), key)
        return int(value) if self.whole else float(value)


@dataclass(frozen=True)
class Field:
    check: Check
    default: Any = None
    takes_list: bool = False  # then only a list of lists is a sweep
    # Reads a mapping that is no range, from (mapping, key, column).
    nested: Callable[[dict[str, Any], str, str], Sweep] | None = None

    def sweep(self, value: Any, key: str, column: str) -> Sweep:
        """The values that a key takes; `column` is its name in results."""
        if not isinstance(value, list):
            return self._item(value, key, column)
        if self.takes_list and not any(isinstance(item, list) for item in value):
            return self._item(value, key, column)
        if not value:
            raise InputError("an empty list sweeps over nothing.", key)
        if any(isinstance(item, dict) for item in value):
            return sweeps.chained([self._item(item, key, column) for item in value])
        return Sweep(len(value), lambda: [self._choice(item, key, column) for item in value])

    def _item(self, value: Any, key: str, column: str) -> Sweep:
        if isinstance(value, dict) and not self.takes_list:
            has_ends = any(isinstance(value.get(scale), list) for scale in sweeps.SCALES)
            if self.nested and ("use" in value or not (has_ends or "num" in value)):
                return self.nested(value, key, column)
            return self._range(value, key, column)
        return sweeps.single(self._choice(value, key, column))

    def _choice(self, value: Any, key: str, column: str) -> Choice:
        value = self.default if value is None else value
        if value is None:
            return Choice(None, {})
        value = self.check(value, key)
        return Choice(value, {column: tidy(value)}, frozenset(own_plugins(value)))

    def _range(self, value: dict[str, Any], key: str, column: str) -> Sweep:
        section(value, key, (*sweeps.SCALES, "num"))
        scale = "log" if "log" in value else "linear"
        ends = value.get(scale)
        if set(value) != {scale, "num"} or not isinstance(ends, list) or len(ends) != 2:
            raise expected("{log: [first, last], num: count}, or the same with linear", value, key)
        count = Number(1, whole=True)(value["num"], f"{key}.num")
        first, last = (self.check(end, key) for end in ends)
        for end in (first, last):
            if not (isinstance(end, Formula) or type(end) in (int, float) and abs(end) < 1e300):
                raise expected("finite numbers as the ends of a range", end, key)
            if scale == "log" and not isinstance(end, Formula) and end <= 0:
                raise expected("ends above 0 for a log range", tidy(end), key)
        whole = isinstance(self.check, Number) and self.check.whole

        def choices() -> Iterable[Choice]:
            points: list[Any]
            if isinstance(first, Formula) or isinstance(last, Formula):
                points = sweeps.spaced_formulas(scale, str(first), str(last), count)
            else:
                points = sweeps.spaced(scale, first, last, count)
                points = [round(point) for point in points] if whole else points
            return [self._choice(point, key, column) for point in points]

        return Sweep(count, choices)


def read_fields(
    fields: Mapping[str, Field], values: Mapping[str, Any], key: str, prefix: str = ""
) -> dict[str, Sweep]:
    """A sweep for each field of the section at `key`, with columns named prefix + field."""
    return {
        name: field.sweep(values.get(name), f"{key}.{name}".lstrip("."), prefix + name)
        for name, field in fields.items()
    }


def tidy(value: Any) -> Any:
    """A value for JSON, in one spelling: 1.0 is 1."""
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple | list):
        return [tidy(item) for item in value]
    if isinstance(value, dict):
        return {name: tidy(item) for name, item in value.items()}
    if isinstance(value, Call):
        if not value.arguments and isinstance(value.function, str):
            return value.function
        return tidy(Pairs((("use", value.function), *sorted(value.arguments.items()))))
    if isinstance(value, Pairs):  # as text, since a column holds no mapping
        return "{" + ", ".join(f"{tidy(key)}: {tidy(item)}" for key, item in value.items) + "}"
    if isinstance(value, Formula):
        return value.text
    if isinstance(value, Plugin | Path):
        return value.name
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
