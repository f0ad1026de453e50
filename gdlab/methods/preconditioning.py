"""Directions in which a solver can step, where the columns themselves are nearly collinear.

A date is nearly a multiple of the intercept, and a year's powers of each other. The weights stay in
the columns' own units, so the objective and its penalties are unchanged.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.methods import needs, quadratic
from gdlab.model import curvature
from gdlab.model.losses import Loss
from gdlab.model.problem import Problem

# With more weights than this, the Hessian is never formed.
WIDEST_HESSIAN = 1024
PRODUCTS_AT_ONCE = 64
# Its Hessian is cross-entropy's at zero weights, and its gradient is a product with that.
_PARABOLA = Loss(lambda scores, labels: scores**2 / 8)


class Basis(NamedTuple):
    """A linear map from a solver's step to the weights' move. `Basis()` changes nothing."""

    means: Array | None = None  # of the columns, which the intercept makes up for
    axes: Array | None = None  # a column for each direction

    @property
    def is_identity(self) -> bool:
        return self.means is None and self.axes is None

    def move(self, step: Array) -> Array:
        if self.axes is not None:
            return self.axes @ step
        return step if self.means is None else step.at[0].add(-self.means @ step)

    def slopes(self, gradient: Array) -> Array:
        """The gradient along the directions."""
        if self.axes is not None:
            return self.axes.T @ gradient
        return gradient if self.means is None else gradient - _outer(self.means, gradient[0])

    def product(self, problem: Problem, weights: Array) -> quadratic.Product:
        """Multiplies by the Hessian along the directions."""
        product = curvature.hessian_operator(problem, weights)
        return lambda step: self.slopes(product(self.move(step)))

    def hessian(self, problem: Problem, weights: Array) -> Array:
        """The matrix along the directions. Products keep digits that the plain one has lost."""
        product = self.product(problem, weights)
        matrix = _images(
            lambda step: product(step.reshape(weights.shape)).ravel(),
            jnp.eye(weights.size, dtype=weights.dtype),
        )
        return (matrix + matrix.T) / 2


def prepare(problem: Problem, weights: Array, wanted: bool) -> tuple[Basis, Array | None]:
    """What a solver keeps: its basis, and the columns' sizes that `cancellation` takes."""
    if not wanted:
        return Basis(), None
    needs.linear_scores(problem, "precondition")
    basis = (whitening if weights.size <= WIDEST_HESSIAN else centring)(problem, weights)
    zeros = jnp.zeros(len(weights), weights.dtype)
    squares = curvature.hessian_diagonal(_parabolic(problem.keeping()), zeros)
    return basis, jnp.sqrt(jnp.abs(squares) * problem.total(lambda rows: rows.shares.sum()))


def centring(problem: Problem, weights: Array) -> Basis:
    """Each weight keeps its own direction, as l1 needs, and no matrix is formed."""
    if not problem.intercept:
        return Basis()
    sums = _parabolic(problem).gradient(jnp.zeros(len(weights), weights.dtype).at[0].set(1))
    return Basis(means=(sums / sums[0]).at[0].set(0))


def whitening(problem: Problem, weights: Array, free: Array | bool = True) -> Basis:
    """Directions whose Hessian at zero weights is the identity. Flat ones are set to zero.

    Forming XᵀX loses half of X's digits, so a second round of products with X wins them back.
    Only the `free` columns' weights move.
    """
    parabola, eps = _parabolic(problem), jnp.finfo(weights.dtype).eps
    eigh = quadratic.in_turn(lambda matrix: jnp.linalg.eigh(matrix))
    gram = curvature.hessian(parabola, jnp.zeros(len(weights), weights.dtype))
    units = (free * lax.rsqrt(quadratic.scales(jnp.diagonal(gram))))[:, None]
    values, axes = eigh(units * gram * units.T)
    axes *= lax.rsqrt(jnp.maximum(values, 64 * eps))
    values, turn = eigh((units * axes).T @ _images(parabola.gradient, units * axes))
    axes, curved = axes @ turn, values > eps**0.65
    # Rounding has mixed the flat directions in, which would give equal columns unequal weights.
    flat = jnp.where(curved, 0, axes / jnp.linalg.norm(axes, axis=0))
    axes -= flat @ (flat.T @ axes)
    return Basis(axes=jnp.where(curved, units * axes * lax.rsqrt(values), 0))


def first_curvatures(problem: Problem, basis: Basis, weights: Array) -> Array:
    """The Hessian's diagonal along the directions, at zero weights."""
    if basis.axes is not None:
        return jnp.ones_like(weights)
    zeros = jnp.zeros(len(weights), weights.dtype)
    diagonal = curvature.hessian_diagonal(_parabolic(problem), zeros, basis.means)
    return _outer(quadratic.scales(diagonal), jnp.ones_like(weights[0]))


def cancellation(sizes: Array | None, weights: Array) -> Array | float:
    """How far rounding moves the objective when large terms cancel within each score."""
    if sizes is None:
        return 0.0
    return jnp.finfo(weights.dtype).eps * jnp.sum(sizes @ jnp.abs(weights))


def _images(product: quadratic.Product, columns: Array) -> Array:
    """The product with each column of a matrix."""
    return lax.map(product, columns.T, batch_size=PRODUCTS_AT_ONCE).T


def _parabolic(problem: Problem) -> Problem:
    return replace(problem.keeping("l2"), loss=_PARABOLA)


def _outer(column: Array, of_classes: Array) -> Array:
    return jnp.tensordot(column, of_classes, 0)
