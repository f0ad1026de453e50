"""Newton's method, damped by a line search."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs, quadratic, search
from gdlab.methods.base import Method, Step, Turn
from gdlab.model import curvature
from gdlab.model.batching import any_run
from gdlab.model.dense import Dense
from gdlab.model.problem import Problem

# With more weights than this, the Hessian is never formed.
WIDEST_HESSIAN = 1024
# Products with a formed Hessian read no data, so an l1 step can afford many.
MOST_CHEAP_PRODUCTS = 20_000
# A sample pays where a Hessian costs many gradients, and is good where rows far outnumber weights.
NARROWEST_SAMPLED = 32
FEWEST_ROWS_PER_WEIGHT = 1000


class State(NamedTuple):
    point: search.Point
    idle: Array
    promised: Array  # by the latest step
    sampling: Array | None  # None where no run of this shape samples


def newton(subsample: bool = True) -> Method:
    """w ← w - η H⁻¹g, where η is 1 unless a line search finds that too long or too short.

    On tall dense data H comes from a sample of the rows, for as long as that makes fast progress.
    """
    needs.switches(subsample=subsample)

    def init(weights: Array, problem: Problem) -> State:
        needs.smooth_loss(problem, "newton")
        sampling = _worth_sampling(problem, weights.size) if subsample else None
        promised = jnp.array(jnp.inf, weights.dtype)
        return State(search.evaluate(problem, weights), jnp.zeros((), int), promised, sampling)

    def step(state: State, turn: Turn) -> Step:
        needs.all_rows(turn, "newton")
        problem, start, sampling = turn.problem, state.point, state.sampling
        noise = search.rounding(problem, start.value)
        direction, readings = _direction(turn, state, noise)
        direction = _without_drift(problem, direction)
        point, trials = search.wolfe(problem, start, direction, noise)
        promised = -search.slope_along(problem, start, direction)
        if sampling is not None:
            # Far from the optimum, progress is slow with all rows too.
            fast = promised < state.promised / 4
            far = promised > jnp.abs(start.value) / 100
            sampling &= ((trials == 1) & (fast | far)) | (promised <= noise)
        state = State(point, search.count_idle(state.idle, promised, noise), promised, sampling)
        # The loop counts one pass, which at the first step is the starting gradient's.
        return Step(point.weights, state, readings + trials - (turn.t > 0))

    return Method(
        init, step, solved=lambda state: state.idle >= 3, takes_l1=True, random=False,
        splits_rows=True, scratch=_scratch, evaluated=lambda state: state.point[1:],
    )  # fmt: skip


def _scratch(size: int) -> int:
    """A few Hessians and a weighted block of rows, or else the vectors of an iterative solver."""
    return size * (5 * size + 1024 if size <= WIDEST_HESSIAN else 16)


def _worth_sampling(problem: Problem, size: int) -> Array | None:
    rows, fewest = problem.rows, FEWEST_ROWS_PER_WEIGHT * size
    if rows is None or not isinstance(rows.features, Dense) or problem.n is None:
        return None
    padded = len(rows.labels) * (1 if problem.axis is None else lax.axis_size(problem.axis))
    possible = NARROWEST_SAMPLED <= size <= WIDEST_HESSIAN and padded >= fewest
    return problem.n >= fewest if possible else None


def _direction(turn: Turn, state: State, noise: Array) -> tuple[Array, Any]:
    """The step that minimises the quadratic model, and the passes that finding it took."""
    problem, (weights, value, gradient) = turn.problem, state.point
    # Solving more exactly as the end nears keeps the convergence faster than linear.
    accuracy = jnp.nan_to_num(jnp.abs(state.promised / value) ** 0.25).clip(1e-3, 0.3)
    if weights.size <= WIDEST_HESSIAN:
        matrix, passes = _hessian(turn, state.sampling)
        scale = quadratic.scales(jnp.diagonal(matrix).reshape(weights.shape))
        direction = quadratic.solve_directly(matrix, scale, gradient, noise)
        if problem.l1 is None:
            return direction, passes
        proximal, _ = quadratic.solve_proximally(
            problem, state.point, lambda v: (matrix @ v.ravel()).reshape(v.shape), scale,
            accuracy / 100, MOST_CHEAP_PRODUCTS,
        )  # fmt: skip
        return jnp.where(problem.l1 > 0, proximal, direction), passes
    scale = jnp.ones_like(weights)
    if problem.rows is not None:
        scale = quadratic.scales(curvature.hessian_diagonal(problem, weights))
    product = curvature.hessian_operator(problem, weights)
    # Where a group has runs with and without l1, each solver stops at once for the other kind.
    smooth = gradient if problem.l1 is None else gradient * (problem.l1 == 0)
    direction, products = quadratic.solve_iteratively(product, scale, smooth, accuracy)
    if problem.l1 is not None:
        found = quadratic.solve_proximally(problem, state.point, product, scale, accuracy)
        direction, products = search.choose(problem.l1 > 0, found, (direction, products))
    return direction, 1 + products


def _hessian(turn: Turn, sampling: Array | None) -> tuple[Array, Any]:
    problem, weights = turn.problem, turn.weights
    if sampling is None:
        return curvature.hessian(problem, weights), 1
    zeros = jnp.zeros((weights.size, weights.size), weights.dtype)
    sampled = lax.cond(
        any_run(sampling),
        lambda: curvature.sampled_hessian(problem, weights, turn.t),
        lambda: zeros,
    )
    exact = lax.cond(any_run(~sampling), lambda: curvature.hessian(problem, weights), lambda: zeros)
    return search.choose(sampling, (sampled, 1 / curvature.STRIDE), (exact, 1))


def _without_drift(problem: Problem, direction: Array) -> Array:
    """Softmax ignores what all classes share, so unless penalised that part is only rounding."""
    if direction.ndim == 1:
        return direction
    shared = direction.mean(axis=1, keepdims=True)
    penalty = sum(each for each in (problem.l2, problem.l1) if each is not None)
    return direction - (shared - (penalty > 0) * problem.penalised(shared))
