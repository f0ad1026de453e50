"""BFGS, with its estimate of the inverse Hessian as a matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import needs, search
from gdlab.methods.base import Method, Step, Turn
from gdlab.model.problem import Problem, norm

MOST_WEIGHTS = 4096


class BfgsState(NamedTuple):
    point: search.Point
    inverse: Array  # for the flattened weights


def bfgs() -> Method:
    """w ← w - η B g, then B ← (I - ρ s yᵀ) B (I - ρ y sᵀ) + ρ s sᵀ, where ρ = 1/s·y.

    s and y are the changes of the weights and of the gradient, and η is 1 unless that fails the
    Wolfe conditions. The first step tries a length of 1, and B then starts from s·y/y·y times the
    identity. Nocedal and Wright, "Numerical Optimization", 2006. It cannot be differentiated.

    >>> result = gdlab.train(problem, bfgs(), steps=20)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def init(weights: Array, problem: Problem) -> BfgsState:
        needs.smooth_loss(problem, "bfgs")
        needs.few_weights(weights, MOST_WEIGHTS, "bfgs", "lbfgs")
        point = search.evaluate(problem, weights)
        length = norm(point.gradient)
        identity = jnp.eye(weights.size, dtype=weights.dtype)
        return BfgsState(point, identity / jnp.where(length > 0, length, 1))

    def step(state: BfgsState, turn: Turn) -> Step:
        needs.all_rows(turn, "bfgs")
        start, inverse = state
        direction = -(inverse @ start.gradient.ravel()).reshape(turn.weights.shape)
        noise = search.rounding(turn.problem, start.value)
        point, trials = search.wolfe(turn.problem, start, direction, noise)
        s, y = (point.weights - start.weights).ravel(), (point.gradient - start.gradient).ravel()
        state = BfgsState(point, _updated(inverse, s, y, turn.t == 0))
        rate = norm(s) / jnp.where(direction.any(), norm(direction), 1)
        # The loop counts one pass, which at the first step is the starting gradient's.
        return Step(point.weights, state, trials - (turn.t > 0), {"step_size": rate})

    return Method(
        init, step, random=False, splits_rows=True, evaluated=lambda state: state.point[1:]
    )


def _updated(inverse: Array, s: Array, y: Array, first: Array) -> Array:
    """The rule multiplied out, so that it needs no product of two matrices."""
    rho = 1 / (s @ y)
    scale = jnp.where(first, (s @ y) / (y @ y) / inverse[0, 0], 1)
    image = scale * (inverse @ y)
    u = rho * ((1 + rho * (y @ image)) / 2 * s - image)
    # Without positive curvature the result would not be positive definite.
    scale, u = search.choose((rho > 0) & jnp.isfinite(u).all(), (scale, u), (1, 0))
    return scale * inverse + jnp.outer(u, s) + jnp.outer(s, u)
