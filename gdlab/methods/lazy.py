"""The step of SGD, SVRG and SAGA: w ← prox(w - η (Xᵀ s + mean + l2 w)), on a batch's rows X.

`mean` is a stored gradient, which SGD does without. It and the l2 penalty move every weight at
every step. On sparse rows the weights are therefore kept as scale × stored + drift × mean, so that
a step changes two numbers and the batch's own entries. For the scale alone, see Bottou, "Stochastic
Gradient Descent Tricks", 2012.
"""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.methods.base import Turn
from gdlab.model.batching import runs_last, update_if_any
from gdlab.model.features.sparse import Sparse, SparseBatch
from gdlab.model.hints import as_one_call, never
from gdlab.model.problem import Problem

# The factors are folded into the stored weights when the scale leaves this range, far inside
# float32's...
SCALE_RANGE = 1e-9, 1e9
# ... and at fixed steps, since the two terms cancel digits as the drift grows. A fold visits every
# weight, so wider data waits for longer.
SHORTEST_PERIOD = 64
WEIGHTS_FOLDED_PER_STEP = 4


def is_lazy(problem: Problem) -> bool:
    """Centred rows, and any penalty but l2, move every weight by an amount of its own."""
    features = problem.rows and problem.rows.features
    uncentred = isinstance(features, Sparse) and features.shifts is None
    return uncentred and problem.batch_size is not None and problem.penalties.keys() <= {"l2"}


class Iterate(NamedTuple):
    """What turns the stored weights into the weights. A part that would never change is None."""

    mean: Any = None
    scale: Any = None
    drift: Any = None
    # The scale shrinks the intercept too. These are what is left of it, and what must be put back.
    shrunk_intercept: Any = None
    offset: Any = None

    @classmethod
    def of(cls, weights: Array, problem: Problem, mean: Array | None = None) -> "Iterate":
        """For weights that are stored as they are."""
        if not is_lazy(problem):
            return cls(mean)
        zero = jnp.zeros((), weights.dtype)
        drift = None if mean is None else zero
        if problem.l2 is None:
            return cls(mean, None, drift)
        intercept = (weights[0], jnp.zeros_like(weights[0])) if problem.intercept else ()
        return cls(mean, zero + 1, drift, *intercept)

    def weights(self, stored: Array) -> Array:
        weights = self._combined(stored, self.mean)
        if self.offset is None:
            return weights
        return jnp.concatenate([weights[:1] + self.offset, weights[1:]])

    def slopes(self, turn: Turn, *others: Array) -> list[Array]:
        """The slopes of the batch's losses at the weights, and at any other vectors."""
        rows, loss = turn.batch.rows, turn.batch.loss
        assert rows is not None and loss is not None
        return [loss.slopes(scores, rows.labels) for scores in self.scores(turn, *others)]

    def scores(self, turn: Turn, *others: Array) -> list[Array]:
        """The batch's scores, likewise."""
        assert turn.batch.rows is not None
        features = turn.batch.rows.features
        if not (isinstance(features, SparseBatch) and is_lazy(turn.problem)):
            return [features.times(each) for each in (turn.weights, *others)]
        own = [turn.weights] if self.mean is None else [turn.weights, self.mean]
        found = features.times_each([*own, *others])
        scores = self._combined(*found[: len(own)])
        return [scores if self.offset is None else scores + self.offset, *found[len(own) :]]

    def descend(
        self, turn: Turn, rate: Array | float, slopes: Array, renewal: Array | None = None
    ) -> tuple[Array, "Iterate"]:
        """The next stored weights and iterate. After the step, the mean grows by Xᵀ renewal."""
        problem, stored, mean = turn.batch, turn.weights, self.mean
        assert problem.rows is not None
        features = problem.rows.features
        if not (isinstance(features, SparseBatch) and is_lazy(problem)):
            gradient = features.transposed_times(slopes) + (0 if mean is None else mean)
            mean = mean if renewal is None else mean + features.transposed_times(renewal)
            return descended(turn, rate, gradient), Iterate(mean)

        stored, after = self._decayed(rate, problem.l2)._folded_if_due(turn, slopes)
        # Unless that is taken back, the drift applies the renewal to earlier steps too.
        moves = -rate * slopes - (0 if renewal is None else after.drift * renewal)
        moves = moves if after.scale is None else moves / after.scale
        if renewal is None:
            (stored,) = features.add_to_each([stored], [moves])
        else:
            stored, mean = features.add_to_each([stored, mean], [moves, renewal])
        if after.offset is not None:
            firsts = _first_entries(None, (stored, mean))
            after = after._replace(shrunk_intercept=after._combined(*firsts))
        return stored, after._replace(mean=mean)

    def _combined(self, stored: Array, mean: Any = None) -> Array:
        scaled = stored if self.scale is None else self.scale * stored
        return scaled if self.drift is None else scaled + self.drift * mean

    def _decayed(self, rate: Array | float, l2: Any) -> "Iterate":
        """After the part of a step that moves every weight."""
        shrink = 1 if l2 is None else 1 - rate * l2
        return self._replace(
            scale=None if self.scale is None else self.scale * shrink,
            drift=None if self.drift is None else self.drift * shrink - rate,
            offset=None if self.offset is None else self.offset + rate * l2 * self.shrunk_intercept,
        )

    def _folded_if_due(self, turn: Turn, slopes: Array) -> tuple[Array, "Iterate"]:
        stored, scale, drift = turn.weights, self.scale, self.drift
        if scale is None and drift is None:
            return stored, self
        # Waiting for the slopes lets XLA write the weights in place, rather than to a copy.
        due = never(slopes)
        if scale is not None:
            due |= (jnp.abs(scale) < SCALE_RANGE[0]) | (jnp.abs(scale) > SCALE_RANGE[1])
        if drift is not None:
            period = max(SHORTEST_PERIOD, len(stored) // WEIGHTS_FOLDED_PER_STEP)
            due |= turn.t % (1 << period.bit_length() - 1) == 0

        def fold(before: tuple[Array, ...], mean: Array | None) -> tuple[Array | None, ...]:
            stored, scale, drift = before
            return (
                Iterate(mean, scale, drift).weights(stored),
                None if scale is None else jnp.ones_like(scale),
                None if drift is None else jnp.zeros_like(drift),
            )

        stored, scale, drift = update_if_any(due, fold, (stored, scale, drift), self.mean)
        return stored, self._replace(scale=scale, drift=drift)


def change_since(earlier: Array, turn: Turn) -> Array:
    """Of the loss's gradient on the batch. A network's does not follow from slopes alone."""
    loss, rows = turn.batch.keeping(), turn.batch.rows
    if loss.network is not None or rows is None:
        return loss.gradient(turn.weights) - loss.gradient(earlier)
    now, then = Iterate().slopes(turn, earlier)
    return rows.features.transposed_times(rows.weigh(now - then))


def descended(turn: Turn, rate: Array | float, estimate: Array) -> Array:
    """The weights after a step along an estimate of the loss's gradient."""
    gradient = turn.batch.add_penalties(turn.weights, jnp.zeros(()), estimate)[1]
    return turn.batch.prox(turn.weights - rate * gradient, rate)


@runs_last
def _first_entries(_: None, vectors: Any) -> Any:
    return as_one_call(partial(jax.tree.map, itemgetter(0)), vectors)
