"""Newton's method, damped by a line search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import descent, quadratic
from gdlab.methods.base import Method, Step, Turn
from gdlab.model import curvature
from gdlab.model.problem import Problem

# With more weights than this, the Hessian is never formed.
WIDEST_HESSIAN = 1024


class State(NamedTuple):
    point: descent.Point
    idle: Array
    promised: Array  # by the latest step


def newton() -> Method:
    """w ← w - η H⁻¹g, where η is 1 unless a line search finds that too long or too short."""

    def init(weights: Array, problem: Problem) -> State:
        descent.require_smooth(problem, "newton")
        return State(
            descent.evaluate(problem, weights),
            jnp.zeros((), int),
            jnp.array(jnp.inf, weights.dtype),
        )

    def step(state: State, turn: Turn) -> Step:
        descent.require_all_rows(turn, "newton")
        problem, start = turn.problem, state.point
        noise = descent.rounding(problem, start.value)
        direction, readings = _direction(problem, state, noise)
        point, trials = descent.search(problem, start, direction, noise)
        promised = -descent.slope_along(problem, start, direction)
        state = State(point, descent.count_idle(state.idle, promised, noise), promised)
        return Step(point.weights, state, readings + trials - (turn.t > 0))

    return Method(
        init, step, solved=lambda state: state.idle >= 3, random=False, splits_rows=True,
        scratch=lambda size: 5 * size * (size if size <= WIDEST_HESSIAN else 2),
    )  # fmt: skip


def _direction(problem: Problem, state: State, noise: Array) -> tuple[Array, Array | float]:
    """The step that minimises the quadratic model, and the passes that finding it took."""
    weights, value, gradient = state.point
    if weights.size <= WIDEST_HESSIAN:
        return quadratic.solve_directly(curvature.hessian(problem, weights), gradient, noise), 1
    scale = jnp.ones_like(weights)
    if problem.rows is not None:
        scale = quadratic.scales(curvature.hessian_diagonal(problem, weights))
    # Solving more exactly as the end nears keeps the convergence faster than linear.
    accuracy = jnp.nan_to_num(jnp.abs(state.promised / value) ** 0.25).clip(1e-3, 0.3)
    product = curvature.hessian_operator(problem, weights)
    direction, products = quadratic.solve_iteratively(product, scale, gradient, accuracy)
    return direction, products + 1
