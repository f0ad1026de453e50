"""The scripts that a practised JAX user would write: optax's loss, jit, vmap and scan."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)


def with_ones(X: Any) -> np.ndarray:
    return np.c_[np.ones(X.shape[0]), X if isinstance(X, np.ndarray) else X.toarray()]


def reshuffled(
    n: int, seeds: int, epochs: int, records: int, size: int, seed: int | None = 0
) -> np.ndarray:
    """Batches of row numbers, as (seeds, records, steps, size)."""
    steps = epochs * n // (size * records)
    orders = np.tile(np.arange(n, dtype=np.int32), (seeds, epochs, 1))
    rows = np.random.default_rng(seed).permuted(orders, axis=2).reshape(seeds, -1)
    return rows[:, : records * steps * size].reshape(seeds, records, steps, size)


def loss(w: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
    return optax.sigmoid_binary_cross_entropy(X @ w, y).mean()


@partial(jax.jit, static_argnums=(3, 4))
def gd(X: jax.Array, y: jax.Array, rates: jax.Array, steps: int, records: int) -> jax.Array:
    """Each rate's loss at evenly spaced steps, after the start."""

    def train(rate: jax.Array) -> jax.Array:
        def step(w: jax.Array, _: None) -> tuple[jax.Array, None]:
            return w - rate * jax.grad(loss)(w, X, y), None

        def stretch(w: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            w = jax.lax.scan(step, w, length=steps // records)[0]
            return w, loss(w, X, y)

        return jax.lax.scan(stretch, jnp.zeros(X.shape[1], X.dtype), length=records)[1]

    return train(rates[0])[None] if len(rates) == 1 else jax.vmap(train)(rates)


def sgd_steps(X: jax.Array, y: jax.Array, rate: Any, w: jax.Array, batches: jax.Array) -> jax.Array:
    def step(w: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
        return w - rate * jax.grad(loss)(w, X[rows], y[rows]), None

    return jax.lax.scan(step, w, batches)[0]


@jax.jit
def sgd(X: jax.Array, y: jax.Array, rates: jax.Array, batches: jax.Array) -> jax.Array:
    """The loss for each seed, rate and record. `batches` is (seeds, records, steps, size)."""

    def train(rate: jax.Array, batches: jax.Array) -> jax.Array:
        def stretch(w: jax.Array, batches: jax.Array) -> tuple[jax.Array, jax.Array]:
            w = sgd_steps(X, y, rate, w, batches)
            return w, loss(w, X, y)

        return jax.lax.scan(stretch, jnp.zeros(X.shape[1], X.dtype), batches)[1]

    return jax.vmap(jax.vmap(train, (0, None)), (None, 0))(rates, batches)


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, 0, 0, 0, None))
def epochs_until_still(
    X: jax.Array, y: jax.Array, w: jax.Array, moving: jax.Array, orders: jax.Array, rate: float
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """Single-row SGD over these epochs, for each data set, until an epoch moves w by under 0.01."""

    def step(w: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
        return w - rate * jax.grad(loss)(w, X[row], y[row]), None

    def epoch(state: tuple[jax.Array, jax.Array], order: jax.Array) -> Any:
        w, moving = state
        after = jax.lax.scan(step, w, order)[0]
        return (jnp.where(moving, after, w), moving & (jnp.linalg.norm(after - w) >= 0.01)), moving

    return jax.lax.scan(epoch, (w, moving), orders)
