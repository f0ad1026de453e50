"""The keys of a config that describe training: the methods, their budgets and what is recorded."""

import difflib
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gdlab.config import formulas, sweeps
from gdlab.config.fields import (
    Field,
    Number,
    expected,
    flag,
    list_of,
    read_fields,
    section,
    text,
    word,
)
from gdlab.config.formulas import OF_BATCH, OF_MODEL, OF_RUN
from gdlab.config.plugins import Plugin, find_function, find_plugin, is_reference
from gdlab.config.settings import Call, MethodSpec, Pairs, argument_column
from gdlab.config.solvers import as_the_library_spells_it
from gdlab.config.sweeps import Sweep
from gdlab.engine.budget import CRITERIA, DEFAULT_RECORD, Recording
from gdlab.engine.sampling import SAMPLINGS
from gdlab.errors import InputError, unknown_name

DTYPE = Field(word("float64", "float32"), "float64")

# optax's schedules need a list under these names, so there only a list of lists is a sweep.
_OPTAX_LISTS = ("schedules", "boundaries", "cosine_kwargs")

_RATE = Number(0, names=formulas.NAMES)
_BUDGETS = {
    "steps": Field(Number(0, whole=True, names=OF_BATCH)),
    "epochs": Field(Number(0, names=OF_BATCH)),
    "passes": Field(Number(0, names=OF_BATCH)),
}


def measures_sweep(value: Any, folder: Path) -> Sweep:
    """A list is one value: every run gets all of these measures."""
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        raise InputError("measures cannot be swept. Give one list.", "measures")
    field = Field(list_of(lambda item, key: find_function(item, folder, key)), takes_list=True)
    return field.sweep(value or None, "measures", "record.measures")


def record_sweep(value: Any) -> Sweep:
    if isinstance(value, list) and value:
        return sweeps.chained([record_sweep(item) for item in value])
    values = value if isinstance(value, dict) else {"even": value}
    section(values, "record", ("even", "log", "every", "weights"))
    kinds = [name for name in values if name != "weights"] or ["even"]
    if len(kinds) > 1:
        raise InputError("give only one of even, log and every.", f"record.{kinds[1]}")
    kind: Any = kinds[0]

    def count(value: Any, key: str) -> int | str:
        if kind == "every" and isinstance(value, str) and value.isalpha():
            return word("epoch")(value, key)
        return Number(1, whole=True)(value, key)

    def build(chosen: dict[str, Any]) -> Recording:
        if chosen["count"] == "epoch":
            return Recording("epoch", 1, chosen["weights"])
        return Recording(kind, chosen["count"], chosen["weights"])

    key = f"record.{kind}" if values is value else "record"
    column = "record" if kind == "even" else f"record.{kind}"
    counts = Field(count, 1 if kind == "every" else DEFAULT_RECORD)
    parts = {"count": counts.sweep(values.get(kind), key, column)}
    parts |= read_fields({"weights": Field(flag, False)}, values, "record", "record.")
    return sweeps.crossed(parts, build)


def budget_sweeps(values: dict[str, Any], key: str) -> dict[str, Sweep]:
    """Sweeps for those of steps, epochs, passes and tolerance that a section sets."""
    given = [name for name in _BUDGETS if values.get(name) is not None]
    if len(given) > 1:
        raise InputError(
            f"give {given[0]} or {given[1]}, not both.", f"{key}.{given[1]}".lstrip(".")
        )
    for name in given:
        if isinstance(values[name], list) and None in values[name]:
            raise expected("a number", None, f"{key}.{name}".lstrip("."))
    parts = read_fields(_BUDGETS, values, key) if given else {}
    if "tolerance" in values:
        at = f"{key}.tolerance".lstrip(".")
        parts["tolerance"] = _tolerance_sweep(values["tolerance"], at)
    return parts


def _tolerance_sweep(value: Any, key: str) -> Sweep:
    if isinstance(value, list) and value:
        return sweeps.chained([_tolerance_sweep(item, key) for item in value])
    named = isinstance(value, dict) and "num" not in value
    parts = {
        # An objective may be negative; a norm may not.
        name: Field(Number(-math.inf if name == "objective" else 0, names=OF_RUN)).sweep(
            limit, f"{key}.{name}" if named else key, f"tolerance.{name}"
        )
        for name, limit in (
            section(value, key, CRITERIA) if named else {"grad_norm": value}
        ).items()
    }
    return sweeps.crossed(parts, lambda chosen: {k: v for k, v in chosen.items() if v is not None})


