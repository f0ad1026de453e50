"""Newton's method, damped by a line search."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs, preconditioning, quadratic, search
from gdlab.methods.base import Method, Step, Turn
from gdlab.methods.preconditioning import WIDEST_HESSIAN, Basis
from gdlab.model import curvature
from gdlab.model.batching import any_run
from gdlab.model.features.dense import Dense
from gdlab.model.problem import Problem

# Products with a formed Hessian read no data, so an l1 step can afford many.
MOST_CHEAP_PRODUCTS = 20_000
# A sample pays where a Hessian costs many gradients, and is good where rows far outnumber weights.
NARROWEST_SAMPLED = 32
FEWEST_ROWS_PER_WEIGHT = 1000


class NewtonState(NamedTuple):
    point: search.Point
    idle: Array
    promised: Array  # by the latest step
    sampling: Array | None  # None where no run of this shape samples
    basis: Basis
    column_sizes: Array | None  # only where it preconditions


def newton(subsample: bool = True, precondition: bool | None = None) -> Method:
    """w ← w - η H⁻¹g, where η is 1 unless a line search finds that too long or too short.

    On tall dense data H comes from a sample of the rows, for as long as that makes fast progress.
    With `precondition`, H is formed along directions that tell nearly collinear columns apart.

    Args:
        subsample: False always takes H from all rows.
        precondition: By default, True where the problem's columns are ill-conditioned.

    >>> result = gdlab.train(problem, newton())
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.switches(subsample=subsample, precondition=precondition or False)

    def init(weights: Array, problem: Problem) -> NewtonState:
        needs.no_network(problem, "newton")
        needs.smooth_loss(problem, "newton")
        needs.no_proximal_penalty_but_l1(problem, "newton")
        preconditions = "newton" in problem.defeats if precondition is None else precondition
        samples = subsample and not preconditions
        sampling = _worth_sampling(problem, weights.size) if samples else None
        promised = jnp.array(jnp.inf, weights.dtype)
        point, idle = search.evaluate(problem, weights), jnp.zeros((), int)
        basis, sizes = preconditioning.prepare(problem, weights, preconditions)
        return NewtonState(point, idle, promised, sampling, basis, sizes)

    def step(state: NewtonState, turn: Turn) -> Step:
        needs.all_rows(turn, "newton")
        problem, start, sampling = turn.problem, state.point, state.sampling
        noise = search.rounding(problem, start.value)
        noise += preconditioning.cancellation(state.column_sizes, start.weights)
        direction, readings = _direction(turn, state, noise)
        direction = without_drift(problem, direction)
        point, trials = search.wolfe(problem, start, direction, noise)
        promised = -search.slope_along(problem, start, direction)
        if sampling is not None:
            # Far from the optimum, progress is slow with all rows too.
            fast = promised < state.promised / 4
            far = promised > jnp.abs(start.value) / 100
            sampling &= ((trials == 1) & (fast | far)) | (promised <= noise)
        idle = search.count_idle(state.idle, promised, noise)
        state = state._replace(point=point, idle=idle, promised=promised, sampling=sampling)
        # The loop counts one pass, which at the first step is the starting gradient's.
        return Step(point.weights, state, readings + trials - (turn.t > 0))

    return Method(
        init,
        step,
        solved=lambda state: state.idle >= 3,
        takes_l1=True,
        random=False,
        splits_rows=True,
        scratch=_scratch,
        evaluated=lambda state: state.point[1:],
    )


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


def _direction(turn: Turn, state: NewtonState, noise: Array) -> tuple[Array, Any]:
    """The move that minimises the quadratic model, and the passes that finding it took."""
    problem, basis = turn.problem, state.basis
    if problem.l1 is None or basis.axes is None:
        return _direction_in(basis, turn, state, noise)
    # The whitened directions mix the weights, which proximal steps cannot take.
    centring = preconditioning.centring(problem, turn.weights)
    proximal, readings = _direction_in(centring, turn, state, noise)
    whole, shortened = _keeping_zeros(turn, state, noise)
    moves = jnp.stack([whole, shortened, proximal])
    values = lax.map(lambda move: problem.objective(turn.weights + move), moves)
    best = jnp.where(problem.l1 > 0, jnp.nanargmin(values), 0)
    return moves[best], jnp.where(problem.l1 > 0, readings + 1 + len(moves), 1)


