"""Newton's method, damped by a line search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import needs, quadratic, search
from gdlab.methods.base import Method, Step, Turn
from gdlab.model import curvature
from gdlab.model.problem import Problem

# With more weights than this, the Hessian is never formed.
WIDEST_HESSIAN = 1024
# Products with a formed Hessian read no data, so an l1 step can afford many.
MOST_CHEAP_PRODUCTS = 20_000


class State(NamedTuple):
    point: search.Point
    idle: Array
    promised: Array  # by the latest step


def newton() -> Method:
    """w ← w - η H⁻¹g, where η is 1 unless a line search finds that too long or too short."""

    def init(weights: Array, problem: Problem) -> State:
        needs.smooth_loss(problem, "newton")
        return State(
            search.evaluate(problem, weights),
            jnp.zeros((), int),
            jnp.array(jnp.inf, weights.dtype),
        )

    def step(state: State, turn: Turn) -> Step:
        needs.all_rows(turn, "newton")
        problem, start = turn.problem, state.point
        noise = search.rounding(problem, start.value)
        direction, readings = _direction(problem, state, noise)
        point, trials = search.wolfe(problem, start, direction, noise)
        promised = -search.slope_along(problem, start, direction)
        state = State(point, search.count_idle(state.idle, promised, noise), promised)
        return Step(point.weights, state, readings + trials - (turn.t > 0))

    return Method(
        init, step, solved=lambda state: state.idle >= 3, takes_l1=True, random=False, splits_rows=True,
        scratch=lambda size: 5 * size * (size if size <= WIDEST_HESSIAN else 2),
    )  # fmt: skip


def _direction(problem: Problem, state: State, noise: Array) -> tuple[Array, Array | float]:
    """The step that minimises the quadratic model, and the passes that finding it took."""
    weights, value, gradient = start = state.point
    # Solving more exactly as the end nears keeps the convergence faster than linear.
    accuracy = jnp.nan_to_num(jnp.abs(state.promised / value) ** 0.25).clip(1e-3, 0.3)
    scale, formed = jnp.ones_like(weights), weights.size <= WIDEST_HESSIAN
    if formed:
        matrix = curvature.hessian(problem, weights)
        scale = quadratic.scales(jnp.diagonal(matrix).reshape(weights.shape))
        product = lambda v: (matrix @ v.ravel()).reshape(v.shape)  # noqa: E731
        direction, products = quadratic.solve_directly(matrix, scale, gradient, noise), 0
    else:
        if problem.rows is not None:
            scale = quadratic.scales(curvature.hessian_diagonal(problem, weights))
        product = curvature.hessian_operator(problem, weights)
        # A run with l1 skips this, but others in its group may have none.
        smooth = gradient if problem.l1 is None else gradient * (problem.l1 == 0)
        direction, products = quadratic.solve_iteratively(product, scale, smooth, accuracy)
    if problem.l1 is not None:
        limits = (
            (accuracy / 100, MOST_CHEAP_PRODUCTS) if formed else (accuracy, quadratic.MOST_PRODUCTS)
        )
        proximal = quadratic.solve_proximally(problem, start, product, scale, *limits)
        direction, products = search.choose(problem.l1 > 0, proximal, (direction, products))
    return direction, 1 if formed else 1 + products
