"""One column of the features at a time, at the cost of its own entries."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.features.dense import Dense
from gdlab.model.features.sparse import Sparse
from gdlab.model.features.tall import TallDense
from gdlab.model.hints import at

# visit(total, first row, entries) gives the next total, from the entries of consecutive rows.
Visit = Callable[[Any, Any, Array], Any]


def by_columns(features: Any) -> Any:
    """The features in the form that `fold_column` reads."""
    return TallDense.of(features) if type(features) is Dense else features


def fold_column(features: Any, j: Array, visit: Visit, first: Any) -> Any:
    """Visits stretches of column j that together hold all its non-zeros."""
    if isinstance(features, TallDense):
        return visit(first, 0, at(features.columns, j))
    if not isinstance(features, Sparse):  # the form that derivatives come from
        unit = (jnp.arange(features.width) == j).astype(features.rows.value.dtype)
        return visit(first, 0, features.times(unit))
    if features.shift is None:
        return _fold_stored(features, j, visit, first)

    def write(column: Array, row: Array, entries: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(column, entries, row, 0)

    zeros = jnp.zeros(len(features.rows.span), features.shift.dtype)
    return visit(first, 0, _fold_stored(features, j, write, zeros) - at(features.shift, j))


def _fold_stored(features: Sparse, j: Array, visit: Visit, first: Any) -> Any:
    columns, block_rows = features.columns, features.rows.lines
    position, value = columns.position.ravel(), columns.value.ravel()

    def of_block(block: Array, total: Any) -> Any:
        def of_entry(entry: Array, total: Any) -> Any:
            return visit(total, block * block_rows + at(position, entry), at(value, entry)[None])

        start, stop = at(columns.span, block * features.width + j)
        return lax.fori_loop(start, stop, of_entry, total)

    return lax.fori_loop(0, features.blocks, of_block, first)
