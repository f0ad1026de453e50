"""Looks a constraint over, for configs and for `make_problem` alike."""

from inspect import signature
from typing import Any

from gdlab.config.arguments import check_arguments
from gdlab.errors import InputError
from gdlab.model.constraints import KEY, check_numbers, projection_of
from gdlab.model.own_functions import check_projection
from gdlab.model.penalties import Penalty


def check_constraint(constraint: Penalty, weights: Any) -> None:
    """Whether its projection takes such weights and its numbers, and gives weights back."""
    project, numbers = projection_of(constraint), constraint.numbers
    parameters = list(signature(project).parameters.values())
    if not parameters:
        raise InputError("a projection takes the weights, and this one takes nothing.", KEY)
    check_arguments(parameters[1:], numbers, KEY, ["use"])
    if constraint.vertex:
        check_numbers(numbers)
    else:
        check_projection(lambda weights: project(weights, **numbers), weights)
