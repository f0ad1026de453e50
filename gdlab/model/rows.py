"""Rows of data on the device, and sums over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.model.batching import runs_last
from gdlab.model.features.dense import Dense
from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import at


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """Training or test rows on the device. At least one padding row, of share 0, follows them."""

    features: Dense | Sparse
    labels: Array
    shares: Array  # each row's factor in the objective: 1/n for an unweighted mean

    def weigh(self, per_row: Array) -> Array:
        """Multiplies by the shares. A row without a share counts as 0, even if it overflowed."""
        shares = self.shares.reshape(self.shares.shape + (1,) * (per_row.ndim - 1))
        return _weighed(shares, per_row.astype(shares.dtype) if per_row.dtype == bool else per_row)

    def weighed(self, function: Callable[[Array, Array], Array], scores: Array) -> Array:
        """`weigh(function(scores, labels))`, for labels of any shape, with classes after it."""
        if not isinstance(self.features, Sparse):
            return self.weigh(function(scores, self.labels))
        classes = scores.shape[1:]

        # Sparse products have their runs on the last axis. Keeping them there saves transposing.
        @runs_last
        def apply(rows: Rows, scores: Array) -> Array:
            scores = jnp.moveaxis(scores, 1, -1) if classes else scores
            shape = scores.shape[: scores.ndim - len(classes)]
            labels = lax.broadcast_in_dim(rows.labels, shape, (0,))
            found = function(scores, labels)
            return rows.weigh(jnp.moveaxis(found, -1, 1) if found.ndim > len(shape) else found)

        return apply(replace(self, features=None), scores)  # type: ignore[arg-type]

    def total(self, term: Callable[["Rows"], Any]) -> Any:
        """The sum of `term` over blocks of the rows."""
        if (count := self.features.blocks) == 1:
            return term(self)

        @jax.jit  # traced once, for both the shapes and the loop
        def of_block(rows: Rows, i: Array) -> Any:
            labels, shares = (at(each.reshape(count, -1), i) for each in (rows.labels, rows.shares))
            return term(Rows(rows.features.block(i), labels, shares))

        shapes = of_block.eval_shape(self, np.int32(0))
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

        def add_block(i: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, of_block(self, i))

        return lax.fori_loop(np.int32(0), np.int32(count), add_block, zeros)


@jax.custom_jvp
def _weighed(shares: Array, per_row: Array) -> Array:
    return jnp.where(shares > 0, shares * per_row, 0)


_weighed.defjvps(
    # A row without a share still has a derivative in it.
    lambda tangent, _, shares, per_row: tangent * jnp.where(jnp.isfinite(per_row), per_row, 0),
    lambda tangent, _, shares, per_row: jnp.where(shares > 0, shares * tangent, 0),
)
