"""Whether a config's keys suit the function that they are passed to."""

from collections.abc import Callable, Collection, Iterable
from inspect import Parameter, signature
from typing import Any

from gdlab.errors import InputError, unknown_name

_STEP_SIZES = ("lr", "eta", "step_size")


def check_arguments(
    parameters: Collection[Parameter], names: Collection[str], key: str, others: Iterable[str]
) -> None:
    """Tells a mistake in the config from a TypeError in the user's code, which is left alone.

    `others` are the keys of the section at `key` that gdlab takes for itself.
    """
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        valid = [each.name for each in named]
        for name in names:
            if name not in valid:
                message = unknown_name("key", name, [*valid, *others])
                if name in _STEP_SIZES and key.startswith("methods"):
                    message += " The step size is `learning_rate`."
                raise InputError(message, f"{key}.{name}")
    for each in named:
        if each.default is each.empty and each.name not in names:
            raise InputError(f"this function needs `{each.name}`.", key)


def check_penalty_arguments(function: Callable[..., Any], names: Collection[str]) -> None:
    """The first parameter takes the weights, and the others these numbers."""
    parameters = list(signature(function).parameters.values())[1:]
    check_arguments(parameters, names, "model.penalty", ["use"])