def _keeping_zeros(turn: Turn, state: NewtonState, noise: Array) -> tuple[Array, Array]:
    """Newton's move of the non-zero weights, where l1 is smooth, and its part up to the first zero.

    Proximal steps find which weights are zero, but crawl along nearly collinear columns.
    """
    problem, weights = turn.problem, turn.weights
    assert problem.l1 is not None
    penalty = problem.l1 * problem.penalised(jnp.ones_like(weights))
    held = ((penalty > 0) & (weights == 0)).reshape(len(weights), -1).any(axis=1)
    smooth = problem.keeping(*problem.penalties.keys() - {"l1"})
    point = state.point._replace(gradient=state.point.gradient + penalty * jnp.sign(weights))
    basis = preconditioning.whitening(smooth, weights, ~held)
    move, _ = _direction_in(
        basis, replace(turn, problem=smooth), state._replace(point=point), noise
    )
    to_zero = jnp.where((penalty > 0) & (weights * move < 0), -weights / move, jnp.inf)
    length = jnp.minimum(to_zero.min(), 1)
    return move, jnp.where(to_zero == length, -weights, length * move)


def _direction_in(basis: Basis, turn: Turn, state: NewtonState, noise: Array) -> tuple[Array, Any]:
    start = state.point._replace(gradient=basis.slopes(state.point.gradient))
    # Solving more exactly as the end nears keeps the convergence faster than linear.
    accuracy = jnp.nan_to_num(jnp.abs(state.promised / start.value) ** 0.25).clip(1e-3, 0.3)
    if turn.weights.size <= WIDEST_HESSIAN:
        matrix, passes = _hessian(turn, basis, state.sampling)
        step = _by_matrix(turn.problem, start, matrix, accuracy, noise)
    else:
        step, passes = _by_products(turn.problem, start, basis, accuracy)
    return basis.move(step), passes


def _by_matrix(
    problem: Problem, start: search.Point, matrix: Array, accuracy: Array, noise: Array
) -> Array:
    scale = quadratic.scales(jnp.diagonal(matrix).reshape(start.weights.shape))
    step = quadratic.solve_directly(matrix, scale, start.gradient, noise)
    if problem.l1 is None:
        return step
    proximal, _ = quadratic.solve_proximally(
        problem,
        start,
        lambda v: (matrix @ v.ravel()).reshape(v.shape),
        scale,
        accuracy / 100,
        MOST_CHEAP_PRODUCTS,
    )
    return jnp.where(problem.l1 > 0, proximal, step)


def _by_products(
    problem: Problem, start: search.Point, basis: Basis, accuracy: Array
) -> tuple[Array, Array]:
    weights, _, gradient = start
    scale = jnp.ones_like(weights)
    if problem.rows is not None:
        scale = quadratic.scales(curvature.hessian_diagonal(problem, weights, basis.means))
    product = basis.product(problem, weights)
    # Where a group has runs with and without l1, each solver stops at once for the other kind.
    smooth = gradient if problem.l1 is None else gradient * (problem.l1 == 0)
    step, products = quadratic.solve_iteratively(product, scale, smooth, accuracy)
    if problem.l1 is not None:
        found = quadratic.solve_proximally(problem, start, product, scale, accuracy)
        step, products = search.choose(problem.l1 > 0, found, (step, products))
    return step, 1 + products


def _hessian(turn: Turn, basis: Basis, sampling: Array | None) -> tuple[Array, Any]:
    problem, weights = turn.problem, turn.weights
    if not basis.is_identity:
        return basis.hessian(problem, weights), 1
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


def without_drift(problem: Problem, direction: Array) -> Array:
    """Softmax ignores what all classes share, so unless penalised that part is only rounding."""
    if direction.ndim == 1 or problem.penalties.keys() - {"l2", "l1"}:
        return direction
    shared = direction.mean(axis=1, keepdims=True)
    penalty = sum(each for each in (problem.l2, problem.l1) if each is not None)
    return direction - (shared - (penalty > 0) * problem.penalised(shared))
