"""One point of a study's sweeps: everything about a run but its seed and fold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gdlab.config.formulas import Formula
from gdlab.config.plugins import Plugin
from gdlab.config.solvers import Solver, library_of
from gdlab.data.spec import DataSpec
from gdlab.engine.budget import Recording
from gdlab.results.conventions import MODEL_KEYS


@dataclass(frozen=True)
class Call:
    """A nested `{use: ...}`, such as a schedule: a function, and the arguments to call it with."""

    function: Plugin | str  # only one under `model` may be a built-in's name
    arguments: Mapping[str, "Value"]


@dataclass(frozen=True)
class Pairs:
    """An argument that is a mapping, such as a schedule's steps and their factors."""

    items: tuple[tuple[Any, Any], ...]


Value = None | bool | int | float | str | tuple[Any, ...] | Formula | Call | Pairs | Plugin


def own_plugins(value: Any) -> Iterator[Plugin]:
    """The user's functions in a value."""
    match value:
        case Plugin() if value.origin is not None:
            yield value
        case Call(function, arguments):
            yield from own_plugins((function, *arguments.values()))
        case Pairs(items):
            yield from own_plugins(items)
        case tuple():
            for item in value:
                yield from own_plugins(item)


@dataclass(frozen=True)
class ModelSpec:
    loss: str | Plugin
    objective: Plugin | None
    l2: float | Formula
    l1: float | Formula
    penalty: Call | None
    constraint: Call | None
    network: Call | None
    convex: bool
    intercept: bool
    penalize_intercept: bool
    reduction: Literal["mean", "sum"]
    init: str | tuple[float, ...]


@dataclass(frozen=True)
class MethodSpec:
    name: str
    use: str
    function: Plugin | None  # None for a built-in, or for a library's solver
    learning_rate: None | float | Formula | Call | Literal["tune"]
    batch_size: None | int | Formula
    sampling: str | Plugin
    arguments: Mapping[str, Value]
    key: str  # where the config has it, such as "methods.2"

    @property
    def is_outside(self) -> bool:
        """Whether it names an outside solver. Finding that out may run the user's file."""
        if self.function is None:
            return library_of(self.use) is not None
        return self.function.origin is not None and isinstance(self.function.load(), Solver)


@dataclass(frozen=True)
class Setting:
    data: DataSpec | None
    model: ModelSpec
    method: MethodSpec
    steps: int | Formula | None
    epochs: float | Formula | None
    passes: float | Formula | None
    tolerance: Mapping[str, float | Formula]
    record: Recording
    measures: tuple[str | Plugin, ...] | None  # beyond those that every run has
    dtype: str
    # Flat and fit for JSON, under the runs table's column names; the method's name is not in it.
    # A default counts as written, so spelling one out changes nothing. Unset keys are left out.
    written: Mapping[str, Any]
    own_code: bool  # whether it names a function of the user's


def measure_name(measure: str | Plugin) -> str:
    """Its column: a function's own name, without its file."""
    return measure if isinstance(measure, str) else re.split("[:.]", measure.name)[-1]


_SHARED_KEYS = {*MODEL_KEYS, "init", "data", "dtype", "record"}


def argument_column(name: str) -> str:
    """A method's argument in `written`, where it must not replace a study's key of that name."""
    return f"method.{name}" if name.partition(".")[0] in _SHARED_KEYS else name
