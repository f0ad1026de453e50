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


def solve_iteratively(
    product: Product, scale: Array, gradient: Array, accuracy: Array
) -> tuple[Array, Array]:
    """The same by conjugate gradients, until the residual has shrunk by `accuracy`.

    Also returns the number of products.
    """
    first = jnp.vdot(gradient, gradient / scale)
    damping = jnp.finfo(gradient.dtype).eps ** 0.8

    def iterate(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        count, size, step, residual, direction = loop
        bent = product(direction) + damping * scale * direction
        curvature = jnp.vdot(direction, bent)
        length = size / jnp.abs(curvature)
        residual = residual - length * bent
        # A direction that curves downwards still descends, and is the last.
        new_size = jnp.where(curvature > 0, jnp.vdot(residual, residual / scale), 0)
        following = residual / scale + new_size / size * direction
        return count + 1, new_size, step + length * direction, residual, following

    count, _, step, _, _ = lax.while_loop(
        lambda loop: (loop[0] < MOST_PRODUCTS) & (loop[1] > accuracy**2 * first),
        iterate,
        (jnp.zeros((), int), first, jnp.zeros_like(gradient), -gradient, -gradient / scale),
    )
    return step, count


class _Move(NamedTuple):
    step: Array
    bent: Array  # H step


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

    def iterate(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        _, count, age, bound, least, now, before = loop
        pull = (age / (age + 3)).astype(weights.dtype)
        ahead = _Move(*(a + pull * (a - b) for a, b in zip(now, before, strict=True)))
        step = proximal(ahead, bound)
        new, move = _Move(step, product(step)), step - ahead.step
        length = jnp.vdot(move, scale * move)
        too_long = jnp.vdot(move, new.bent - ahead.bent) > bound * length
        slope, curvature = slope_along(problem, start, step), jnp.vdot(step, new.bent)
        better = (slope + curvature / 2 < least) & (slope < 0)
        finished = (bound**2 * length <= enough) | (curvature < 0)
        done = ~too_long & jnp.where(better, finished, age == 0)
        moved = age + 1, bound, slope + curvature / 2, new, now
        stayed = jnp.where(too_long, age, 0), bound * (1 + too_long), least, now, before
        return done, count + 1, *choose(better & ~too_long, moved, stayed)

    zero, one = jnp.zeros((), int), jnp.ones((), weights.dtype)
    origin = _Move(jnp.zeros_like(weights), jnp.zeros_like(weights))
    enough = accuracy**2 * jnp.sum(scale * proximal(origin, one) ** 2)
    first = jnp.equal(problem.l1, 0), zero, zero, one, 0 * one, origin, origin  # type: ignore[arg-type]
    _, count, *_, found, _ = lax.while_loop(lambda x: ~x[0] & (x[1] < most), iterate, first)
    return found.step, count
