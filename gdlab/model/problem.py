"""The function that a method minimises, as a pytree that is passed to `jit`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from gdlab.errors import InputError
from gdlab.model.derivatives import sparing_jvp
from gdlab.model.features.dense import Dense, take_rows
from gdlab.model.losses import Loss
from gdlab.model.network import FlatNetwork
from gdlab.model.penalties import STATIC, Penalty, without_intercept
from gdlab.model.rows import Rows

ROW_GRADIENTS_AT_ONCE = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Σ shareᵢ · loss(xᵢ·w, yᵢ) + the penalties, or `function` in place of the sum.

    Weights have shape (features,), or (features, classes) under softmax. With `intercept` the first
    feature is all ones, and is neither penalised nor constrained; under `penalize_intercept` it is
    a feature like any other. The smooth part is all but a constraint or a penalty that has a
    proximal map, of which there is at most one. `gdlab.make_problem` makes a problem.

    A `network` scores the rows in place of xᵢ·w. Its weights are flat, and all are penalised.
    """

    rows: Rows | None = None
    n: Array | None = None  # rows before the padding
    penalties: dict[str, Penalty] = field(default_factory=dict)  # by their keys under `model`
    optimum: Array | None = None  # the least objective, for methods that ask for it
    loss: Loss | None = field(default=None, metadata=STATIC)
    function: Callable[[Array], Array] | None = field(default=None, metadata=STATIC)
    network: FlatNetwork | None = field(default=None, metadata=STATIC)
    intercept: bool = field(default=False, metadata=STATIC)
    # The mesh axis over which the rows are split, if they are.
    axis: str | None = field(default=None, metadata=STATIC)
    # The rows that a step of the method sees, or None for all.
    batch_size: int | None = field(default=None, metadata=STATIC)
    # The solvers that would stall on these columns unless they precondition.
    defeats: frozenset[str] = field(default=frozenset(), metadata=STATIC)

    @property
    def l2(self) -> Array | None:
        """The strength of the l2 penalty, or None if there is none."""
        return self.penalties["l2"].numbers["strength"] if "l2" in self.penalties else None

    @property
    def l1(self) -> Array | None:
        """The strength of the l1 penalty, or None if there is none."""
        return self.penalties["l1"].numbers["strength"] if "l1" in self.penalties else None

    @property
    def constraint(self) -> Penalty | None:
        """The set that the weights stay in, as the penalty that is infinite outside it."""
        return self.penalties.get("constraint")

    @property
    def proximal_penalty(self) -> Penalty | None:
        return next((each for each in self.penalties.values() if not each.smooth), None)

    @property
    def padded_rows(self) -> int:
        """The length of a table with an entry for every row number, padding included."""
        assert self.rows is not None
        return len(self.rows.labels)

    def parameters(self, weights: Array) -> Any:
        """A network's pytree with these weights in it. Without a network, the same weights."""
        return weights if self.network is None else self.network.parameters(weights)

    def value(self, weights: Array) -> Array:
        """The smooth part of the objective."""
        return _value(self.keeping(), weights) + self.smooth_penalty(weights)

    def objective(self, weights: Array) -> Array:
        """The smooth part, plus any penalty that has a proximal map."""
        return self.value(weights) + self.nonsmooth_value(weights)

    def gradient(self, weights: Array) -> Array:
        """The gradient of the smooth part."""
        return self.value_and_gradient(weights)[1]

    def value_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        """Both in one pass. The compiler drops whichever goes unused."""
        if self.function is not None:
            value, gradient = jax.value_and_grad(self.function)(weights)
            return self.add_penalties(weights, value.astype(weights.dtype), gradient)
        shared = weights if self.axis is None else _on_each_device(self.axis, weights)
        return self.add_penalties(weights, *self.total(lambda rows: self.terms(rows, shared)[1:]))

    def hessian_vector(self, weights: Array, vector: Array) -> Array:
        """The product of the smooth part's Hessian with a vector."""
        return jax.jvp(self.gradient, (weights,), (vector,))[1]

    def hessian(self, weights: Array) -> Array:
        """The smooth part's Hessian, of shape (size, size), for the flattened weights."""
        from gdlab.model.curvature import hessian  # which imports this module

        return hessian(self, weights)

    def row_gradients(self, weights: Array) -> Array:
        """Each row's gradient, with the smooth penalties, as if all n rows were like it."""
        rows = self.rows
        assert rows is not None and self.loss is not None and self.n is not None
        if self.network is not None:
            gradients = self.n * self.of_each_row(rows, weights, lambda gradient: gradient)
        else:
            slopes = self.n * rows.weighed(self.loss.slopes, rows.features.times(weights))
            matrix = rows.features.dense()  # type: ignore[union-attr]
            gradients = jax.vmap(lambda x, slope: jnp.tensordot(x, slope, 0))(matrix, slopes)
        return self.add_penalties(weights, jnp.zeros(()), gradients)[1]

    def of_each_row(self, rows: Rows, weights: Array, function: Callable[[Array], Array]) -> Array:
        """A function of each dense row's part of the gradient, with few of those held at once."""

        def of_row(row: tuple[Array, ...]) -> Array:
            matrix, labels, shares = (each[None] for each in row)
            return function(self.terms(Rows(Dense(matrix), labels, shares), weights)[2])

        every = rows.features.dense(), rows.labels, rows.shares  # type: ignore[union-attr]
        return lax.map(of_row, every, batch_size=ROW_GRADIENTS_AT_ONCE)

    def terms(self, rows: Rows, weights: Array) -> tuple[Array, Array, Array]:
        """The scores of some rows, and their part of the loss and of its gradient."""
        assert self.loss is not None
        scores, pull_back = self._scores(rows, weights)
        value = rows.weighed(self.loss.values, scores).sum()
        slopes = rows.weighed(self.loss.slopes, scores)
        return scores, value, pull_back(slopes)

    def _scores(self, rows: Rows, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
        """With the map from their slopes to the gradient."""
        if self.network is None:
            return rows.features.times(weights), rows.features.transposed_times
        assert isinstance(rows.features, Dense)
        score = partial(self.network.scores_of_stored, matrix=rows.features.matrix)
        scores, pull_back = jax.vjp(score, weights)
        return scores, lambda slopes: pull_back(slopes.astype(scores.dtype))[0]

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

    def on_rows(self, rows: Array) -> "Problem":
        """The problem on these row numbers, which is unbiased if they are drawn uniformly."""
        if self.rows is None or self.n is None:
            raise InputError("on_rows needs rows of data, and an objective has none.", "use")
        rows = jnp.atleast_1d(jnp.asarray(rows))
        return self.batch(rows, jnp.asarray(self.n, self.rows.shares.dtype) / len(rows))

    def keeping(self, *names: str) -> "Problem":
        """The problem without its other penalties."""
        return replace(self, penalties={k: v for k, v in self.penalties.items() if k in names})

    def penalised(self, weights: Array) -> Array:
        """The weights with the intercept set to 0."""
        return without_intercept(weights) if self.intercept else weights

    def smooth_penalty(self, weights: Array) -> Array:
        values = (each(weights, self.intercept) for each in self.penalties.values() if each.smooth)
        return sum(values, jnp.zeros((), weights.dtype))

    def add_penalties(self, weights: Array, value: Array, gradient: Array) -> tuple[Array, Array]:
        """The smooth part's value and gradient, given those of the loss."""
        if not any(each.smooth for each in self.penalties.values()):
            return value, gradient
        penalty, pull = jax.value_and_grad(self.smooth_penalty)(weights)
        return value + penalty, gradient + pull

    def nonsmooth_value(self, weights: Array) -> Array | float:
        penalty = self.proximal_penalty
        return 0.0 if penalty is None else penalty(weights, self.intercept)

    def prox(self, weights: Array, rate: Array | float) -> Array:
        """The proximal map of rate × the non-smooth penalty. l1's sets small weights to 0."""
        penalty = self.proximal_penalty
        return weights if penalty is None else penalty.prox(weights, rate, self.intercept)

    def project(self, weights: Array) -> Array:
        """The nearest weights that the constraint allows. Without one, the same weights."""
        return weights if self.constraint is None else self.prox(weights, 1.0)

    def gradient_norm(self, weights: Array, gradient: Array) -> Array:
        """The norm of the objective's shortest subgradient, given the smooth part's gradient."""
        if penalty := self.proximal_penalty:
            gradient = penalty.shortest_subgradient(weights, gradient, self.intercept)
        return norm(gradient)


@jax.custom_jvp
def norm(vector: Array) -> Array:
    """The Euclidean norm, also of entries whose squares would underflow or overflow."""
    largest = jnp.max(jnp.abs(vector))
    return largest * jnp.linalg.norm((vector / jnp.where(largest > 0, largest, 1)).ravel())


# At the origin this gives 0, where the square root's own rule gives NaN.
norm.defjvps(lambda tangent, length, vector: jnp.vdot(vector / (length + (length == 0)), tangent))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _on_each_device(axis: str, weights: Array) -> Array:
    """The weights. Without this, reverse mode would leave each device its own rows' part."""
    return weights


@_on_each_device.defjvp
def _on_each_device_jvp(axis: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _on_each_device(axis, *primals), lax.pmean(tangents[0], axis)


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
        change += sparing_jvp(
            lambda own: own.value_and_gradient(primals[1])[0], primals[:1], tangents[:1]
        )[1]
    return value, change


# Reverse mode drops the derivative rules inside a loop that it sees, and a Hessian needs them.
_value_and_gradient = jax.custom_jvp(Problem.value_and_gradient)
_value_and_gradient.defjvp(partial(sparing_jvp, Problem.value_and_gradient), symbolic_zeros=True)
