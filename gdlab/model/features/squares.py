"""Sums over the squares of the features' entries."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from gdlab.model.features.dense import Dense
from gdlab.model.features.sparse import Sparse


def squared(features: Any) -> Any:
    """Features whose entries are the squares of those that are stored."""
    if isinstance(features, Dense):
        return Dense(features.matrix**2)
    rows, columns = (x._replace(value=x.value**2) for x in (features.rows, features.columns))
    return replace(features, rows=rows, columns=columns)


def column_squares(features: Any, factors: Array, means: Array | None = None) -> Array:
    """Σᵢ factorᵢ (xᵢⱼ - meanⱼ)² for each column j."""
    if isinstance(features, Dense):
        centred = features if means is None else Dense(features.matrix - means)
        return squared(centred).transposed_times(factors)
    shifts = [] if means is None else [means]
    if isinstance(features, Sparse) and features.shift is not None:
        shifts, features = [features.shift, *shifts], replace(features, shifts=None)
    sums = squared(features).transposed_times(factors)
    if not shifts:
        return sums
    shift = jnp.reshape(sum(shifts), (-1, *[1] * (factors.ndim - 1)))
    return sums + shift * (shift * factors.sum(0) - 2 * features.transposed_times(factors))
