"""Looks a user's loss, objective or penalty over before anything trains with it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError
from gdlab.model.penalties import Penalty

NEAR_ZERO = 2.0**-40


def check_loss(function: Callable[..., Any]) -> None:
    five = jax.ShapeDtypeStruct((5,), float)
    if (shape := getattr(jax.eval_shape(function, five, five), "shape", None)) != five.shape:
        message = f"a loss returns one value for each row, but for 5 rows this gave shape {shape}."
        raise InputError(message, "model.loss")


def check_objective(function: Callable[..., Any], size: int) -> None:
    value = jax.eval_shape(function, jax.ShapeDtypeStruct((size,), float))
    if (shape := getattr(value, "shape", None)) != ():
        raise InputError(f"an objective returns a scalar, not shape {shape}.", "model.objective")


def check_penalty(penalty: Penalty, weights: Any) -> None:
    """`weights` need only have the shape and dtype."""
    value = jax.eval_shape(lambda weights: penalty.function(weights, **penalty.numbers), weights)
    if (shape := getattr(value, "shape", None)) != ():
        found = repr(value) if shape is None else f"shape {shape}"
        raise InputError(f"a penalty returns a scalar, not {found}.", "model.penalty")


def check_projection(project: Callable[[Array], Any], weights: Any) -> None:
    """`weights` need only have the shape and dtype."""
    if (shape := getattr(jax.eval_shape(project, weights), "shape", None)) != weights.shape:
        message = f"a projection returns weights of shape {weights.shape}, not {shape}."
        raise InputError(message, "model.constraint")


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
        message = f"this penalty has a kink at 0, where its gradient is NaN. {advice}"
        raise InputError(message, "model.penalty")
    return replace(penalty, has_kink=True) if kink else penalty
