"""Gradient descent. With a batch size, it is stochastic gradient descent."""

import jax.numpy as jnp

from gdlab.methods.base import Method, Rate, Step, Turn, no_state
from gdlab.model.problem import norm


def gd(learning_rate: Rate) -> Method:
    """w ← prox(w - η g), where g is the gradient on this step's rows."""

    def step(state: None, turn: Turn) -> Step:
        rate = turn.rate(learning_rate)
        return Step(turn.problem.prox(turn.weights - rate * turn.gradient, rate))

    return Method(no_state, step, takes_l1=True, random=False, splits_rows=True)


def normalized_gd(learning_rate: Rate) -> Method:
    """w ← w - η g / ‖g‖: every step has length η, however small the gradient is."""

    def step(state: None, turn: Turn) -> Step:
        length = norm(turn.gradient)
        direction = turn.gradient / jnp.where(length > 0, length, 1)
        return Step(turn.weights - turn.rate(learning_rate) * direction)

    return Method(no_state, step, random=False, splits_rows=True)