def method_sweep(values: dict[str, Any], key: str, folder: Path) -> Sweep:
    if values.get("use") is None:
        for misspelt in difflib.get_close_matches("use", set(values) - {"use"}, n=1):
            raise InputError(unknown_name("key", misspelt, ["use"]), f"{key}.{misspelt}")
        raise InputError("a method needs `use`, as in `use: gd`.", key)
    name = None if values.get("name") is None else text(values["name"], f"{key}.name")
    argument = _argument_field(folder)
    fields = {
        "use": Field(partial(_use, folder)),
        "batch_size": Field(Number(1, whole=True, names=OF_MODEL)),
        "sampling": Field(partial(_sampling, folder), "reshuffle", nested=_sampling_with_arguments),
        "learning_rate": Field(_rate, nested=partial(_call_sweep, folder)),
    }
    own = (*fields, *_BUDGETS, "tolerance", "name")
    arguments = {
        name: argument.sweep(value, f"{key}.{name}", argument_column(name))
        for name, value in values.items()
        if name not in own
    }

    def build(chosen: dict[str, Any]) -> MethodSpec:
        use = chosen["use"]
        if use is None:
            raise expected("a method", None, f"{key}.use")
        function = use if isinstance(use, Plugin) else None
        label = function.name if function else use
        return MethodSpec(
            name or label,
            label,
            function,
            chosen["learning_rate"],
            chosen["batch_size"],
            chosen["sampling"],
            {each: chosen[each] for each in arguments},
            key,
        )

    return sweeps.crossed(read_fields(fields, values, key) | arguments, build)


def _use(folder: Path, value: Any, key: str) -> str | Plugin:
    found = find_function(value, folder, key)
    return as_the_library_spells_it(found, key) if isinstance(found, str) else found


def _sampling_with_arguments(values: dict[str, Any], key: str, column: str) -> Sweep:
    raise InputError("a sampling takes no arguments. Write its name, or FILE.py:FUNC.", key)


def _sampling(folder: Path, value: Any, key: str) -> str | Plugin:
    return find_plugin(value, folder, key) if is_reference(value) else word(*SAMPLINGS)(value, key)


def _rate(value: Any, key: str) -> Any:
    if is_reference(value):
        message = "a schedule is written {use: FUNCTION, ...}, with the function's arguments."
        raise InputError(message, key)
    return value if value == "tune" else _RATE(value, key)


def _argument_field(folder: Path) -> Field:
    """A key that gdlab passes on to the function that a method or a schedule names."""

    def check(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return tuple(check(item, key) for item in value)
        if is_reference(value):
            return find_plugin(value, folder, key)
        if isinstance(value, str) and formulas.is_arithmetic(value):
            names = formulas.NAMES if key.endswith(".momentum") else OF_RUN
            return Number(names=names)(value, key)
        if isinstance(value, dict) and "use" in value:
            arguments = {k: check(v, f"{key}.{k}") for k, v in value.items() if k != "use"}
            return Call(find_plugin(value["use"], folder, f"{key}.use"), arguments)
        if isinstance(value, dict):
            pairs = ((_mapping_key(k, key), check(v, f"{key}.{k}")) for k, v in value.items())
            return Pairs(tuple(pairs))
        if value != value:
            raise expected("a number, a formula, text, a list or a mapping", value, key)
        return value

    def nested(values: dict[str, Any], key: str, column: str) -> Sweep:
        if "use" in values:
            return _call_sweep(folder, values, key, column)
        return Field(check, takes_list=True).sweep(values, key, column)

    return Field(check, nested=nested)


def _mapping_key(name: str, key: str) -> Any:
    """A word stays a word, and the rest are numbers or formulas."""
    is_number = formulas.is_arithmetic(name) and not name.isidentifier()
    return Number(names=OF_RUN)(name, f"{key}.{name}") if is_number else name


def _call_sweep(folder: Path, values: dict[str, Any], key: str, column: str) -> Sweep:
    if values.get("use") is None:
        raise expected("{use: FUNCTION, ...} or {log: [first, last], num: count}", values, key)
    use = Field(lambda value, key: find_plugin(value, folder, key))
    parts = {"use": use.sweep(values["use"], f"{key}.use", column)}
    field, of_optax = _argument_field(folder), str(values["use"]).startswith("optax.")
    arguments = {
        name: replace(field, takes_list=of_optax and name in _OPTAX_LISTS)
        for name in values
        if name != "use"
    }
    parts |= read_fields(arguments, values, key, f"{column}.")
    return sweeps.crossed(parts, lambda chosen: Call(chosen.pop("use"), chosen))
