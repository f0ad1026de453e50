"""The built-in network's formula, for NumPy and JAX alike, so that predicting needs no JAX."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import pi, sqrt
from typing import Any

# Each takes the array library and the inputs.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, z: xp.tanh(z),
    "relu": lambda xp, z: xp.where(z <= 0, 0, z),
    "sigmoid": lambda xp, z: (1 + xp.tanh(z / 2)) / 2,
    "softplus": lambda xp, z: xp.logaddexp(z, 0),
    "gelu": lambda xp, z: z * (1 + xp.tanh(sqrt(2 / pi) * (z + 0.044715 * z**3))) / 2,
}


def widths_of(hidden: Any) -> tuple[Any, ...]:
    """One width stands for one layer."""
    return tuple(hidden) if isinstance(hidden, list | tuple) else (hidden,)


def forward(xp: Any, activation: str, layers: Sequence[dict[str, Any]], X: Any) -> Any:
    for layer in layers[:-1]:
        X = ACTIVATIONS[activation](xp, X @ layer["kernel"] + layer["bias"])
    return X @ layers[-1]["kernel"] + layers[-1]["bias"]


def unflattened(weights: Any, widths: Sequence[int]) -> list[dict[str, Any]]:
    """The layers between these widths, from the features' to the scores'."""
    layers = []
    for inputs, units in pairwise(widths):
        size = (1 + inputs) * units
        matrix, weights = weights[:size].reshape(-1, units), weights[size:]
        layers.append({"bias": matrix[0], "kernel": matrix[1:]})
    return layers
