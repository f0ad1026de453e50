"""The keys under `model`, which pose the problem."""

from functools import partial
from pathlib import Path
from typing import Any

from gdlab.config import sweeps
from gdlab.config.fields import (
    Field,
    Number,
    expected,
    flag,
    list_of,
    read_fields,
    section,
    word,
)
from gdlab.config.formulas import OF_DATA, OF_MODEL
from gdlab.config.plugins import find_function, find_plugin
from gdlab.config.settings import Call, ModelSpec
from gdlab.config.sweeps import Sweep
from gdlab.errors import InputError
from gdlab.results.conventions import PENALTY_KEY

STARTS = ("zeros", "normal", "least_squares")


def model_fields(folder: Path) -> dict[str, Field]:
    return {
        "loss": Field(lambda value, key: find_function(value, folder, key), "cross_entropy"),
        "objective": Field(lambda value, key: find_plugin(value, folder, key)),
        "l2": Field(Number(0, names=OF_DATA), 0),
        "l1": Field(Number(0, names=OF_MODEL), 0),
        "penalty": Field(partial(_bare_penalty, folder), nested=partial(_penalty_sweep, folder)),
        "intercept": Field(flag, True),
        "reduction": Field(word("mean", "sum"), "mean"),
        "init": Field(_start, "zeros", takes_list=True),
    }


def model_sweep(value: Any, folder: Path) -> Sweep:
    fields = model_fields(folder)
    values = section(value, "model", fields)
    starts = values.get("init")
    if isinstance(starts, list) and any(start in STARTS for start in starts):
        fields["init"] = Field(_start, "zeros")  # words cannot be weights, so this is a sweep
    if values.get("objective") is not None and values.get("loss") not in (None, "cross_entropy"):
        raise InputError("an objective takes the place of the loss; give one.", "model.loss")

    def build(chosen: dict[str, Any]) -> ModelSpec:
        if chosen["objective"] and isinstance(chosen["init"], str):
            message = "with an objective, list the starting weights, as in `init: [1, 1]`."
            raise InputError(message, "model.init")
        return ModelSpec(**chosen)

    # A method's own argument may be named `penalty`, so this column has the section's name too.
    penalty = fields.pop("penalty").sweep(values.get("penalty"), PENALTY_KEY, PENALTY_KEY)
    return sweeps.crossed(read_fields(fields, values, "model") | {"penalty": penalty}, build)


def _bare_penalty(folder: Path, value: Any, key: str) -> Call:
    return Call(find_function(value, folder, key), {})


def _penalty_sweep(folder: Path, values: dict[str, Any], key: str, column: str) -> Sweep:
    if values.get("use") is None:
        raise expected("{use: NAME or FUNCTION, ...}", values, key)
    use = Field(lambda value, key: find_function(value, folder, key))
    parts = {"use": use.sweep(values["use"], f"{key}.use", column)}
    numbers = {name: Field(Number(names=OF_DATA)) for name in values if name != "use"}
    parts |= read_fields(numbers, values, key, f"{column}.")
    return sweeps.crossed(parts, lambda chosen: Call(chosen.pop("use"), chosen))


def _start(value: Any, key: str) -> str | tuple[float, ...]:
    if value == []:
        raise expected("at least one weight", value, key)
    return (word(*STARTS) if isinstance(value, str) else list_of(Number()))(value, key)
