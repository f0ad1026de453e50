"""Minimising Newton's model of the objective, g·s + s·Hs/2, with or without an l1 penalty."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

Product = Callable[[Array], Array]
MOST_PRODUCTS = 250


def scales(diagonal: Array) -> Array:
    """Each weight's curvature, by which the solvers undo the features' units.

    The classes of a feature share one, so that steps keep the sum of their weights.
    """
    size = jnp.abs(diagonal)
    size = size if size.ndim == 1 else size.mean(axis=1, keepdims=True) + 0 * size
    return jnp.where(size > jnp.finfo(size.dtype).tiny ** 0.5, size, 1)


def solve_directly(matrix: Array, gradient: Array, noise: Array) -> Array:
    """-H⁻¹g by Cholesky's method, with the diagonal raised until H is positive definite."""
    units = lax.rsqrt(scales(jnp.diagonal(matrix).reshape(gradient.shape))).ravel()
    scaled, right = units[:, None] * matrix * units, -units * gradient.ravel()
    least = jnp.asarray(jnp.finfo(matrix.dtype).eps ** 0.8, matrix.dtype)

    def factorise(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = 10 * loop[0]
        raised = scaled + damping * jnp.eye(len(matrix), dtype=matrix.dtype)
        return damping, lax.linalg.cholesky(raised, symmetrize_input=False)

    damping, factor = lax.while_loop(
        lambda loop: ~jnp.isfinite(loop[1][-1, -1]) & (loop[0] < 1e30),
        factorise,
        (least / 10, jnp.full_like(scaled, jnp.nan)),
    )
    step = cho_solve((factor, True), right)
    # Along dependent columns the step is rounding error over the damping. This takes that out.
    damped = damping * cho_solve((factor, True), step)
    return (units * jnp.where(right @ damped <= noise, step - damped, step)).reshape(gradient.shape)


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
