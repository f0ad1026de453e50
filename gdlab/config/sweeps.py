"""Sweeps: the values that a key takes, counted before any is made, and crossed with each other."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

SCALES = ("log", "linear")
_MULTIPLE = re.compile(r"(\d*\.?\d+(?:[eE][-+]?\d+)?)((?: ?[*/] ?[A-Za-z]+)+)")


class Choice(NamedTuple):
    value: Any
    written: dict[str, Any]  # column name -> the value as written
    plugins: frozenset[Any] = frozenset()  # the user's functions in it


@dataclass(frozen=True)
class Sweep:
    size: int
    choices: Callable[[], Iterable[Choice]]


def single(choice: Choice) -> Sweep:
    return Sweep(1, lambda: [choice])


def chained(sweeps: Sequence[Sweep]) -> Sweep:
    return Sweep(
        sum(sweep.size for sweep in sweeps),
        lambda: [choice for sweep in sweeps for choice in sweep.choices()],
    )


def crossed(sweeps: Mapping[str, Sweep], build: Callable[[dict[str, Any]], Any] = dict) -> Sweep:
    """Every combination, the last key varying fastest; `build` makes a value of each."""

    def choices() -> Iterable[Choice]:
        fixed = {name: next(iter(s.choices())) for name, s in sweeps.items() if s.size == 1}
        swept = {name: sweep.choices() for name, sweep in sweeps.items() if sweep.size > 1}
        base = _combine(Choice({}, {}), fixed, fixed.values())
        for combination in itertools.product(*swept.values()):
            values, written, plugins = _combine(base, swept, combination)
            yield Choice(build(values), written, plugins)

    return Sweep(math.prod(sweep.size for sweep in sweeps.values()), choices)


def _combine(base: Choice, names: Iterable[str], choices: Iterable[Choice]) -> Choice:
    values, written, plugins = base.value.copy(), base.written.copy(), base.plugins
    for name, choice in zip(names, choices, strict=True):
        values[name] = choice.value
        written.update(choice.written)
        if choice.plugins:
            plugins |= choice.plugins
    return Choice(values, written, plugins)


def distinct(sweep: Sweep, name: Callable[[Any], str] = lambda value: "") -> Sweep:
    """Makes the choices, once each: two that are written alike and named alike are one."""
    made: dict[Any, Choice] = {}
    for choice in sweep.choices():
        spelling = repr(sorted(choice.written.items()))
        made.setdefault((spelling, choice.plugins, name(choice.value)), choice)
    choices = list(made.values())
    return Sweep(len(choices), lambda: choices)


def spaced(scale: str, first: float, last: float, count: int) -> list[float]:
    """Points from first to last. Rounded, so that a 0.01 here is the 0.01 that a user types."""
    if count == 1:
        return [first]
    shares = [index / (count - 1) for index in range(1, count - 1)]
    if scale == "log":
        low, high = math.log10(first), math.log10(last)
        inner = [float(f"{10 ** (low + share * (high - low)):.14g}") for share in shares]
    else:
        digits = 13 - math.floor(math.log10(max(abs(first), abs(last)) or 1))
        inner = [round(first + share * (last - first), digits) + 0.0 for share in shares]
    return [first, *inner, last]


def spaced_formulas(scale: str, first: str, last: str, count: int) -> list[str]:
    """The same between two formulas. From `0.1/L` to `10/L`, each point is a number over L."""
    low, high = _MULTIPLE.fullmatch(first), _MULTIPLE.fullmatch(last)
    if low and high and low[2] == high[2] and float(low[1]) * float(high[1]) > 0:
        return [f"{x:.14g}{low[2]}" for x in spaced(scale, float(low[1]), float(high[1]), count)]
    form = "({0})*(({1})/({0}))^{2}" if scale == "log" else "({0}) + {2}*(({1}) - ({0}))"
    inner = [form.format(first, last, share) for share in spaced("linear", 0, 1, count)[1:-1]]
    return [first, *inner, last][:count]
