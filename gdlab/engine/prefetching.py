"""Brings the rows of the coming steps into a CPU's cache.

A step on one row waits for the memory several times in a row: for the row's place, its entries and
its label. Reading a little of many rows in one tight loop lets those waits overlap.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.features.sparse import Sparse
from gdlab.model.hints import as_one_call, hinting_cpu, never, slice_of
from gdlab.model.problem import Problem

ROWS_AT_ONCE = 32
# Smaller data stays in the cache by itself.
SMALLEST_BYTES = 1 << 20
# Entries in a cache line. Past the first lines of a long row, the processor reads ahead by itself.
LINE, MOST_ENTRIES = 8, 256


def prefetch(problem: Problem, batches: Array, at: Array, state: list[Array], axis: int) -> Array:
    """Reads ahead from `batches[at]`, also in the state's arrays that have the rows on `axis`.

    Returns False. Unless the caller uses that, XLA drops the reading.
    """
    rows = problem.rows
    assert rows is not None
    data_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(rows))
    if data_bytes < SMALLEST_BYTES or not hinting_cpu():
        return jnp.array(False)
    floats = (each for each in state if jnp.issubdtype(jnp.result_type(each), jnp.floating))
    tables = [each for each in floats if each.shape[axis : axis + 1] == (problem.padded_rows,)]
    size, numbers, features = batches.shape[1], batches.ravel(), rows.features
    steps = max(ROWS_AT_ONCE // size, 1)

    def read(i: Array, total: Array) -> Array:
        row = slice_of(numbers, at * size + i, 1)[0]
        parts = [slice_of(each, row, 1) for each in (rows.labels, rows.shares)]
        parts += [slice_of(each, row, 1, axis) for each in tables]
        if isinstance(features, Sparse):
            start, stop = slice_of(features.rows.span, row, 1)[0]
            value, position = features.rows.value.ravel(), features.rows.position.ravel()
            parts += [slice_of(value, entry, 1) for entry in (start, (start + stop) // 2, stop - 1)]
            parts += [slice_of(position, entry, 1) for entry in (start, stop - 1)]
        else:
            parts.append(slice_of(features.matrix, row, 1))
        return total + sum(_sample(each).astype(total.dtype) for each in parts)

    count = jnp.where(lax.rem(at, jnp.array(steps, at.dtype)) == 0, steps * size, 0)
    loop = partial(lax.fori_loop, 0, count, read)
    return never(as_one_call(loop, jnp.zeros((), rows.labels.dtype)))


def _sample(part: Array) -> Array:
    return part[..., :MOST_ENTRIES:LINE].sum()
