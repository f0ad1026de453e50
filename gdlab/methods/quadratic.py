"""Minimising Newton's model of the objective, g·s + s·Hs/2, with or without an l1 penalty."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve

from gdlab.methods.search import Point, choose, slope_along
from gdlab.model.hints import FOR_CPU
from gdlab.model.problem import Problem

Product = Callable[[Array], Array]
MOST_PRODUCTS = 250


def scales(diagonal: Array) -> Array:
    """Each weight's curvature, by which the solvers undo the features' units.

    The classes of a feature share one, so that steps keep the sum of their weights.
    """
    size = jnp.abs(diagonal)
    size = size if size.ndim == 1 else size.mean(axis=1, keepdims=True) + 0 * size
    return jnp.where(size > jnp.finfo(size.dtype).tiny ** 0.5, size, 1)


def in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, makes a batch of runs call LAPACK one at a time.

    A batched call waits for XLA's thread pool, and hangs if every device's thread does so at once.
    """
    return sequential_vmap(function) if FOR_CPU.value else function


def solve_directly(matrix: Array, scale: Array, gradient: Array, noise: Array) -> Array:
    """-H⁻¹g by Cholesky's method, with the diagonal raised until H is positive definite."""
    units = lax.rsqrt(scale).ravel()
    scaled, right = units[:, None] * matrix * units, -units * gradient.ravel()
    least = jnp.asarray(jnp.finfo(matrix.dtype).eps ** 0.8, matrix.dtype)

    def factorise(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = 10 * loop[0]
        raised = scaled + damping * jnp.eye(len(matrix), dtype=matrix.dtype)
        return damping, in_turn(partial(lax.linalg.cholesky, symmetrize_input=False))(raised)

    damping, factor = lax.while_loop(
        lambda loop: ~jnp.isfinite(loop[1][-1, -1]) & (loop[0] < 1e30),
        factorise,
        (least / 10, jnp.full_like(scaled, jnp.nan)),
    )
    solve = in_turn(lambda factor, right: cho_solve((factor, True), right))
    step = solve(factor, right)
    # Along dependent columns the step is rounding error over the damping. This takes that out.
    damped = damping * solve(factor, step)
    harmless = right @ damped <= noise + right @ step / 1000
    return (units * jnp.where(harmless, step - damped, step)).reshape(gradient.shape)


class _ConjugateState(NamedTuple):
    products: Array
    size: Array  # the residual's squared norm, in the scaled units
    step: Array
    residual: Array
    direction: Array


def solve_iteratively(
    product: Product, scale: Array, gradient: Array, accuracy: Array
) -> tuple[Array, Array]:
    """The same by conjugate gradients, until the residual has shrunk by `accuracy`.

    Also returns the number of products.
    """
    first_size = jnp.vdot(gradient, gradient / scale)
    damping = jnp.finfo(gradient.dtype).eps ** 0.8

    def unfinished(state: _ConjugateState) -> Array:
        return (state.products < MOST_PRODUCTS) & (state.size > accuracy**2 * first_size)

    def iterate(state: _ConjugateState) -> _ConjugateState:
        direction = state.direction
        bent = product(direction) + damping * scale * direction
        curvature = jnp.vdot(direction, bent)
        length = state.size / jnp.abs(curvature)
        residual = state.residual - length * bent
        # A direction that curves downwards still descends, and is the last.
        size = jnp.where(curvature > 0, jnp.vdot(residual, residual / scale), 0)
        following = residual / scale + size / state.size * direction
        step = state.step + length * direction
        return _ConjugateState(state.products + 1, size, step, residual, following)

    zeros = jnp.zeros_like(gradient)
    first = _ConjugateState(jnp.zeros((), int), first_size, zeros, -gradient, -gradient / scale)
    last = lax.while_loop(unfinished, iterate, first)
    return last.step, last.products


class _Move(NamedTuple):
    step: Array
    bent: Array  # H step


class _ProximalState(NamedTuple):
    done: Array
    products: Array
    age: Array  # the steps since the momentum was last dropped
    bound: Array  # on the scaled curvature
    least: Array  # the model's value at `now`
    now: _Move
    before: _Move


def solve_proximally(
    problem: Problem,
    start: Point,
    product: Product,
    scale: Array,
    accuracy: Array,
    most: int = MOST_PRODUCTS,
) -> tuple[Array, Array]:
    """The same with the l1 penalty added, by accelerated proximal steps with restarts."""
    weights, _, gradient = start

    def proximal(origin: _Move, bound: Array) -> Array:
        rate = 1 / (bound * scale)
        return problem.prox(weights + origin.step - rate * (gradient + origin.bent), rate) - weights

    def iterate(state: _ProximalState) -> _ProximalState:
        age, bound = state.age, state.bound
        pull = (age / (age + 3)).astype(weights.dtype)
        ahead = _Move(*(a + pull * (a - b) for a, b in zip(state.now, state.before, strict=True)))
        step = proximal(ahead, bound)
        new, move = _Move(step, product(step)), step - ahead.step
        length = jnp.vdot(move, scale * move)
        too_long = jnp.vdot(move, new.bent - ahead.bent) > bound * length
        slope, curvature = slope_along(problem, start, step), jnp.vdot(step, new.bent)
        value = slope + curvature / 2
        better = (value < state.least) & (slope < 0)
        finished = (bound**2 * length <= enough) | (curvature < 0)
        moved = state._replace(age=age + 1, least=value, now=new, before=state.now)
        stayed = state._replace(age=jnp.where(too_long, age, 0), bound=bound * (1 + too_long))
        done = ~too_long & jnp.where(better, finished, age == 0)
        chosen = choose(better & ~too_long, moved, stayed)
        return chosen._replace(done=done, products=state.products + 1)

    zero, one = jnp.zeros((), int), jnp.ones((), weights.dtype)
    origin = _Move(jnp.zeros_like(weights), jnp.zeros_like(weights))
    enough = accuracy**2 * jnp.sum(scale * proximal(origin, one) ** 2)
    assert problem.l1 is not None
    first = _ProximalState(jnp.equal(problem.l1, 0), zero, zero, one, 0 * one, origin, origin)
    last = lax.while_loop(lambda state: ~state.done & (state.products < most), iterate, first)
    return last.now.step, last.products
