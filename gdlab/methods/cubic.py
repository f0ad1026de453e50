"""Newton's method with cubic regularisation."""

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.newton import without_drift
from gdlab.methods.preconditioning import WIDEST_HESSIAN
from gdlab.model.problem import Problem, norm


def cubic_newton(learning_rate: Rate) -> Method:
    """w ← w + the s with the least g·s + s·Hs/2 + M ‖s‖³/6, where M = 1/η.

    Nesterov and Polyak, Mathematical Programming, 2006. H may be indefinite. It cannot be
    differentiated.

    Args:
        learning_rate: η. Theory's M is the Hessian's Lipschitz constant, which for cross-entropy is
            at most 4 L √(Lmax/27).

    >>> result = gdlab.train(problem, cubic_newton(1.0), steps=20)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def init(weights: Array, problem: Problem) -> None:
        needs.smooth_loss(problem, "cubic_newton")
        needs.few_weights(weights, WIDEST_HESSIAN, "cubic_newton", "newton")

    def step(state: None, turn: Turn) -> Step:
        needs.all_rows(turn, "cubic_newton")
        values, axes = jnp.linalg.eigh(turn.problem.hessian(turn.weights))
        move = axes @ _least(values, turn.gradient.ravel() @ axes, turn.rate(learning_rate))
        move = without_drift(turn.problem, move.reshape(turn.weights.shape))
        return Step(turn.weights + move, None, 1)

    return Method(
        init, step, random=False, splits_rows=True, scratch=lambda size: size * (5 * size + 1024)
    )


def _least(values: Array, slopes: Array, rate: Array | float) -> Array:
    """The cubic model's minimiser along H's eigenvectors, given its eigenvalues in rising order.

    That is -(H + σ)⁻¹g at the σ for which its length is 2ησ, and H + σ is positive semidefinite.
    """
    eps, tiny = jnp.finfo(values.dtype).eps, jnp.finfo(values.dtype).tiny
    floor = jnp.maximum(-values[0], 0)

    def move(excess: Array) -> Array:
        return -slopes / (values + floor + excess)

    def bisect(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        too_long = norm(move(middle)) > 2 * rate * (floor + middle)
        return jnp.where(too_long, middle, low), jnp.where(too_long, high, middle)

    # σ's excess over its floor may be of any size, so the bisection is of its logarithm.
    lowest = jnp.asarray(tiny**0.5, values.dtype)
    highest = jnp.sqrt(norm(slopes) / (2 * rate)).astype(values.dtype)
    first = lowest, jnp.clip(jnp.nan_to_num(highest), lowest, 1 / lowest)
    _, excess = lax.while_loop(lambda ends: ends[1] > (1 + 8 * eps) * ends[0], bisect, first)
    found, length = move(excess), 2 * rate * (floor + excess)
    # At a saddle g has no part along the lowest eigenvector, and the missing length goes there.
    missing = length**2 - found @ found
    at_saddle = (floor > 0) & (missing > eps**0.5 * length**2)
    return found.at[0].add(jnp.sqrt(jnp.where(at_saddle, missing, 0)).astype(found.dtype))
