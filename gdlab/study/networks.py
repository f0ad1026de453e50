"""Makes the network that a config or `make_problem` names."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from gdlab.config.arguments import check_arguments, check_takes
from gdlab.errors import InputError, unknown_name
from gdlab.model.network import KEY, NETWORKS, Network


def make_network(use: Any, arguments: Mapping[str, Any], outputs: int) -> Network:
    """`use` is a built-in's name, a `Network`, or a function of the arguments that gives one."""
    if not callable(use):
        if not isinstance(use, str) or use not in NETWORKS:
            raise InputError(unknown_name("network", use, NETWORKS), KEY)
        use = NETWORKS[use]
    check_arguments(signature(use).parameters.values(), arguments, KEY, ["use"])
    made = use(**arguments)
    if not (isinstance(made, Network) and callable(made.init) and callable(made.scores)):
        raise InputError("expected a gdlab.Network(init, scores) of two functions.", KEY)
    told = ["outputs"] * ("outputs" in signature(made.init).parameters)
    check_takes(made.init, ("key", "features"), "a network's init", KEY, told)
    check_takes(made.scores, ("params", "X"), "a network's scores", KEY)
    return made.with_outputs(outputs)
