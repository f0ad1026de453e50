"""A scalar JAX function of an array or a pytree, seen as a function of one flat vector."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdlab.errors import InputError
from gdlab.verify.probes import Probe, ProbePoint
from gdlab.verify.taylor import WIDE_LADDER, Line

POINTS_AT_ONCE = 32
NUMBERS_AT_ONCE = 1 << 22
# A new closure takes longer to compile than these few calls take without that.
CALLS_BEFORE_COMPILING = 12
# Nothing is known of how a stranger's sums are conditioned, so these are wide.
RELATIVE_TOLERANCE = {"float64": 1e-9, "float32": 2e-4}


class Flat:
    """`x` as float64 numbers in a row, and the way back."""

    def __init__(self, x: Any) -> None:
        is_array = isinstance(x, list) and not any(map(_is_container, jax.tree.leaves(x)))
        self.single = is_array or jax.tree_util.treedef_is_leaf(jax.tree.structure(x))
        self.structure: Any
        paths, self.structure = jax.tree.flatten_with_path(np.asarray(x) if is_array else x)
        self.names = ["x" + jax.tree_util.keystr(path) for path, _ in paths]
        leaves = [np.asarray(leaf) for _, leaf in paths]
        self.leaves = [leaf.astype(float) if leaf.dtype.kind in "iu" else leaf for leaf in leaves]
        for name, leaf in zip(self.names, self.leaves, strict=True):
            if leaf.dtype.name not in RELATIVE_TOLERANCE:
                raise InputError(f"{name} must be float32 or float64, not {leaf.dtype}.")
            if not np.isfinite(leaf).all():
                raise InputError(f"{name} must be finite.")
        self.starts = np.cumsum([0] + [leaf.size for leaf in self.leaves])
        if not self.starts[-1]:
            raise InputError("x holds no numbers.")
        self.x = self.ravel(self.leaves)

    def ravel(self, leaves: list[Any]) -> np.ndarray:
        return np.concatenate([np.ravel(np.asarray(leaf, np.float64)) for leaf in leaves])

    def tree(self, flat: np.ndarray, convert: Callable[..., Any] = jnp.asarray) -> Any:
        """Leading axes of `flat` become leading axes of every leaf."""
        parts = np.split(flat, self.starts[1:-1], axis=-1)
        return self.structure.unflatten(
            convert(part.reshape(flat.shape[:-1] + leaf.shape).astype(leaf.dtype))
            for part, leaf in zip(parts, self.leaves, strict=True)
        )

    def rounded(self, flat: np.ndarray) -> np.ndarray:
        return self.ravel(jax.tree.leaves(self.tree(flat, np.asarray)))

    def name(self, position: int) -> str:
        leaf = int(np.searchsorted(self.starts, position, side="right")) - 1
        index = np.unravel_index(position - self.starts[leaf], self.leaves[leaf].shape)
        return self.names[leaf] + (f"[{', '.join(map(str, index))}]" if index else "")


def _is_container(leaf: Any) -> bool:
    return not isinstance(leaf, Number)


class Function:
    def __init__(self, f: Callable[[Any], Any], flat: Flat) -> None:
        self.f, self.flat = f, flat
        value = f(flat.tree(flat.x))
        if isinstance(value, tuple | list | dict) or np.shape(value) != () or value is None:
            what = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise InputError(f"f must return a scalar, not {what}.")
        if np.asarray(value).dtype.kind != "f" or not np.isfinite(value):
            raise InputError(f"f(x) is {value}, and must be a finite float.")
        self.value = float(value)
        dtypes = {np.asarray(value).dtype.name} | {leaf.dtype.name for leaf in flat.leaves}
        self.dtype = "float64" if dtypes == {"float64"} else "float32"
        self.scales = np.where(flat.x == 0, 1, np.abs(flat.x))
        self.rng = np.random.default_rng(0)
        self._batched, self._many, self._calls = True, jax.vmap(f), 0

    def values(self, count: int, point: Callable[[int], np.ndarray]) -> np.ndarray:
        """f at point(0), ..., point(count - 1)."""
        if self._batched:
            size = int(np.clip(NUMBERS_AT_ONCE // len(self.flat.x), 1, POINTS_AT_ONCE))
            self._calls += 1
            if self._calls == CALLS_BEFORE_COMPILING:
                self._many = jax.jit(self._many)
            try:
                blocks = (
                    np.array([point(min(i, count - 1)) for i in range(start, start + size)])
                    for start in range(0, count, size)
                )
                return np.concatenate([self._many(self.flat.tree(b)) for b in blocks])[:count]
            except (jax.errors.JAXTypeError, NotImplementedError):
                self._batched = False  # it branches in Python on its values, or calls out of JAX
        return np.array([self.f(self.flat.tree(point(i))) for i in range(count)])

    def line(self, x: np.ndarray, direction: np.ndarray, steps: np.ndarray = WIDE_LADDER) -> Line:
        def values(h: np.ndarray) -> np.ndarray:
            return self.values(len(h), lambda i: x + h[i] * direction)

        return Line(values, self.dtype, steps)

    def autodiff(self, x: np.ndarray) -> np.ndarray:
        return self.flat.ravel(jax.tree.leaves(jax.grad(self.f)(self.flat.tree(x))))

    def by_differences(
        self, point: ProbePoint, coordinates: np.ndarray, allowed: np.ndarray
    ) -> Probe:
        """The gradient along these coordinates from values alone. The rest stays unknown."""
        x = point.weights
        expected, error = np.zeros_like(x), np.full_like(x, np.inf)
        for i in coordinates:
            # A power of two is added to a coordinate without rounding.
            step = 2.0 ** np.ceil(np.log2(max(abs(x[i]), 1e-3))) if x[i] else 1.0
            # Near 0, f may vary on the scale of 1 or, as a logarithm does, of the coordinate.
            further = np.arange(1, np.log2(step / (abs(x[i]) or 1)))
            steps = np.r_[WIDE_LADDER, WIDE_LADDER[-1] / 2**further]
            line = self.line(x, step * (np.arange(len(x)) == i), steps)
            expected[i], error[i] = line.derivative / step, line.error / step
        size = np.maximum(np.abs(expected), allowed / RELATIVE_TOLERANCE[self.dtype])
        return Probe(point, expected, size, error + allowed)

    def direction(self) -> np.ndarray:
        size = len(self.scales)
        return self.scales * self.rng.uniform(0.25, 1, size) * self.rng.choice([-1, 1], size)

    def autodiff_or_nan(self, x: np.ndarray) -> np.ndarray:
        try:
            return self.autodiff(x)
        except (jax.errors.JAXTypeError, ValueError):
            return np.full_like(x, np.nan)  # such as a while loop, which has no reverse mode

    def rounding(
        self, points: list[ProbePoint], gradients: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The size of each coordinate's terms, and how far rounding may move their sum."""
        epsilon, x = float(np.finfo(self.dtype).eps), points[0].weights

        def largest(arrays: Any) -> np.ndarray:
            return np.nan_to_num(np.abs(arrays), posinf=0).max(axis=0)

        size = largest(gradients)
        # Terms that cancel here do not cancel further off...
        terms = largest([self.autodiff_or_nan(x + self.direction()) for _ in range(2)])
        terms = np.minimum(terms, 1e4 * size)
        # ... and terms that have saturated, as σ - 1 does, are alive at 0.
        terms += np.minimum(largest([self.autodiff_or_nan(0 * x)]), 4 / self.scales)
        # Ill conditioning shows when the last digits of the point change.
        near, there = points[-1].weights, gradients[-1]
        shakes = 4 * epsilon * self.rng.choice([-1, 1], (2, len(x)))
        shaken = [self.autodiff_or_nan(near * (1 + shake)) - there for shake in shakes]
        allowed = RELATIVE_TOLERANCE[self.dtype] * size
        allowed += 64 * epsilon * terms + 8 * largest(shaken)
        # A coordinate lost in the rounding of the others may be 0 in theory and noise in practice.
        others = 64 * epsilon * np.minimum((size * self.scales).max() / self.scales, size.max())
        return size, allowed + np.where(size < others, others, 0)
