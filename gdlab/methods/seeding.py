"""Makes the random keys in a method's state follow the run's seed, which `init` does not see."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.methods.base import Method, Step, Turn


def following_seed(method: Method) -> Method:
    """The first step folds the seed into each key. Seed 0 keeps the keys that `init` gave."""

    def step(state: Any, turn: Turn) -> Step:
        state = jax.tree.map(lambda leaf: _seeded(leaf, turn) if is_key(leaf) else leaf, state)
        return method.step(state, turn)

    return replace(method, step=step) if method.random else method


def is_key(leaf: Any) -> bool:
    """Also of the older kind, a pair of 32-bit words."""
    return is_typed_key(leaf) or (leaf.dtype == jnp.uint32 and leaf.shape == (2,))


def is_typed_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def _seeded(keys: Array, turn: Turn) -> Array:
    fold = jax.random.fold_in
    for _ in range(0 if keys.dtype == jnp.uint32 else keys.ndim):
        fold = jax.vmap(fold, (0, None))
    return jnp.where((turn.t == 0) & (turn.seed != 0), fold(keys, turn.seed), keys)
