"""Losses as functions of scores. Every slope and curvature that trains is derived from these."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gdlab.errors import InputError, unknown_name
from gdlab.model.series import exp_to_zero, log1p_to_one

# A score that is on one side of any kink at 0, and otherwise the same as 0.
BESIDE_ZERO = 2.0**-60


def cross_entropy(scores: ArrayLike, labels: ArrayLike) -> Array:
    """The logistic loss of each row: -y log σ(z) - (1 - y) log σ(-z).

    A label y is 0 or 1, or a probability between them. -1 stands for 0.
    The value and its first two derivatives keep full relative precision in both tails and at 0.

    Args:
        scores: The log-odds z, of any shape.
        labels: The same shape as `scores`, or a scalar.

    Returns:
        The losses, in the shape and precision of `scores`.

    >>> round(float(cross_entropy(0.0, 1)), 6)
    0.693147
    """
    z, y = _alike(scores, labels)
    if not isinstance(labels, jax.core.Tracer):
        _check_probabilities(np.asarray(labels))
    y = jnp.where(y < 0, 0, y)
    # Unlike abs and max, a `where` gives 0 to one smooth branch, so derivatives there are right.
    positive = z >= 0
    size, wrong = jnp.where(positive, z, -z), jnp.where(positive, 1 - y, y)
    certain = (wrong == 0) & (size == jnp.inf)
    return log1p_to_one(exp_to_zero(-size)) + wrong * jnp.where(certain, 0, size)


def _check_probabilities(labels: np.ndarray) -> None:
    others = labels[~((labels >= 0) & (labels <= 1) | (labels == -1))]
    if others.size:
        raise InputError(f"a label is from 0 to 1, or -1 for 0, and one of these is {others[0]}.")


def softmax_cross_entropy(scores: Array, labels: Array) -> Array:
    """-log of the probability of each row's class, for scores of shape (rows, classes)."""
    classes = jnp.arange(scores.shape[-1])
    is_top = classes == jnp.argmax(scores, axis=-1, keepdims=True)
    below_top = scores - jnp.sum(jnp.where(is_top, scores, 0), axis=-1, keepdims=True)
    # Leaving the top class's 1 to log1p keeps the precision of a nearly certain row.
    others = jnp.sum(jnp.where(is_top, 0, exp_to_zero(below_top)), axis=-1)
    # The top class's own 0 is left out too: its slope of 1 - 1 would swallow the others'.
    behind = (classes == labels[..., None]) & ~is_top
    return jnp.log1p(others) - jnp.sum(jnp.where(behind, below_top, 0), axis=-1)


def squared(scores: Array, labels: Array) -> Array:
    """(σ(z) - y)², the squared error between probability and label. It is not convex."""
    return jnp.expm1(-cross_entropy(scores, labels)) ** 2


def perceptron(scores: Array, labels: Array) -> Array:
    """max(0, -m) of the margin m. A score of 0 counts as wrong, so it has that side's slope."""
    margins = _margins(scores, labels)
    return jnp.where(margins > 0, 0, -margins)


def hinge(scores: Array, labels: Array) -> Array:
    """max(0, 1 - m) of the margin m, with slope 0 at the kink."""
    margins = _margins(scores, labels)
    return jnp.where(margins >= 1, 0, 1 - margins)


def exponential(scores: Array, labels: Array) -> Array:
    """exp(-m) of the margin m."""
    return jnp.exp(-_margins(scores, labels))


def least_squares(scores: Array, labels: Array) -> Array:
    """½ (z - y)², for labels that are any numbers."""
    scores, labels = _alike(scores, labels)
    return (scores - labels) ** 2 / 2


def _margins(scores: ArrayLike, labels: ArrayLike) -> Array:
    scores, labels = _alike(scores, labels)
    return jnp.where(labels > 0, scores, -scores)


