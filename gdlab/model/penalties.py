"""Penalties: terms of the objective that depend on the weights alone."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError, unknown_name

STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty:
    """A function of the weights without the intercept, and the numbers that it is called with.

    A smooth penalty needs `function` alone, and joins the gradient. One with a `proximal_map` is
    kept out of the gradient, and methods apply it through `problem.prox`.

    Args:
        function: `function(weights, **numbers)` gives a scalar.
        proximal_map: `proximal_map(weights, rate, **numbers)` gives the point v with the least
            rate × function(v) + ‖v - weights‖²/2.
        curvature: `curvature(**numbers)` bounds a smooth penalty's second derivative, for `L`.
        subgradient: `subgradient(weights, gradient, **numbers)` gives the shortest sum of the
            gradient and a subgradient, for `grad_norm`. By default that is the norm of the move
            that a proximal step of size 1 makes.
        ignores_zeros: Promises that a weight of 0 adds nothing and that the weights do not
            interact. The intercept is then masked, which is faster than slicing it off.
        has_kink: For one without a proximal map. Descent then follows a subgradient, and solvers
            and line searches refuse it. A kink at zero weights is found without being told.
        vertex: Of a constraint: `vertex(gradient, **numbers)` gives the point of the set whose
            product with the gradient is least.
        numbers: The leaves of the pytree, which can be swept and differentiated.

    >>> quartic = Penalty(lambda weights, strength: strength * jnp.sum(weights**4))
    >>> float(quartic.with_numbers(strength=0.5)(jnp.array([1.0, 2.0])))
    8.5
    """

    function: Callable[..., Array] = field(metadata=STATIC)
    proximal_map: Callable[..., Array] | None = field(default=None, metadata=STATIC)
    curvature: Callable[..., float] | None = field(default=None, metadata=STATIC)
    subgradient: Callable[..., Array] | None = field(default=None, metadata=STATIC)
    ignores_zeros: bool = field(default=False, metadata=STATIC)
    has_kink: bool = field(default=False, metadata=STATIC)
    vertex: Callable[..., Array] | None = field(default=None, metadata=STATIC)
    numbers: dict[str, Any] = field(default_factory=dict)

    def with_numbers(self, **numbers: Any) -> "Penalty":
        """The same penalty, with these numbers set."""
        return replace(self, numbers=self.numbers | numbers)

    @property
    def smooth(self) -> bool:
        return self.proximal_map is None

    def __call__(self, weights: Array, intercept: bool = False) -> Array:
        """Its value. With `intercept`, here and below, the first weight is left alone."""
        if intercept:
            weights = without_intercept(weights) if self.ignores_zeros else weights[1:]
        return jnp.asarray(self.function(weights, **self.numbers), weights.dtype)

    def prox(self, weights: Array, rate: Array | float, intercept: bool = False) -> Array:
        """The proximal map of rate × the penalty."""
        assert self.proximal_map is not None
        if intercept and not self.ignores_zeros:
            return jnp.concatenate([weights[:1], self.prox(weights[1:], rate)])
        moved = self.proximal_map(weights, rate, **self.numbers)
        return jnp.where(_penalised_mask(weights), moved, weights) if intercept else moved

    def shortest_subgradient(self, weights: Array, gradient: Array, intercept: bool) -> Array:
        """A vector that is 0 only at a minimiser, given the gradient of the smooth part."""
        if self.subgradient is None:
            return weights - self.prox(weights - gradient, 1.0, intercept)
        found = self.subgradient(weights[intercept:], gradient[intercept:], **self.numbers)
        return jnp.concatenate([gradient[:intercept], found])


def without_intercept(weights: Array) -> Array:
    """The weights with the first set to 0."""
    # A product is a third faster than a `where` in a step on one row.
    return weights * _penalised_mask(weights).astype(weights.dtype)


def _penalised_mask(weights: Array) -> Any:
    return (np.arange(len(weights)) > 0).reshape(-1, *[1] * (weights.ndim - 1))


def half_squared_norm(weights: Array, strength: Array) -> Array:
    """λ/2 ‖w‖²"""
    return strength / 2 * jnp.sum(jnp.square(weights))


def absolute_sum(weights: Array, strength: Array) -> Array:
    """λ ‖w‖₁"""
    return strength * jnp.abs(weights).sum()


def soft_threshold(weights: Array, rate: Array | float, strength: Array) -> Array:
    """Moves each weight towards 0 by rate × λ, and sets the smaller ones to exactly 0."""
    return weights - jnp.clip(weights, -rate * strength, rate * strength)


def _shortest_l1_subgradient(weights: Array, gradient: Array, strength: Array) -> Array:
    at_zero = soft_threshold(gradient, 1.0, strength)
    return jnp.where(weights == 0, at_zero, gradient + strength * jnp.sign(weights))


def saturating_sum(weights: Array, strength: Array) -> Array:
    """λ Σ w²/(1 + w²), which is smooth but not convex."""
    squares = jnp.square(weights)
    return strength * jnp.sum(squares / (1 + squares))


PENALTIES = {
    "l2": Penalty(half_squared_norm, curvature=lambda strength: strength, ignores_zeros=True),
    "l1": Penalty(
        absolute_sum, soft_threshold, subgradient=_shortest_l1_subgradient, ignores_zeros=True
    ),
    "nonconvex": Penalty(
        saturating_sum, curvature=lambda strength: 2 * abs(strength), ignores_zeros=True
    ),
}


def penalties_of(
    l2: Any = 0, l1: Any = 0, penalty: Penalty | None = None, constraint: Penalty | None = None
) -> dict[str, Penalty]:
    """A problem's penalties, by their keys under `model`."""
    penalties = {
        name: PENALTIES[name].with_numbers(strength=strength)
        for name, strength in {"l2": l2, "l1": l1}.items()
        # A JAX array counts even at 0, so that the pytree's structure does not depend on its value.
        if isinstance(strength, jax.Array) or strength
    }
    penalties |= {k: x for k, x in {"penalty": penalty, "constraint": constraint}.items() if x}
    proximal = [name for name, each in penalties.items() if not each.smooth]
    if len(proximal) > 1:
        first, last = proximal[0], proximal[-1]
        message = f"two proximal maps do not add up, so this {last} cannot go with {first}."
        raise InputError(f"{message} Write one map for both.", f"model.{last}")
    return penalties


def as_penalty(given: Any) -> Penalty:
    """What `model.penalty` uses: a name, a function or a `Penalty`."""
    if callable(given):
        return given if isinstance(given, Penalty) else Penalty(given)
    if given in ("l1", "l2"):
        raise InputError(f"this penalty has a key of its own: `{given}`.", "model.penalty")
    if not isinstance(given, str) or given not in PENALTIES:
        raise InputError(unknown_name("penalty", given, PENALTIES), "model.penalty")
    return PENALTIES[given]
