"""The function that a method minimises, as a pytree that is passed to `jit`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from gdlab.model.batching import runs_last
from gdlab.model.features.dense import Dense, take_rows
from gdlab.model.features.sparse import Sparse, SparseBatch
from gdlab.model.hints import at
from gdlab.model.losses import Loss

STATIC = {"static": True}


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
        return _weighed(shares, per_row)

    def weighed(self, function: Callable[[Array, Array], Array], scores: Array) -> Array:
        """`weigh(function(scores, labels))`, for labels of any shape, with classes after it."""
        if isinstance(self.features, Dense):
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
        return lax.fori_loop(
            np.int32(0), np.int32(count),
            lambda i, sums: jax.tree.map(jnp.add, sums, of_block(self, i)), zeros,
        )  # fmt: skip


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Σ shareᵢ · loss(xᵢ·w, yᵢ) + l2/2 ‖w‖² + l1 ‖w‖₁, or `function` in place of the sum.

    Weights have shape (features,), or (features, classes) under softmax. With `intercept` the first
    feature is all ones, and is not penalised. A penalty that no run of the group has is None.
    """

    rows: Rows | None = None
    n: Array | None = None  # rows before the padding
    l2: Array | None = None
    l1: Array | None = None
    optimum: Array | None = None  # the least objective, for methods that ask for it
    loss: Loss | None = field(default=None, metadata=STATIC)
    function: Callable[[Array], Array] | None = field(default=None, metadata=STATIC)
    intercept: bool = field(default=False, metadata=STATIC)
    # The mesh axis over which the rows are split, if they are.
    axis: str | None = field(default=None, metadata=STATIC)
    # The rows that a step of the method sees, or None for all.
    batch_size: int | None = field(default=None, metadata=STATIC)

    @property
    def padded_rows(self) -> int:
        """The length of a table with an entry for every row number, padding included."""
        assert self.rows is not None
        return len(self.rows.labels)

    def value(self, weights: Array) -> Array:
        """The smooth part of the objective, which is all but l1. It can be differentiated."""
        return _value(self, weights)

    def objective(self, weights: Array) -> Array:
        return self.value(weights) + self.l1_penalty(weights)

    def gradient(self, weights: Array) -> Array:
        """The gradient of the smooth part."""
        return self.value_and_gradient(weights)[1]

    def value_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        """Both in one pass. The compiler drops whichever goes unused."""
        if self.function is not None:
            value, gradient = jax.value_and_grad(self.function)(weights)
            return self.add_l2(weights, value.astype(weights.dtype), gradient)
        shared = weights if self.axis is None else _on_each_device(self.axis, weights)
        return self.add_l2(weights, *self.total(lambda rows: self.terms(rows, shared)[1:]))

    def hessian_vector(self, weights: Array, vector: Array) -> Array:
        return jax.jvp(self.gradient, (weights,), (vector,))[1]

    def row_gradients(self, weights: Array) -> Array:
        """Each row's gradient, with l2, as if all n rows were like it."""
        rows = self.rows
        assert rows is not None and self.loss is not None and self.n is not None
        assert isinstance(rows.features, Dense | SparseBatch)
        slopes = self.n * rows.weighed(self.loss.slopes, rows.features.times(weights))
        gradients = jax.vmap(lambda x, slope: jnp.tensordot(x, slope, 0))(
            rows.features.dense(), slopes
        )
        return self.add_l2(weights, jnp.zeros(()), gradients)[1]

    def terms(self, rows: Rows, weights: Array) -> tuple[Array, Array, Array]:
        """The scores of some rows, and their part of the loss and of its gradient."""
        assert self.loss is not None
        scores = rows.features.times(weights)
        value = rows.weighed(self.loss.values, scores).sum()
        slopes = rows.weighed(self.loss.slopes, scores)
        return scores, value, rows.features.transposed_times(slopes)

    def total(self, term: Callable[[Rows], Any]) -> Any:
        """The sum of `term` over all blocks of rows, on all devices."""
        assert self.rows is not None
        return self.over_devices(self.rows.total(term))

    def over_devices(self, sums: Any) -> Any:
        """The totals of these sums over one device's rows."""
        return sums if self.axis is None else jax.tree.map(lambda x: lax.psum(x, self.axis), sums)

    def batch(self, rows: Array, scale: Array | float) -> "Problem":
        """The problem on these rows alone, with their shares multiplied by `scale`."""
        assert self.rows is not None and self.axis is None
        shares = take_rows(self.rows.shares, rows)
        shares = shares * jnp.asarray(scale, shares.dtype)
        labels = take_rows(self.rows.labels, rows)
        return replace(self, rows=Rows(self.rows.features.take(rows), labels, shares))

    def penalised(self, weights: Array) -> Array:
        """The weights with the intercept set to 0."""
        if not self.intercept:
            return weights
        # A product is a third faster than a `where` in a step on one row.
        mask = np.minimum(np.arange(len(weights)), 1).astype(weights.dtype)
        return weights * mask.reshape(-1, *[1] * (weights.ndim - 1))

    def add_l2(self, weights: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        if self.l2 is None:
            return value, gradient
        pull = self.l2 * self.penalised(weights)
        return value + jnp.sum(pull * weights) / 2, gradient + pull

    def l1_penalty(self, weights: Array) -> Array | float:
        return 0.0 if self.l1 is None else self.l1 * jnp.abs(self.penalised(weights)).sum()

    def prox(self, weights: Array, rate: Array | float) -> Array:
        """The proximal map of rate × the l1 penalty, which sets small weights to exactly 0."""
        if self.l1 is None:
            return weights
        return weights - self.penalised(jnp.clip(weights, -rate * self.l1, rate * self.l1))

    def gradient_norm(self, weights: Array, gradient: Array) -> Array:
        """The norm of the objective's shortest subgradient, given the smooth part's gradient."""
        if self.l1 is not None:
            pull = self.l1 * jnp.sign(self.penalised(weights))
            gradient = jnp.where(weights == 0, self.prox(gradient, 1.0), gradient + pull)
        return norm(gradient)


def norm(vector: Array) -> Array:
    """The Euclidean norm, also of entries whose squares would underflow or overflow."""
    largest = jnp.max(jnp.abs(vector))
    return largest * jnp.linalg.norm((vector / jnp.where(largest > 0, largest, 1)).ravel())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_each_device(axis: str, weights: Array) -> Array:
    """The weights. Without this, reverse mode would leave each device its own rows' part."""
    return weights


@_on_each_device.defjvp
def _on_each_device_jvp(axis: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _on_each_device(axis, *primals), lax.pmean(tangents[0], axis)


@jax.custom_jvp
def _weighed(shares: Array, per_row: Array) -> Array:
    return jnp.where(shares > 0, shares * per_row, 0)


_weighed.defjvps(
    # A row without a share still has a derivative in it.
    lambda tangent, _, shares, per_row: tangent * jnp.where(jnp.isfinite(per_row), per_row, 0),
    lambda tangent, _, shares, per_row: jnp.where(shares > 0, shares * tangent, 0),
)


@jax.custom_jvp
def _value(problem: Problem, weights: Array) -> Array:
    return problem.value_and_gradient(weights)[0]


@partial(_value.defjvp, symbolic_zeros=True)
def _value_jvp(primals: tuple[Problem, Array], tangents: Any) -> tuple[Array, Array]:
    # Reverse mode through the blocks would store every block's intermediates.
    value, gradient = _value_and_gradient(*primals)
    change = (
        jnp.zeros_like(value)
        if isinstance(tangents[1], SymbolicZero)
        else jnp.sum(gradient * tangents[1])
    )
    if not all(isinstance(each, SymbolicZero) for each in jax.tree.leaves(tangents[0])):
        change += _jvp(
            lambda own: own.value_and_gradient(primals[1])[0], primals[:1], tangents[:1]
        )[1]
    return value, change


def _jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, for tangents that may be symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    every = enumerate(jax.tree.leaves(tangents))
    moves = {i: move for i, move in every if not isinstance(move, SymbolicZero)}

    def at_leaves(moved: dict[int, Array]) -> Any:
        own = [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, own))

    return jax.jvp(at_leaves, ({i: leaves[i] for i in moves},), (moves,))


# Reverse mode drops the derivative rules inside a loop that it sees, and a Hessian needs them.
_value_and_gradient = jax.custom_jvp(Problem.value_and_gradient)
_value_and_gradient.defjvp(partial(_jvp, Problem.value_and_gradient), symbolic_zeros=True)
