"""A model that is not linear. Methods see its parameters as one flat vector of weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from inspect import signature
from itertools import pairwise
from math import prod, sqrt
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.errors import InputError, unknown_name
from gdlab.model.layers import ACTIVATIONS, forward, widths_of

KEY = "model.network"
MOST_WEIGHTS = 1_000_000
MOST_CELLS_MADE_DENSE = 1 << 28


@dataclass(frozen=True)
class Network:
    """Your own model, for `model.network`.

    Args:
        init: `init(key, features)` gives any pytree, whose floats are trained. Other leaves, such
            as functions, stay as they are. A parameter `outputs` is told the scores per row.
        scores: `scores(params, X)` for X of shape (rows, features). It gives shape (rows,) or
            (rows, 1), and (rows, classes) past two classes. Each row is scored by itself.

    >>> squares = Network(lambda key, d: {"w": jnp.ones(d)}, lambda p, X: X @ p["w"] ** 2)
    >>> problem = gdlab.make_problem([[1.0], [2.0]], [0, 1], network=squares)
    >>> problem.parameters(jnp.array([3.0]))["w"].tolist()
    [3.0]
    """

    init: Callable[..., Any]
    scores: Callable[[Any, Array], Array]

    def __call__(self) -> "Network":
        """A config names a function that gives a network, and a network is one that needs none."""
        return self

    def with_outputs(self, outputs: int) -> "Network":
        """The same, with an `init` of the key and the features alone."""
        if "outputs" not in signature(self.init).parameters:
            return self
        return Network(_Told(self.init, outputs), self.scores)


@dataclass(frozen=True)
class _Told:
    """Unlike two `partial`s, two of these can be equal, and then share compiled programs."""

    init: Callable[..., Any]
    outputs: int

    def __call__(self, key: Array, features: int) -> Any:
        return self.init(key, features, outputs=self.outputs)


def mlp(hidden: Any, activation: str = "tanh") -> Network:
    """Kernels start normal, with a variance of 1 / their inputs, and biases at 0."""
    widths = widths_of(hidden)
    if not all(isinstance(x, Integral) and x is not True and int(x) > 0 for x in widths):
        raise InputError(f"expected widths of at least 1, not {hidden!r}.", f"{KEY}.hidden")
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise InputError(unknown_name("activation", activation, ACTIVATIONS), f"{KEY}.activation")
    return _mlp(widths, activation)


@lru_cache(maxsize=256)
def _mlp(hidden: tuple[int, ...], activation: str) -> Network:
    def init(key: Array, features: int, outputs: int) -> list[dict[str, Array]]:
        shapes = list(pairwise((features, *hidden, outputs)))
        # The draws are in float32 so that both dtypes make the same ones.
        return [
            {"bias": jnp.zeros(units), "kernel": jax.random.normal(own, (n, units), "f4") / sqrt(n)}
            for own, (n, units) in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
        ]

    return Network(init, partial(forward, jnp, activation))


NETWORKS = {"mlp": mlp}


@dataclass(frozen=True)
class FlatNetwork:
    """A network on so many features, as a function of its flattened parameters."""

    network: Network
    features: int
    outputs: int  # scores per row
    structure: Any = field(compare=False)
    leaves: tuple[Any, ...] = field(compare=False)  # with a shape in place of each trained one
    paths: tuple[str, ...] = field(compare=False)

    @classmethod
    def of(cls, network: Network, features: int, outputs: int) -> "FlatNetwork":
        """Traces `init`, and computes nothing."""
        found = []

        def look() -> None:
            pairs, structure = jax.tree.flatten_with_path(network.init(jax.random.key(0), features))
            paths = tuple(jax.tree_util.keystr(at, simple=True, separator=".") for at, _ in pairs)
            leaves = tuple(map(_kept, paths, (leaf for _, leaf in pairs)))
            found.append(cls(network, features, outputs, structure, leaves, paths))

        jax.eval_shape(look)
        if not 0 < (size := found[0].size) <= MOST_WEIGHTS:
            raise InputError(f"expected from 1 to {MOST_WEIGHTS:,} weights, not {size:,}.", KEY)
        return found[0]

    @property
    def size(self) -> int:
        return sum(prod(leaf.shape) for leaf in self.leaves if _is_trained(leaf))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each weight's path in the pytree and place in its array, as in "0.kernel[2, 1]"."""
        return tuple(
            (path or "w") + (str(list(index)) if index else "")
            for path, leaf in zip(self.paths, self.leaves, strict=True)
            if _is_trained(leaf)
            for index in np.ndindex(leaf.shape)
        )

    @cached_property
    def numbers_per_row(self) -> int:
        """About how many a gradient keeps between its two passes."""

        def kept(rows: int) -> int:
            def backward(weights: Array, X: Array) -> Any:
                return jax.tree.leaves(jax.vjp(lambda w: self.scores(w, X), weights)[1])

            return sum(each.size for each in jax.eval_shape(backward, *self.shapes(rows)))

        return max(kept(3) - kept(2) - self.features, self.outputs)

    def shapes(self, rows: int) -> tuple[Any, Any]:
        """Of the weights, and of so many rows."""
        shaped = partial(jax.ShapeDtypeStruct, dtype=jnp.result_type(float))
        return shaped((self.size,)), shaped((rows, self.features))

    def start(self, seed: Any) -> Array:
        key = jax.random.key(jnp.asarray(seed, jnp.uint32))
        pairs = zip(
            jax.tree.leaves(self.network.init(key, self.features)), self.leaves, strict=True
        )
        return jnp.concatenate([jnp.ravel(leaf) for leaf, kept in pairs if _is_trained(kept)])

    def parameters(self, weights: Array) -> Any:
        """The pytree, as `init` lays it out."""
        if jnp.shape(weights) != (self.size,):
            raise InputError(f"expected weights of shape ({self.size},), not {jnp.shape(weights)}.")
        sizes = [prod(leaf.shape) for leaf in self.leaves if _is_trained(leaf)]
        parts = iter(jax.lax.split(jnp.asarray(weights), sizes))
        return self.structure.unflatten(
            next(parts).reshape(leaf.shape) if _is_trained(leaf) else leaf for leaf in self.leaves
        )

    def scores(self, weights: Array, X: Array) -> Array:
        found = self.network.scores(self.parameters(weights), X)
        wanted = (len(X), self.outputs) if self.outputs > 1 else (len(X),)
        if (shape := getattr(found, "shape", None)) not in (wanted, (len(X), self.outputs)):
            raise InputError(f"{len(X)} rows need scores of shape {wanted}, not {shape}.", KEY)
        return found.reshape(wanted).astype(weights.dtype)

    def scores_of_stored(self, weights: Array, matrix: Array) -> Array:
        """Stored rows start with a 1, and padding with a 0.

        Padding is scored as a row of ones, since on zeros a network may have a NaN in its gradient.
        """
        return self.scores(weights, matrix[:, 1:] + (1 - matrix[:, :1]))

    def mixes_rows(self) -> Array:
        """Whether rows' scores move when the other rows do, at weights near a start."""
        rng, start = np.random.default_rng(0), self.start(0)
        weights = start + rng.uniform(0, 0.1, self.size).astype(start.dtype)
        X = jnp.asarray(rng.uniform(0.5, 1.5, (4, self.features)), start.dtype)
        before, after = (self.scores(weights, each)[1:3] for each in (X, X.at[::3].multiply(3)))
        return jnp.abs(after - before).max() > 1e-4 * jnp.abs(before).max()


def _is_trained(leaf: Any) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _kept(path: str, leaf: Any) -> Any:
    is_array = isinstance(leaf, Array | np.ndarray | np.generic)
    if isinstance(leaf, float) or (is_array and jnp.issubdtype(leaf.dtype, jnp.floating)):
        return jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(float))
    if isinstance(leaf, jax.core.Tracer):
        advice = "Make it of floats, or let `scores` close over it."
        raise InputError(f"{path!r} is of {leaf.dtype}, so cannot be trained. {advice}", KEY)
    return leaf


def check_rows_apart(mixes_rows: Any) -> None:
    if mixes_rows:
        why = "as under batch normalisation, so the objective would change with the batches"
        raise InputError(f"a row's score depends on the other rows, {why}.", KEY)


def check_dense_size(rows: int, features: int) -> None:
    """For sparse data."""
    if rows * features > MOST_CELLS_MADE_DENSE:
        limit = f"at most {MOST_CELLS_MADE_DENSE:,} cells, not {rows:,} × {features:,}"
        raise InputError(f"a network makes sparse data dense, so it takes {limit}.", KEY)
