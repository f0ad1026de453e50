"""One point of a study's sweeps: everything about a run but its seed and fold."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from gdlab.data.spec import DataSpec
from gdlab.experiment.formulas import Formula
from gdlab.experiment.plugins import Plugin


@dataclass(frozen=True)
class Call:
    """A nested `{use: ...}`, such as a schedule: a function, and the arguments to call it with."""

    function: Plugin
    arguments: Mapping[str, "Value"]


Value = None | bool | int | float | str | tuple[Any, ...] | Formula | Call | Plugin


@dataclass(frozen=True)
class ModelSpec:
    loss: str | Plugin
    objective: Plugin | None
    l2: float | Formula
    l1: float | Formula
    intercept: bool
    reduction: Literal["mean", "sum"]
    init: str | tuple[float, ...]


@dataclass(frozen=True)
class MethodSpec:
    name: str
    use: str
    function: Plugin | None  # None for a built-in
    learning_rate: None | float | Formula | Call
    batch_size: None | int | Formula
    sampling: str
    arguments: Mapping[str, Value]
    key: str  # where the config has it, such as "methods.2"


@dataclass(frozen=True)
class Record:
    kind: Literal["even", "log", "every", "epoch"]
    count: int
    weights: bool


@dataclass(frozen=True)
class Setting:
    data: DataSpec | None
    model: ModelSpec
    method: MethodSpec
    steps: int | Formula | None
    epochs: float | Formula | None
    tolerance: Mapping[str, float | Formula]
    record: Record
    dtype: str
    # Flat and fit for JSON, under the runs table's column names; the method's name is not in it.
    # A default counts as written, so spelling one out changes nothing. Unset keys are left out.
    written: Mapping[str, Any]
    source_digest: str  # of all the user's code that it uses; "" if none

    @property
    def own_code(self) -> bool:
        return bool(self.source_digest)


_SHARED_KEYS = {each.name for each in fields(ModelSpec)} | {"data", "dtype", "record"}


def argument_column(name: str) -> str:
    """A method's argument in `written`, where it must not replace a study's key of that name."""
    return f"method.{name}" if name.partition(".")[0] in _SHARED_KEYS else name
