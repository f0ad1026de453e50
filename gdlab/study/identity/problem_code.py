"""What the user's loss, objective, penalty and network compute today, found once for each `run`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from gdlab.config.arguments import check_takes
from gdlab.config.plugins import Plugin
from gdlab.config.settings import Call
from gdlab.engine.groups import Form
from gdlab.engine.programs import Jit
from gdlab.model import own_functions
from gdlab.model.losses import Loss, OwnLoss, slope_is_wrong_at_zero
from gdlab.model.network import FlatNetwork, Network, check_rows_apart
from gdlab.model.penalties import Penalty, as_penalty
from gdlab.study.identity import revisions
from gdlab.study.identity.tracing import Trace
from gdlab.study.identity.user_code import Code, identify
from gdlab.study.networks import make_network

_PENALTY_CODE = ("function", "proximal_map", "subgradient")
_penalty_at_zero = Jit(own_functions.at_zero)
_mixes_rows = Jit(FlatNetwork.mixes_rows, static=1)
_is_wrong_at_zero = Jit(slope_is_wrong_at_zero, static=1)


class ProblemCode:
    """Each answer comes with the digests and revisions that are to be part of the problem's id."""

    def __init__(self) -> None:
        self._functions: dict[Any, tuple[Code, str]] = {}
        self._wrong_at_zero: dict[Plugin, bool] = {}
        self._at_zero: dict[Any, tuple[Any, Any]] = {}
        self._networks: dict[Any, tuple[FlatNetwork, list[str]]] = {}

    def network(self, call: Call, features: int, outputs: int) -> tuple[FlatNetwork, list[str]]:
        use, arguments = call.function, {k: x for k, x in call.arguments.items() if x is not None}
        if (key := (use, repr(arguments), features, outputs)) not in self._networks:
            made = make_network(use if isinstance(use, str) else use.load(), arguments, outputs)
            flat = FlatNetwork.of(made, features, outputs)
            self._networks[key] = (flat, []) if isinstance(use, str) else _own_network(flat)
        return self._networks[key]

    def loss(self, plugin: Plugin) -> tuple[Loss, list[str]]:
        check_takes(plugin.load(), ("scores", "labels"), "a loss", "model.loss")
        code, digest = self._function(plugin, [(5,), (5,)], own_functions.check_loss)
        if plugin not in self._wrong_at_zero:
            self._wrong_at_zero[plugin] = bool(_is_wrong_at_zero(Loss(OwnLoss(code))))
        avoids = self._wrong_at_zero[plugin]
        loss, names = Loss(OwnLoss(code, avoids)), [digest, *[revisions.AVOIDS_ZERO] * avoids]
        if isinstance(given := plugin.load(), Loss):
            loss = replace(given, function=loss.function)
            names += [f"curvature {given.curvature}", *["numeric labels"] * given.numeric_labels]
        return loss, names

    def penalty(self, plugin: Plugin, numbers: dict[str, Any], form: Form) -> tuple[Penalty, str]:
        """The penalty without its numbers, and the digest of its code."""
        given = as_penalty(plugin.load())
        parts = {name: each for name in _PENALTY_CODE if (each := getattr(given, name))}
        weights, number = penalised_weights(form), jax.ShapeDtypeStruct((), form.dtype)
        shape = weights.shape

        def coded(code: Code) -> Penalty:
            own: dict[str, Any] = {name: _Part(code, i) for i, name in enumerate(parts)}
            return replace(given, **own)

        def trace(code: Code) -> list[Trace]:
            def everything(weights: Array, rate: Array, numbers: dict[str, Array]) -> Any:
                penalty = coded(code).with_numbers(**numbers)
                own_functions.check_penalty(penalty, weights)
                value = penalty(weights)
                if penalty.smooth:
                    return value, jax.jvp(jax.grad(penalty), (weights,), (weights,))
                shortest = penalty.shortest_subgradient(weights, rate * weights, False)
                return value, penalty.prox(weights, rate), shortest

            return [Trace(everything, weights, number, dict.fromkeys(numbers, number))]

        role = "model.penalty", shape, form.dtype, *numbers, *parts
        if (plugin, role) not in self._functions:
            self._functions[plugin, role] = identify(tuple(parts.values()), role, trace)
        code, digest = self._functions[plugin, role]
        if not given.smooth:
            return coded(code), digest
        if (plugin, role) not in self._at_zero:
            # With numbers of 1, so that all strengths of a sweep are judged alike.
            unit = coded(code).with_numbers(**dict.fromkeys(numbers, 1.0))
            self._at_zero[plugin, role] = _penalty_at_zero(unit, np.zeros(shape))
        return own_functions.judged(coded(code), *self._at_zero[plugin, role]), digest

    def projection(
        self, plugin: Plugin, numbers: dict[str, Any], weights: Any
    ) -> tuple[Callable[..., Array], str]:
        """`weights` need only have the shape and dtype."""

        def trace(code: Code) -> list[Trace]:
            def project(weights: Array, numbers: dict[str, Array]) -> Array:
                return _Part(code, 0)(weights, **numbers)

            number = jax.ShapeDtypeStruct((), weights.dtype)
            return [Trace(project, weights, dict.fromkeys(numbers, number))]

        role = "model.constraint", weights.shape, str(weights.dtype), *numbers
        if (plugin, role) not in self._functions:
            self._functions[plugin, role] = identify((plugin.load(),), role, trace)
        code, digest = self._functions[plugin, role]
        return _Part(code, 0), "" if plugin.origin is None else digest

    def objective(self, plugin: Plugin, size: int) -> tuple[Callable[..., Any], str]:
        return self._function(plugin, [(size,)], partial(own_functions.check_objective, size=size))

    def _function(
        self, plugin: Plugin, shapes: list[Any], check: Callable[[Code], None]
    ) -> tuple[Code, str]:
        def trace(code: Code) -> list[Trace]:
            check(code)
            traces = _with_derivatives(code, shapes, "float64")
            with suppress(Exception):  # it may be meant for float64 alone
                traces += _with_derivatives(code, shapes, "float32")
            return traces

        role = tuple(shapes)
        if (plugin, role) not in self._functions:
            code, digest = identify((plugin.load(),), role, trace)
            # optax's own functions go by their names, as its optimisers do.
            self._functions[plugin, role] = code, "" if plugin.origin is None else digest
        return self._functions[plugin, role]


