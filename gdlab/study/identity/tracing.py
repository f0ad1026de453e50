"""A digest of what a JAX function computes: its operations, their order and their constants.

Each value is named by the operation and the values that made it. Names, comments, unused values
and the bounds of `jax.jit` therefore leave no mark.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import xxhash
from jax.extend.core import Literal

from gdlab.engine.patterns import body_of_call, opened
from gdlab.methods.seeding import is_typed_key

# These parameters change no value.
_INCIDENTAL = {"name", "weak_type", "sharding", "out_sharding", "linear", "unroll"}
_SHAPES = {"shape", "new_sizes", "slice_sizes", "limit_indices"}


class Trace:
    """`sizes` has names for lengths of axes, so that code traces alike on data of any width."""

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, sizes: dict[int, str] | None = None
    ) -> None:
        self._sizes = sizes or {}
        program, self.shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.operations: set[str] = set()
        self.digest = self._parameter(program)

    def _results(self, program: Any, arguments: Sequence[str], effects: list[str]) -> list[str]:
        """The names of a program's results. Those of its prints and checks go to `effects`."""
        jaxpr = opened(program)
        names = dict(zip(jaxpr.invars, arguments, strict=True))
        names |= zip(jaxpr.constvars, map(_constant, getattr(program, "consts", ())), strict=True)

        def name(atom: Any) -> str:
            literal = isinstance(atom, Literal)
            return _constant(atom.val, atom.aval.dtype) if literal else names[atom]

        for equation in jaxpr.eqns:
            operation, inputs = equation.primitive.name, [name(x) for x in equation.invars]
            self.operations.add(operation)
            if (inner := body_of_call(equation)) is not None:
                results = self._results(inner, inputs, effects)
            else:
                parameters = [
                    f"{key}={text}"
                    for key, value in sorted(equation.params.items())
                    if key not in _INCIDENTAL and (text := self._parameter(self._named(key, value)))
                ]
                made = _hash(operation, *parameters, *inputs)
                effects += [made] * bool(equation.effects)
                results = [f"{made}.{i}" for i in range(len(equation.outvars))]
            names |= zip(equation.outvars, results, strict=True)
        return [name(x) for x in jaxpr.outvars]

    def _named(self, key: str, value: Any) -> Any:
        return [self._sizes.get(length, length) for length in value] if key in _SHAPES else value

    def _parameter(self, value: Any) -> str:
        """Empty for one that is unset, as those that a new JAX adds usually are."""
        if hasattr(value, "eqns"):
            count, effects = len(opened(value).invars), list[str]()
            return _hash(*self._results(value, [f"in{i}" for i in range(count)], effects), *effects)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._parameter, value))})" if value else ""
        if isinstance(value, np.ndarray | jax.Array):
            return _constant(value)
        if value is None or (callable(value) and not isinstance(value, type)):
            return ""
        return re.sub(r" at 0x\w+", "", str(value))


def _constant(value: Any, dtype: Any = None) -> str:
    if is_typed_key(value):
        return _hash(str(value.dtype), _constant(jax.random.key_data(value)))
    array = np.asarray(value, dtype)
    return _hash(str(array.dtype), str(array.shape), xxhash.xxh3_64_hexdigest(array.tobytes()))


def _hash(*parts: str) -> str:
    return xxhash.xxh3_64_hexdigest(" ".join(parts).encode())
