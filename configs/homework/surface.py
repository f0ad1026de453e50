import jax.numpy as jnp
from jax import Array


def error(w: Array) -> Array:
    u, v = w
    return (u * jnp.exp(v) - 2 * v * jnp.exp(-u)) ** 2
