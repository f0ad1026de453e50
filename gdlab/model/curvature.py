"""The Hessian of a problem's smooth part, from differentiating its loss twice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.model.batching import runs_last
from gdlab.model.features.dense import Dense
from gdlab.model.features.sparse import Pieces, Sparse, SparseBatch
from gdlab.model.features.squares import column_squares
from gdlab.model.hints import FOR_CPU, at, computed_once, kernel_loop, put
from gdlab.model.problem import Problem
from gdlab.model.rows import Rows

# A block's rows are a multiple of this, so a sample is the same however the rows are split.
STRIDE = 8
# With this many, it pays to form the products of pairs of features, which all classes share.
MANY_CLASSES = 5
COLUMNS_AT_ONCE = 16  # of a network's Hessian


def hessian(problem: Problem, weights: Array) -> Array:
    """The matrix, for the flattened weights."""
    if problem.network is not None:
        units = jnp.eye(weights.size, dtype=weights.dtype)
        return lax.map(hessian_operator(problem, weights), units, batch_size=COLUMNS_AT_ONCE)
    if problem.function is not None:
        matrix = jax.hessian(problem.function)(weights).astype(weights.dtype)
    else:
        matrix = _gram_of_all_rows(problem, weights)
    return matrix + jax.hessian(problem.smooth_penalty)(weights).reshape(matrix.shape)


def sampled_hessian(problem: Problem, weights: Array, turn: Array) -> Array:
    """An estimate from every STRIDE-th dense row. Each turn starts one row further on."""
    rows = problem.rows
    assert rows is not None and isinstance(rows.features, Dense) and rows.features.block_rows

    def thinned(array: Array) -> Array:
        grouped = array.reshape(-1, STRIDE, *array.shape[1:])
        return lax.dynamic_index_in_dim(grouped, turn % STRIDE, 1, keepdims=False)

    size = rows.features.block_rows
    joined = max(k for k in range(1, 2 * STRIDE) if len(rows.labels) // size % k == 0)
    features = Dense(thinned(rows.features.matrix), size // STRIDE * joined)
    sample = Rows(features, thinned(rows.labels), STRIDE * thinned(rows.shares))
    return hessian(replace(problem, rows=sample), weights)


def hessian_diagonal(problem: Problem, weights: Array, means: Array | None = None) -> Array:
    """In the shape of the weights, for the columns less any `means`. The problem needs rows."""
    by_column = (-1, *[1] * (weights.ndim - 1))

    def term(rows: Rows) -> Array:
        features, factors = rows.features, _curvatures(problem, rows, weights)
        factors = factors if weights.ndim == 1 else jnp.diagonal(factors, axis1=1, axis2=2)
        return column_squares(features, factors, means)

    diagonal = _total(problem, term)
    if means is not None:
        # Less than this is the rounding that centring leaves of a constant column.
        least = 16 * jnp.finfo(weights.dtype).eps * means.reshape(by_column) ** 2 * diagonal[0]
        diagonal = jnp.maximum(diagonal, least)
    # This is exact for a penalty that treats each weight by itself.
    return diagonal + _penalty_times(problem, weights, jnp.ones_like(weights))


def hessian_operator(problem: Problem, weights: Array) -> Callable[[Array], Array]:
    """v ↦ H v. Each product reads the rows once, and only a network's scores them again."""
    rows, loss = problem.rows, problem.loss
    if problem.network is not None:
        return partial(problem.hessian_vector, weights)
    if rows is None or loss is None:
        return jax.linearize(problem.gradient, weights)[1]
    _, bend = jax.linearize(lambda z: loss.slopes(z, rows.labels), rows.features.times(weights))

    def product(vector: Array) -> Array:
        total = rows.features.transposed_times(rows.weigh(bend(rows.features.times(vector))))
        return problem.over_devices(total) + _penalty_times(problem, weights, vector)

    return product


def _total(problem: Problem, term: Callable[[Rows], Array]) -> Array:
    """Sparse rows go all at once, since a block's entries may be far fewer than the sum's."""
    assert problem.rows is not None
    if isinstance(problem.rows.features, Sparse):
        return problem.over_devices(term(problem.rows))
    return problem.total(term)


def _penalty_times(problem: Problem, weights: Array, vector: Array) -> Array:
    return jax.jvp(jax.grad(problem.smooth_penalty), (weights,), (vector,))[1]


