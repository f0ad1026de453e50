"""The largest eigenvalue of a symmetric matrix that is known by its products."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MOST_PRODUCTS = 64


def largest_eigenvalue(product: Callable[[Array], Array], like: Array) -> Array:
    """By Lanczos's method, on vectors of this shape and dtype. It errs low, if at all."""
    first = np.random.default_rng(0).normal(size=like.shape)
    first = (first / np.linalg.norm(first)).astype(like.dtype)

    def extend(
        state: tuple[Array, Array], _: None
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        vector, back = state
        image = product(vector) - back
        along = jnp.vdot(vector, image)
        image -= along * vector
        length = jnp.sqrt(jnp.vdot(image, image))
        # Where nothing is left the search starts again, which repeats eigenvalues and adds none.
        following = jnp.where(length > 0, image / jnp.where(length > 0, length, 1), first)
        return (following, length * vector), (along, length)

    # Rounding costs the vectors their right angles, so even a small matrix gets more than its size.
    count = min(2 * like.size, MOST_PRODUCTS)
    diagonal, beside = lax.scan(extend, (jnp.asarray(first), jnp.zeros_like(like)), length=count)[1]
    lower = jnp.diag(diagonal) + jnp.diag(beside[:-1], -1)
    return jnp.linalg.eigvalsh(lower, symmetrize_input=False)[-1]
