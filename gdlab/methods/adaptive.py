"""Gradient descent at a step size that it chooses from what it sees, and reports as `step_size`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn, no_state
from gdlab.model.problem import Problem, norm


def stochastic_polyak(
    learning_rate: Rate, c: Array | float = 0.5, minimum: Array | float = 0.0
) -> Method:
    """w ← w - min((f(w) - f*)/(c ‖g‖²), η) g, with f and g on this step's rows.

    This is SPSmax of Loizou, Vaswani, Laradji and Lacoste-Julien, AISTATS 2021.

    Args:
        learning_rate: η, the largest step size. Theory allows any.
        c: Theory gives 1/2 for a strongly convex f.
        minimum: f*, a lower bound on every batch's objective.

    >>> result = gdlab.train(problem, stochastic_polyak(1.0), steps=200, batch_size=6)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.positive(c=c)
    needs.numbers(minimum=minimum)

    def step(state: None, turn: Turn) -> Step:
        gap, largest = jnp.maximum(turn.value - minimum, 0), turn.rate(learning_rate)
        divisor = c * jnp.vdot(turn.gradient, turn.gradient)
        return _descend(turn, _ratio(gap, divisor, gap < largest * divisor, largest))

    return Method(no_state, step, random=False, splits_rows=True, batch_size=1)


def clipped_sgd(learning_rate: Rate, threshold: Array | float = 1.0) -> Method:
    """w ← prox(w - η min(1, threshold/‖g‖) g), where g is the gradient on this step's rows.

    Zhang, He, Sra and Jadbabaie, ICLR 2020. The proximal map takes the shortened step size, so that
    clipping does not strengthen a penalty.

    Args:
        learning_rate: η, for which theory gives 1/(2 Lmax).
        threshold: The length to which a longer gradient is cut.

    >>> result = gdlab.train(problem, clipped_sgd(1.0, 0.1), steps=200, batch_size=6)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.positive(threshold=threshold)

    def step(state: None, turn: Turn) -> Step:
        # In these units the squares of a huge gradient do not overflow. `norm` would be slower.
        unit = float(jnp.finfo(turn.weights.dtype).tiny) ** 0.25
        scaled = turn.gradient * (unit / threshold)
        kept = unit * lax.rsqrt(jnp.maximum(jnp.vdot(scaled, scaled), unit**2))
        return _descend(turn, turn.rate(learning_rate) * kept)

    return Method(no_state, step, takes_l1=True, random=False, splits_rows=True, batch_size=1)


class Previous(NamedTuple):
    """What the latest step started from, and its step size."""

    weights: Array
    gradient: Array
    rate: Array
    growth: Array  # that step size over the one before it


def adaptive_gd(learning_rate: Rate) -> Method:
    """GD at λ = min(√(1 + θ) λ', ‖s‖/(2 ‖y‖)), where λ' is the last step size and θ its growth.

    s and y are the latest changes of the weights and of the gradient. Malitsky and Mishchenko,
    ICML 2020.

    Args:
        learning_rate: The first step size. Theory allows any.

    >>> result = gdlab.train(problem, adaptive_gd(0.01), steps=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def rule(s: Array, y: Array, last: Previous, turn: Turn) -> Array:
        # A move too short to change the gradient asks for more, and no move at all for nothing.
        unmeasured = jnp.where(norm(s) > 0, 2, 1) * last.rate
        local = _ratio(norm(s), 2 * norm(y), (norm(s) > 0) & (norm(y) > 0), unmeasured)
        grown = jnp.sqrt(1 + last.growth) * last.rate
        return jnp.where(turn.t == 1, local, jnp.minimum(grown, local))

    return replace(_from_changes("adaptive_gd", learning_rate, rule), takes_l1=True)


def barzilai_borwein(learning_rate: Rate, short: bool = False) -> Method:
    """GD at s·s/s·y, where s and y are the latest changes of the weights and of the gradient.

    Barzilai and Borwein, IMA Journal of Numerical Analysis, 1988. The objective may rise, and only
    for a quadratic one is it sure to converge.

    Args:
        learning_rate: The step size at first, and wherever s·y is not positive.
        short: Takes their other step size, s·y/y·y.

    >>> result = gdlab.train(problem, barzilai_borwein(1.0), steps=20)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.switches(short=short)

    def rule(s: Array, y: Array, last: Previous, turn: Turn) -> Array:
        curvature = jnp.vdot(s, y)
        above, below = (curvature, jnp.vdot(y, y)) if short else (jnp.vdot(s, s), curvature)
        return _ratio(above, below, (above > 0) & (below > 0), turn.rate(learning_rate))

    return _from_changes("barzilai_borwein", learning_rate, rule)


def _from_changes(
    name: str, first_rate: Rate, rule: Callable[[Array, Array, Previous, Turn], Array]
) -> Method:
    """GD whose step size, after the first, is `rule(s, y, last, turn)`."""

    def init(weights: Array, problem: Problem) -> Previous:
        needs.smooth_loss(problem, name)
        one = jnp.ones((), weights.dtype)
        return Previous(weights, jnp.zeros_like(weights), one, one)

    def step(last: Previous, turn: Turn) -> Step:
        needs.all_rows(turn, name)
        chosen = rule(turn.weights - last.weights, turn.gradient - last.gradient, last, turn)
        rate = jnp.where(turn.t == 0, turn.rate(first_rate), chosen)
        state = Previous(turn.weights, turn.gradient, rate, _ratio(rate, last.rate, rate > 0, 1))
        return _descend(turn, rate)._replace(state=state)

    return Method(init, step, random=False, splits_rows=True)


def _descend(turn: Turn, rate: Array) -> Step:
    weights = turn.problem.prox(turn.weights - rate * turn.gradient, rate)
    return Step(weights, info={"step_size": rate})


def _ratio(above: Array | float, below: Array, usable: Array, otherwise: Array | float) -> Array:
    """above/below where that is usable. The inner `where` keeps NaN out of the derivatives."""
    return jnp.where(usable, above / jnp.where(usable, below, 1), otherwise)