def _curvatures(problem: Problem, rows: Rows, weights: Array) -> Array:
    """Each row's second derivative, times its share. Under softmax that is a matrix."""
    loss, scores = problem.loss, rows.features.times(weights)
    assert loss is not None

    def along(direction: Array) -> Array:
        tangent = jnp.broadcast_to(direction, scores.shape)
        return jax.jvp(lambda z: loss.slopes(z, rows.labels), (scores,), (tangent,))[1]

    if weights.ndim == 1:
        return computed_once(rows.weigh(along(jnp.ones((), scores.dtype))))
    return rows.weigh(jax.vmap(along, out_axes=2)(jnp.eye(weights.shape[1], dtype=scores.dtype)))


def _gram_of_all_rows(problem: Problem, weights: Array) -> Array:
    """Σ curvatureᵢ xᵢ xᵢᵀ, with the classes of each feature side by side."""
    if weights.ndim == 1:
        return _total(problem, lambda rows: _gram(rows, _curvatures(problem, rows, weights)))
    assert problem.rows is not None
    # The matrix is symmetric in the classes and in the features, so each pair is summed once.
    (classes, of_classes), (features, of_features) = map(_pairs, weights.shape[::-1])
    dense = isinstance(problem.rows.features, Dense)
    # A GPU's blocks have too many rows to hold those products.
    by_pairs = dense and FOR_CPU.value and weights.shape[1] >= MANY_CLASSES

    def term(rows: Rows) -> Array:
        factors = _curvatures(problem, rows, weights)[:, classes[0], classes[1]]
        if not by_pairs:
            return _gram(rows, factors)
        assert isinstance(rows.features, Dense)
        columns = rows.features.matrix.T
        return (columns[features[0]] * columns[features[1]]) @ factors

    sums = _total(problem, term)[..., of_classes]
    sums = sums[of_features] if by_pairs else sums
    return sums.transpose(0, 2, 1, 3).reshape(weights.size, weights.size)


def _pairs(count: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The pairs i ≤ j, and a table of each pair's place among them, in either order."""
    pairs, places = np.triu_indices(count), np.empty((count, count), np.int32)
    places[pairs] = places[pairs[::-1]] = np.arange(len(pairs[0]))
    return pairs, places


def _gram(rows: Rows, factors: Array) -> Array:
    """Σ factorᵢ xᵢ xᵢᵀ, with any further axis of the factors last."""
    if isinstance(rows.features, Sparse):
        return _sparse_gram(rows.features, factors)
    matrix = rows.features.dense()
    return jnp.tensordot(matrix, jnp.einsum("ni,n...->ni...", matrix, factors), axes=(0, 0))


def _sparse_gram(features: Sparse, factors: Array) -> Array:
    width = features.width
    rows = features.rows
    if not isinstance(features, SparseBatch):  # a device may hold only some of the blocks
        rows = rows._replace(span=rows.span - rows.span[0, 0])
    half = _half_gram((rows, features.columns), factors)
    half = half.reshape(width, width, *factors.shape[1:])
    on_diagonal = jnp.eye(width, dtype=bool).reshape(width, width, *[1] * (factors.ndim - 1))
    gram = jnp.where(on_diagonal, half, half + half.swapaxes(0, 1))
    if features.shift is None:
        return gram
    sums = jax.vmap(replace(features, shifts=None).transposed_times, 1, 1)
    stored = sums(factors.reshape(len(factors), -1)).reshape(width, *factors.shape[1:])
    middle = stored - jnp.tensordot(features.shift, factors.sum(0), 0) / 2
    cross = jnp.tensordot(features.shift, middle, 0)
    return gram - cross - cross.swapaxes(0, 1)


@runs_last
def _half_gram(matrix: tuple[Pieces, Pieces], factors: Array) -> Array:
    """Visits each pair of a row's non-zeros once."""
    rows, width = matrix[0], matrix[1].lines
    position, value = rows.position.ravel(), rows.value.ravel()
    span = rows.span

    def add_row(row: Array, gram: Array) -> Array:
        (start, stop), factor = at(span, row), at(factors, row)

        def add_line(one: Array, gram: Array) -> Array:
            line, scaled = at(position, one) * width, at(value, one) * factor

            def add(other: Array, gram: Array) -> Array:
                cell = line + at(position, other)
                return put(gram, cell, at(gram, cell) + scaled * at(value, other))

            return lax.fori_loop(start, one + 1, add, gram)

        return lax.fori_loop(start, stop, add_line, gram)

    zeros = jnp.zeros((width * width, *factors.shape[1:]), factors.dtype)
    return kernel_loop(0, len(rows.span), add_row, zeros)
