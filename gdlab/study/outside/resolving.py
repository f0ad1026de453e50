"""From a method's entry to the outside solver that it names, once that is known to fit."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from gdlab.config.arguments import check_arguments
from gdlab.config.settings import MethodSpec, Setting, Value
from gdlab.engine import hosts
from gdlab.errors import InputError
from gdlab.methods.base import Method, Step, no_state
from gdlab.study.identity import revisions
from gdlab.study.identity.run_code import RunCode
from gdlab.study.identity.user_code import Code
from gdlab.study.outside import of_scipy, of_sklearn, task
from gdlab.study.posing import Posed
from gdlab.study.templates import Template, TemplateMaker

LIBRARIES: dict[str, Any] = {"sklearn": of_sklearn, "scipy": of_scipy}
# A square matrix for this many weights takes 200 MB.
MOST_WEIGHTS_SQUARED = 5000
METHOD_KEYS = ("use", "name", "steps", "epochs", "passes", "tolerance")

_version = cache(version)


def _standing_still() -> Method:
    return Method(no_state, lambda state, turn: Step(turn.weights), takes_l1=True)


# Planning asks every run for a method. With this one, a solver's runs are grouped like any others.
PLACEHOLDER = Template(_standing_still, ())


def resolve_solver(
    setting: Setting,
    posed: Posed,
    arguments: Mapping[str, Value],
    maker: TemplateMaker,
    identities: RunCode,
) -> tuple[Callable[..., Any], list[str]]:
    """The function with the config's arguments filled in, and what names its code."""
    method = setting.method
    if method.batch_size is not None or method.sampling != "reshuffle":
        key = "sampling" if method.batch_size is None else "batch_size"
        message = "an outside solver draws its own rows. Remove this key."
        raise InputError(message, f"{method.key}.{key}")
    try:
        if hosts.processes() > 1:
            raise InputError("an outside solver is timed on one host. Run it without the others.")
        task.check_model(setting.model)
        if method.function:
            function = method.function.load().function  # type: ignore[attr-defined]
            code = [identities.solver(method.function)]
        else:
            function, code = _of_library(method.use, posed)
        _check_hears_all(function, setting, posed)
    except InputError as error:
        error.key = error.key or f"{method.key}.use"
        raise
    _check_arguments(function, method, arguments)
    template = maker.template(_keywords, arguments)
    own = Code(tuple(plugin.load() for plugin in maker.own))
    return partial(function, **replace(template, code=own).call(maker.numbers, setting.dtype)), code


def _of_library(use: str, posed: Posed) -> tuple[Callable[..., Any], list[str]]:
    assert posed.case is not None
    prefix, _, name = use.partition(".")
    library, size = LIBRARIES[prefix], math.prod(posed.form.weights_shape)
    if name in library.KEEP_A_SQUARE_MATRIX and size > MOST_WEIGHTS_SQUARED:
        limit = f"at most {MOST_WEIGHTS_SQUARED:,} weights, not {size:,}"
        raise InputError(f"{use} keeps a square matrix, so it takes {limit}.")
    library.check(name, posed.case.design, posed.columns["l2"], posed.columns["l1"])
    # scikit-learn's own solvers call SciPy's.
    versions = [f"{each} {_version(each)}" for each in sorted({library.DISTRIBUTION, "scipy"})]
    return partial(library.solve, name), versions + revisions.of_builtin(use)


def _check_hears_all(function: Callable[..., Any], setting: Setting, posed: Posed) -> None:
    facts = task.facts_of(setting.model, posed)
    for name, what in task.unheard(facts, task.asked_by(function)).items():
        whose = "it" if setting.method.function else "a gdlab.Solver of your own"
        advice = f" To be told, {whose} needs a parameter `{name}`."
        raise InputError(f"{setting.method.use} cannot take {what}.{advice}")


def _check_arguments(
    function: Callable[..., Any], method: MethodSpec, arguments: Mapping[str, Value]
) -> None:
    parameters = list(inspect.signature(function).parameters.values())
    first = [each for each in parameters[:3] if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if len(first) < 3 or any(each.name in task.OFFERED for each in first):
        raise InputError("a solver's first parameters are (X, y, budget).", f"{method.key}.use")
    for name in arguments:
        if name in (*task.OFFERED, *(each.name for each in first)):
            message = "the study gives a solver this, so its entry cannot."
            raise InputError(message, f"{method.key}.{name}")
    own = [each for each in parameters[3:] if each.name not in task.OFFERED]
    check_arguments(own, arguments, method.key, METHOD_KEYS)


def _keywords(**arguments: Any) -> dict[str, Any]:
    return arguments
