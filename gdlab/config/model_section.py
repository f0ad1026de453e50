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
from gdlab.config.sweeps import Choice, Sweep
from gdlab.errors import InputError
from gdlab.results.conventions import OPTIONAL_KEYS

STARTS = ("zeros", "normal", "least_squares")


def model_fields(folder: Path) -> dict[str, Field]:
    call = Field(partial(_bare_call, folder), nested=partial(_call_sweep, folder))
    return {
        "loss": Field(lambda value, key: find_function(value, folder, key), "cross_entropy"),
        "objective": Field(lambda value, key: find_plugin(value, folder, key)),
        "l2": Field(Number(0, names=OF_DATA), 0),
        "l1": Field(Number(0, names=OF_MODEL), 0),
        "penalty": call,
        "constraint": call,
        "convex": Field(flag, False),
        "intercept": Field(flag, True),
        "penalize_intercept": Field(flag, False),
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
        if chosen["objective"] and chosen["convex"]:
            raise InputError("the optimum is solved for only where there is data.", "model.convex")
        return ModelSpec(**chosen)

    # A method's own argument may have such a name, so these columns have the section's name too.
    optional = {
        name: _unless_false(fields.pop(name).sweep(values.get(name), key, key))
        for key in OPTIONAL_KEYS
        for name in [key.removeprefix("model.")]
    }
    return sweeps.crossed(read_fields(fields, values, "model") | optional, build)


def _unless_false(sweep: Sweep) -> Sweep:
    """A switch that is off counts as unset."""

    def choices() -> list[Choice]:
        return [Choice(False, {}) if each.value is False else each for each in sweep.choices()]

    return Sweep(sweep.size, choices)


def _bare_call(folder: Path, value: Any, key: str) -> Call:
    return Call(find_function(value, folder, key), {})


def _call_sweep(folder: Path, values: dict[str, Any], key: str, column: str) -> Sweep:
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
