"""What a method asks of a study. A step is traced before any run, so these refuse in time."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from jax import Array

from gdlab.errors import InputError
from gdlab.methods.base import Turn
from gdlab.model.problem import Problem

TO_TAKE_PROX = "One of your own applies `problem.prox`, and says so with `takes_l1=True`."


def all_rows(turn: Turn, what: str) -> None:
    if turn.rows is not None:
        raise InputError(f"{what} needs all rows at every step. Remove this key.", "batch_size")


def data(problem: Problem, what: str) -> None:
    if problem.rows is None:
        raise InputError(f"{what} needs rows of data, and an objective has none.", "use")


def linear_scores(problem: Problem, what: str) -> None:
    data(problem, what)
    no_network(problem, what)


def no_network(problem: Problem, what: str) -> None:
    if problem.network is not None:
        advice = "Use sgd, svrg, optax.adam, or lbfgs without `precondition`."
        raise InputError(f"{what} is for linear models, not for model.network. {advice}", "use")


def smooth_loss(problem: Problem, what: str) -> None:
    if problem.loss is not None and not problem.loss.smooth:
        advice = "Write `methods: [{use: gd, learning_rate: 0.1/sqrt(1 + t)}]`."
        raise InputError(f"{what} needs a smooth loss, and this one has a kink. {advice}", "use")
    if any(each.has_kink for each in problem.penalties.values()):
        advice = (
            "Give it a proximal map, as gdlab.Penalty(function, proximal_map), and use gd or saga."
        )
        raise InputError(f"{what} needs a smooth penalty, and this one has a kink. {advice}", "use")


def no_constraint(problem: Problem, what: str) -> None:
    if problem.constraint is not None:
        advice = f"Use a proximal method, such as gd or saga. {TO_TAKE_PROX}"
        raise InputError(f"{what} cannot keep to model.constraint. {advice}", "use")


def no_proximal_penalty_but_l1(problem: Problem, what: str) -> None:
    no_constraint(problem, what)
    if problem.proximal_penalty is not None and problem.l1 is None:
        advice = "Use gd, sgd, svrg or saga."
        raise InputError(f"{what} takes no proximal penalty but l1. {advice}", "use")


def few_weights(weights: Array, most: int, what: str, instead: str) -> None:
    if weights.size > most:
        message = f"{what} forms a matrix, so takes up to {most:,} weights, not {weights.size:,}."
        raise InputError(f"{message} Use {instead}.", "use")


def numbers(**settings: Any) -> None:
    for key, value in settings.items():
        if isinstance(value, str | bool | tuple):
            raise InputError("expected a number or a formula.", key)


def chances(**settings: Any) -> None:
    _within(settings, lambda x: 0 < x <= 1, "a chance above 0 and at most 1")


def positive(**settings: Any) -> None:
    _within(settings, lambda x: x > 0, "a number above 0")


def not_negative(**settings: Any) -> None:
    _within(settings, lambda x: x >= 0, "a number of at least 0")


def _within(settings: dict[str, Any], allows: Callable[[Any], bool], wanted: str) -> None:
    """A traced number has no value to judge."""
    numbers(**settings)
    for key, value in settings.items():
        if callable(value) or (isinstance(value, Real) and not allows(value)):
            found = "a schedule" if callable(value) else repr(value)
            raise InputError(f"expected {wanted}, not {found}.", key)


def switches(**settings: Any) -> None:
    for key, value in settings.items():
        if not isinstance(value, bool):
            raise InputError("expected true or false.", key)
