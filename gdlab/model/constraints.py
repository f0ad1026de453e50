"""Constraints: convex sets of weights, as penalties whose proximal map is the projection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer

from gdlab.errors import InputError, unknown_name
from gdlab.model.penalties import Penalty

KEY = "model.constraint"


@dataclass(frozen=True)
class Projection:
    """A projection as a proximal map. Unlike closures, equal ones share compiled programs."""

    function: Callable[..., Array]

    def __call__(self, weights: Array, rate: Any, /, **numbers: Any) -> Array:
        return self.function(weights, **numbers).astype(weights.dtype)


@dataclass(frozen=True)
class _Indicator:
    """0 in the set, up to rounding, and infinity outside it."""

    project: Projection

    def __call__(self, weights: Array, /, **numbers: Any) -> Array:
        weights, numbers = lax.stop_gradient((weights, numbers))
        distance = jnp.abs(self.project(weights, 1, **numbers) - weights).max(initial=0)
        slack = np.sqrt(jnp.finfo(weights.dtype).eps) * jnp.abs(weights).max(initial=1)
        return jnp.where(distance > slack, jnp.inf, 0)


def _constraint(
    function: Callable[..., Array], vertex: Callable[..., Array] | None = None
) -> Penalty:
    return Penalty(_Indicator(Projection(function)), Projection(function), vertex=vertex)


def _projections() -> Any:
    from optax import projections  # slow to import

    return projections


def l2_ball(weights: Array, radius: Array) -> Array:
    """‖w‖₂ ≤ radius"""
    # The norm has no derivative at 0, so a point inside is kept away from it.
    inside = jnp.sum(jnp.square(weights)) <= radius**2
    moved = _projections().projection_l2_sphere(jnp.where(inside, 1, weights), radius)
    return jnp.where(inside, weights, moved)


def _l2_vertex(gradient: Array, radius: Array) -> Array:
    length = jnp.linalg.norm(gradient.ravel())
    return -radius * gradient / jnp.where(length > 0, length, 1)


def l1_ball(weights: Array, radius: Array) -> Array:
    """‖w‖₁ ≤ radius"""
    return _projections().projection_l1_ball(weights.ravel(), radius).reshape(weights.shape)


def _l1_vertex(gradient: Array, radius: Array) -> Array:
    steepest = jnp.arange(gradient.size).reshape(gradient.shape) == jnp.abs(gradient).argmax()
    return jnp.where(steepest, -radius * jnp.sign(gradient), 0)


def box(weights: Array, radius: Any = np.inf, lower: Any = -np.inf, upper: Any = np.inf) -> Array:
    """|w| ≤ radius and lower ≤ w ≤ upper, for each weight."""
    return _projections().projection_box(
        weights, jnp.maximum(lower, -radius), jnp.minimum(upper, radius)
    )


def _box_vertex(gradient: Array, **numbers: Any) -> Array:
    if not is_bounded(numbers):
        raise InputError("a box that is open on one side has no vertex there. Bound both.", KEY)
    return box(jnp.where(gradient == 0, 0, -jnp.inf * gradient), **numbers)


def is_bounded(numbers: Mapping[str, Any]) -> bool:
    """Whether a built-in set with these numbers is."""
    return "radius" in numbers or numbers.keys() >= {"lower", "upper"}


CONSTRAINTS = {
    "l2_ball": _constraint(l2_ball, _l2_vertex),
    "l1_ball": _constraint(l1_ball, _l1_vertex),
    "box": _constraint(box, _box_vertex),
}


def as_constraint(given: Any) -> Penalty:
    """What `model.constraint` uses: a name, or a projection `f(weights, **numbers)`."""
    if isinstance(given, Penalty):
        raise InputError("a constraint is a projection. A gdlab.Penalty goes in `penalty`.", KEY)
    if callable(given):
        return _constraint(given)
    if not isinstance(given, str) or given not in CONSTRAINTS:
        others = "Your own is a projection f(weights, **numbers)."
        raise InputError(f"{unknown_name('constraint', given, CONSTRAINTS)} {others}", KEY)
    return CONSTRAINTS[given]


def projection_of(constraint: Penalty) -> Callable[..., Array]:
    assert isinstance(constraint.proximal_map, Projection)
    return constraint.proximal_map.function


def check_numbers(numbers: Mapping[str, Any]) -> None:
    """Refuses the numbers of a built-in set that leave it empty, or make it no constraint."""
    if not numbers:
        raise InputError("a box needs `radius`, `lower` or `upper`.", KEY)
    numbers = {k: x for k, x in numbers.items() if not isinstance(x, Tracer)}
    for name, value in numbers.items():
        if np.isnan(value).any() or (
            name == "radius" and not np.all((value > 0) & (value < np.inf))
        ):
            wanted = "a finite number above 0" if name == "radius" else "a number"
            raise InputError(f"expected {wanted}, not {value}.", f"{KEY}.{name}")
    radius = numbers.get("radius", np.inf)
    lower = np.maximum(numbers.get("lower", -np.inf), -radius)
    if np.any(lower > np.minimum(numbers.get("upper", np.inf), radius)):
        raise InputError("this box is empty: its lower bound is above its upper one.", KEY)
