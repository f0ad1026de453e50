"""Looks a user's penalty over before anything trains with it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError
from gdlab.model.penalties import Penalty

KEY = "model.penalty"
NEAR_ZERO = 2.0**-40


def check_value(penalty: Penalty, weights: Any) -> None:
    """`weights` need only have the shape and dtype."""
    value = jax.eval_shape(lambda weights: penalty.function(weights, **penalty.numbers), weights)
    if (shape := getattr(value, "shape", None)) != ():
        found = repr(value) if shape is None else f"shape {shape}"
        raise InputError(f"a penalty returns a scalar, not {found}.", KEY)


def at_zero(penalty: Penalty, zeros: Array) -> tuple[Array, Array]:
    """Whether its gradient jumps at zero weights, where runs start, and whether it is NaN there."""
    slope = jax.grad(penalty)
    direction = np.random.default_rng(0).uniform(0.5, 1, zeros.shape).astype(zeros.dtype)
    jump = jnp.abs(slope(NEAR_ZERO * direction) - slope(-NEAR_ZERO * direction)).max(initial=0)
    kink = jump > 1e-3 * jnp.abs(slope(direction)).max(initial=0)
    return kink, kink & jnp.isnan(slope(zeros)).any()


def judged(penalty: Penalty, kink: Any, undefined: Any) -> Penalty:
    """The penalty, marked with what `at_zero` found."""
    if undefined:
        advice = "Give it a proximal map, as gdlab.Penalty(function, proximal_map)."
        raise InputError(f"this penalty has a kink at 0, where its gradient is NaN. {advice}", KEY)
    return replace(penalty, has_kink=True) if kink else penalty
