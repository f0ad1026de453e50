"""The keys under `model`, which pose the problem."""

from collections.abc import Mapping
from dataclasses import replace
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
    tidy,
    word,
)
from gdlab.config.formulas import OF_DATA, OF_MODEL
from gdlab.config.plugins import Plugin, find_function, find_plugin
from gdlab.config.settings import Call, ModelSpec
from gdlab.config.sweeps import Choice, Sweep
from gdlab.errors import InputError
from gdlab.model.layers import ACTIVATIONS
from gdlab.results.conventions import OPTIONAL_KEYS

STARTS = ("zeros", "normal", "least_squares")


def model_fields(folder: Path) -> dict[str, Field]:
    call = Field(partial(_bare_call, folder), nested=partial(_call_sweep, folder))
    network = Field(
        lambda value, key: Call(_network_function(folder, value, key), {}),
        nested=partial(_network_sweep, folder),
    )
    return {
        "loss": Field(lambda value, key: find_function(value, folder, key), "cross_entropy"),
        "objective": Field(lambda value, key: find_plugin(value, folder, key)),
        "l2": Field(Number(0, names=OF_DATA), 0),
        "l1": Field(Number(0, names=OF_MODEL), 0),
        "penalty": call,
        "constraint": call,
        "network": network,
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
        if chosen["network"]:
            check_beside_a_network(chosen)
        return ModelSpec(**chosen)

    # A method's own argument may have such a name, so these columns have the section's name too.
    optional = {
        name: _unless_false(fields.pop(name).sweep(values.get(name), key, key))
        for key in OPTIONAL_KEYS
        for name in [key.removeprefix("model.")]
    }
    return sweeps.crossed(read_fields(fields, values, "model") | optional, build)


def check_beside_a_network(model: Mapping[str, Any]) -> None:
    """Refuses the other keys that a network cannot honour."""
    own_biases = "a network has its own biases, which are penalised like its other weights."
    refusals = {
        "objective": (None, "an objective takes the place of a network; give one."),
        "convex": (False, "the optimum is solved for only for linear models, not a network."),
        "init": ("zeros", "a network starts where its own `init` says. Remove this key."),
        "intercept": (True, f"{own_biases} Remove this key."),
        "penalize_intercept": (False, f"{own_biases} Remove this key."),
    }
    for name, (default, message) in refusals.items():
        if model.get(name, default) != default:
            raise InputError(message, f"model.{name}")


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


class _Widths(Number):
    """A number, or a list of them. A list of one is that number."""

    def __call__(self, value: Any, key: str) -> Any:
        widths = list_of(super().__call__)(value, key)
        return widths[0] if len(widths) == 1 else widths


_MLP = {"hidden": Field(_Widths(1, whole=True)), "activation": Field(word(*ACTIVATIONS), "tanh")}


def _network_sweep(folder: Path, values: dict[str, Any], key: str, column: str) -> Sweep:
    if values.get("use") is None or isinstance(values["use"], list):
        raise expected("{use: mlp or FUNCTION, ...}, or a list of those", values, key)
    use = Field(partial(_network_function, folder))
    fields = {name: Field(_as_written) for name in values if name != "use"}
    fields |= _MLP if values["use"] == "mlp" else {}
    parts = {"use": use.sweep(values["use"], f"{key}.use", column)}
    parts |= read_fields(fields, values, key, f"{column}.")
    return sweeps.crossed(parts, lambda chosen: Call(chosen.pop("use"), chosen))


def _network_function(folder: Path, value: Any, key: str) -> str | Plugin:
    """Results know the built-in by its name, so a user's function of that name gets another."""
    found = find_function(value, folder, key)
    clashes = isinstance(found, Plugin) and found.name == "mlp"
    return replace(found, name="own_mlp") if clashes else found  # type: ignore[type-var]


def _as_written(value: Any, key: str) -> Any:
    """An argument of the user's network. A whole number is an int, so that it can set a shape."""
    if isinstance(value, list):
        return list_of(_as_written)(value, key)
    if not isinstance(value, bool | int | float | str):
        raise expected("a number, a word, true or false, or a list of those", value, key)
    return tidy(value)


def _start(value: Any, key: str) -> str | tuple[float, ...]:
    if value == []:
        raise expected("at least one weight", value, key)
    return (word(*STARTS) if isinstance(value, str) else list_of(Number()))(value, key)