def _own_network(given: FlatNetwork) -> tuple[FlatNetwork, list[str]]:
    sizes, rows = (given.features, given.outputs), 5

    def coded(code: Code) -> FlatNetwork:
        return FlatNetwork.of(Network(_Part(code, 0), _Part(code, 1)), *sizes)

    def trace(code: Code) -> list[Trace]:
        network = coded(code)
        shapes = [each.shape for each in network.shapes(rows)]
        start = Trace(network.start, jax.ShapeDtypeStruct((), "uint32"))
        return [start, *_with_derivatives(Code((network.scores,)), shapes, "float64")]

    functions = given.network.init, given.network.scores
    code, digest = identify(functions, ("model.network", sizes, given.paths), trace)
    check_rows_apart(_mixes_rows(network := coded(code)))
    return network, [f"{digest} {given.paths}"]


def penalised_weights(form: Form) -> Any:
    """The shape and dtype of the weights that a penalty or a projection is given."""
    rows, *classes = form.weights_shape
    return jax.ShapeDtypeStruct((rows - form.intercept, *classes), form.dtype)


@dataclass(frozen=True)
class _Part:
    """One of a Code's functions."""

    code: Code
    index: int

    def __call__(self, *arguments: Any, **numbers: Any) -> Any:
        return self.code.run(partial(self.code.functions[self.index], **numbers), *arguments)


def _with_derivatives(code: Code, shapes: list[Any], dtype: str) -> list[Trace]:
    """A rule of the user's own shows only in the derivatives. Methods take two."""
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    traces, function = [Trace(code, *arguments)], code
    with suppress(Exception):  # a method that needs the missing derivative will say so
        while len(traces) < 3 and traces[-1].operations & {"custom_jvp_call", "custom_vjp_call"}:
            function = _slope(function)
            traces.append(code.run(Trace, function, *arguments))
    return traces


def _slope(function: Any) -> Any:
    return jax.grad(lambda *arguments: function(*arguments).sum())
