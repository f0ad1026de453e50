"""Dense features that are also stored by columns, for one long run on all rows.

On a CPU both products of a tall matrix with a vector are then twice as fast.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gdlab.model.features.dense import Dense
from gdlab.model.hints import always_unfused, never


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TallDense(Dense):
    columns: Any = None  # the transposed matrix

    @classmethod
    def of(cls, features: Dense) -> "TallDense":
        matrix = features.matrix
        # Unless the copy is flat and made apart, XLA leaves it in the order of the rows.
        flat = always_unfused(lambda: matrix.T.ravel(), never(matrix))
        return cls(matrix, len(matrix), flat.reshape(matrix.shape[::-1]))

    def times(self, weights: Array) -> Array:
        return _differentiable_scores(self.columns, weights)

    def transposed_times(self, slopes: Array) -> Array:
        return self.columns @ slopes


def _scores(columns: Array, weights: Array) -> Array:
    return (weights.T @ columns).T


_differentiable_scores = jax.custom_jvp(_scores)


@partial(_differentiable_scores.defjvp, symbolic_zeros=True)
def _scores_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (columns, weights), (columns_move, weights_move) = primals, tangents
    changes = []
    if not isinstance(columns_move, SymbolicZero):
        changes.append(_scores(columns_move, weights))
    if not isinstance(weights_move, SymbolicZero):
        changes.append(_scores_p.bind(columns, weights_move))
    return _differentiable_scores(*primals), sum(changes[1:], changes[0])


# `_scores`, with `columns @ slopes` as its transpose. JAX's own rule swaps the operands, which XLA
# computes twenty times slower, and only a primitive can have another rule and still go under vmap.
_scores_p = Primitive("scores_by_columns")
_scores_p.def_impl(_scores)
_scores_p.def_abstract_eval(lambda x, w: w.update(shape=(x.shape[1], *w.shape[1:])))
mlir.register_lowering(_scores_p, mlir.lower_fun(_scores, multiple_results=False))
ad.defjvp(
    _scores_p, lambda move, x, w: _scores(move, w), lambda move, x, w: _scores_p.bind(x, move)
)
ad.primitive_transposes[_scores_p] = lambda slopes, x, w: [None, x @ ad.instantiate_zeros(slopes)]
batching.fancy_primitive_batchers[_scores_p] = lambda _, operands, axes: (
    (_scores_p.bind(*operands), None)
    if axes[0] is axes[1] is None
    else (jax.vmap(_scores, tuple(axes))(*operands), 0)
)