def _alike(scores: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    """Both as floats of the scores' precision."""
    scores, labels = jnp.asarray(scores), jnp.asarray(labels)
    if labels.ndim and scores.ndim and scores.shape != labels.shape:
        raise InputError(f"scores have shape {scores.shape}, but labels have shape {labels.shape}")
    dtype = jnp.result_type(scores, float)
    return scores.astype(dtype), labels.astype(dtype)


@dataclass(frozen=True)
class Loss:
    """A loss for each row, with what is known of it.

    Args:
        function: `function(scores, labels)` gives a value for each row. Labels are 0 or 1.
        curvature: A bound on its second derivative in the score, for `L`. By default that is
            looked for on a grid of scores.
        smooth: False if it has a kink, so that line searches and solvers refuse it.
        numeric_labels: The labels are any numbers, as in a regression, and not classes. There is
            then no accuracy, and no `L` unless `curvature` is given.

    >>> squared_error = Loss(lambda scores, labels: (scores - labels) ** 2 / 2, curvature=1)
    >>> squared_error.slopes(jnp.array([3.0]), jnp.array([1.0])).tolist()
    [2.0]
    """

    function: Callable[[Array, Array], Array]
    curvature: float | None = None
    smooth: bool = True
    numeric_labels: bool = False

    def __call__(self, scores: Array, labels: Array) -> Array:
        return self.function(scores, labels)

    def values(self, scores: Array, labels: Array) -> Array:
        return self.function(scores, labels).astype(scores.dtype)

    def slopes(self, scores: Array, labels: Array) -> Array:
        """The derivative of each row's loss in its own score."""
        return jax.grad(lambda z: self.values(z, labels).sum())(scores)

    def curvature_bound(self) -> float | None:
        """The stated bound, or else the largest curvature on a grid of scores, if it levels off."""
        # The grid has labels of 0 and 1 alone.
        return self.curvature or (None if self.numeric_labels else _largest_curvature(self))


def slope_is_wrong_at_zero(loss: Loss) -> Array:
    """Whether autodiff's slope at a score of 0 is outside the range of those on its two sides.

    So it is for max(z, 0) + log1p(exp(-|z|)), whose kinks cancel but whose rules at them do not.
    """
    scores, labels = np.repeat([-BESIDE_ZERO, 0, BESIDE_ZERO], 2), np.tile([0.0, 1.0], 3)
    below, at, above = loss.slopes(jnp.asarray(scores), jnp.asarray(labels)).reshape(3, 2)
    slack = 1e-4 * (jnp.abs(below) + jnp.abs(above))
    return jnp.any(jnp.abs(at - (below + above) / 2) > jnp.abs(above - below) / 2 + slack)


@dataclass(frozen=True)
class OwnLoss:
    """Calls a user's loss, which expects rows alone, on scores that may have an axis of runs too.

    Unlike closures, equal ones share compiled programs.
    """

    function: Callable[[Array, Array], Array]
    avoids_zero: bool = False  # takes it just above a score of 0, where every run starts

    def __call__(self, scores: Array, labels: Array) -> Array:
        import chex  # slow to import

        if self.avoids_zero:
            scores += BESIDE_ZERO * (scores == 0)
        values = self.function(scores.ravel(), labels.ravel())
        chex.assert_shape(values, (scores.size,), custom_message="A loss gives one value per row.")
        return values.reshape(scores.shape)


def builtin_loss(name: str, classes: int) -> Loss:
    if name not in LOSSES:
        raise InputError(unknown_name("loss", name, LOSSES), "model.loss")
    return SOFTMAX if classes > 2 else LOSSES[name]


def takes_numbers(loss: object) -> bool:
    """Whether the labels of a name, a function or a `Loss` are any numbers."""
    found = LOSSES.get(loss) if isinstance(loss, str) else loss
    return isinstance(found, Loss) and found.numeric_labels


def check_classes(loss: object, classes: int) -> None:
    if classes > 2 and loss != "cross_entropy":
        advice = "Pick two with data.classes, or one against the rest with data.positive."
        raise InputError(f"only cross_entropy takes {classes} classes. {advice}", "model.loss")


@lru_cache
def _largest_curvature(loss: Loss) -> float | None:
    scores, labels = np.tile(np.linspace(-32.0, 32.0, 4097), 2), np.repeat([0.0, 1.0], 4097)

    def curvatures(z: Array, y: Array) -> Array:
        return jax.jvp(lambda at: loss.slopes(at, y), (z,), (jnp.ones_like(z),))[1]

    with jax.ensure_compile_time_eval():
        found = np.abs(jax.jit(curvatures)(scores, labels))
    largest = float(found.max())
    still_growing = largest > 1.001 * found[np.abs(scores) <= 16].max()
    return largest if 0 < largest < np.inf and not still_growing else None


LOSSES = {
    "cross_entropy": Loss(cross_entropy, curvature=1 / 4),
    # 2p²(1 - p)(2 - 3p) is greatest at p = (15 - √33)/24.
    "squared": Loss(squared, curvature=0.1540585701213505),
    "perceptron": Loss(perceptron, smooth=False),
    "hinge": Loss(hinge, smooth=False),
    "exponential": Loss(exponential),
    "least_squares": Loss(least_squares, curvature=1, numeric_labels=True),
}
SOFTMAX = Loss(softmax_cross_entropy, curvature=1 / 2)
