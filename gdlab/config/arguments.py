"""Whether a config's keys suit the function that they are passed to."""

from collections.abc import Callable, Collection, Iterable, Sequence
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


def check_penalty_arguments(penalty: Any) -> None:
    """Whether a `Penalty`'s functions take the weights and its numbers."""
    parameters = list(signature(penalty.function).parameters.values())[1:]
    check_arguments(parameters, penalty.numbers, "model.penalty", ["use"])
    if penalty.proximal_map:
        check_takes(
            penalty.proximal_map,
            ("weights", "rate"),
            "a proximal map",
            "model.penalty",
            penalty.numbers,
        )


def check_takes(
    function: Callable[..., Any],
    first: Sequence[str],
    what: str,
    key: str,
    named: Iterable[str] = (),
) -> None:
    """Refuses a function that cannot be called with so many arguments, and then those named."""
    try:
        signature(function).bind(*first, **dict.fromkeys(named))
    except TypeError:
        wanted, found = ", ".join([*first, *named]), signature(function)
        raise InputError(f"{what} takes ({wanted}), but this one takes {found}.", key) from None
    except ValueError:  # it is compiled, and has no signature
        pass
