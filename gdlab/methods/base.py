"""What a method is: two pure functions, written for one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError
from gdlab.model.problem import Problem

Rate = Array | float | Callable[[Array], Array]


@dataclass(frozen=True)
class Turn:
    """What one step may look at. Whatever it leaves alone is never computed."""

    weights: Array
    problem: Problem  # on all training rows
    batch: Problem  # on this step's rows, scaled to estimate `problem`
    rows: Array | None  # this step's row numbers, or None for all; `problem.n` marks padding
    next_rows: Array | None
    t: Array  # the step, from 0
    seed: Array
    known: tuple[Array, Array] | None = None  # the value and gradient, if the loop has them
    uneven: Array | None = None  # the `corrections`, where rows differ in their chances

    @cached_property
    def _value_and_gradient(self) -> tuple[Array, Array]:
        return self.known or self.batch.value_and_gradient(self.weights)

    @property
    def value(self) -> Array:
        """The batch's objective at `weights`, without a proximal penalty."""
        return self._value_and_gradient[0]

    @property
    def gradient(self) -> Array:
        """The gradient of `value`."""
        return self._value_and_gradient[1]

    @property
    def corrections(self) -> Array:
        """Each row's 1/(n × its chance of being drawn), which `batch` has in its shares."""
        count = self.problem.padded_rows if self.rows is None else len(self.rows)
        return jnp.ones(count, self.weights.dtype) if self.uneven is None else self.uneven

    @property
    def row_gradients(self) -> Array:
        """Each row's own estimate of the gradient, along a first axis. It is 0 for padding."""
        if self.problem.n is None:
            raise InputError("row_gradients needs rows of data, and an objective has none.", "use")
        rows = jnp.arange(self.problem.padded_rows) if self.rows is None else self.rows
        scale = 1 if self.uneven is None else self.uneven
        gradients = self.problem.batch(rows, scale).row_gradients(self.weights)
        return jnp.where(jnp.less(rows, self.problem.n), gradients.T, 0).T

    @property
    def key(self) -> Array:
        """A random key that depends on the run's seed and the step alone."""
        return jax.random.fold_in(jax.random.key(self.seed), self.t)

    @property
    def share(self) -> Array | float:
        """The passes over the data that one reading of this batch counts for."""
        if self.rows is None or self.problem.n is None:
            return 1.0
        return jnp.less(self.rows, self.problem.n).sum() / self.problem.n

    def rate(self, learning_rate: Rate) -> Array | float:
        """This step's value of a learning rate that may be a schedule."""
        if isinstance(learning_rate, str):
            raise InputError("only a config takes a formula. Give a number or a function of t.")
        return learning_rate(self.t) if callable(learning_rate) else learning_rate


class Step(NamedTuple):
    """What a step returns.

    Args:
        weights: The next weights, in the shape of `turn.weights`.
        state: The next state, with the structure and shapes that `init` gave.
        extra_passes: Passes over the data beyond one reading of the batch, as a line search spends.
        info: Numbers by name, such as the step size that it chose. Each becomes a curve.

    >>> Step(jnp.zeros(3)).state is None
    True
    """

    weights: Array
    state: Any = None
    extra_passes: Array | float | None = None
    info: dict[str, Any] | None = None


@dataclass(frozen=True)
class Method:
    """An optimiser: `init(weights, problem)` gives a state, and `step(state, turn)` a `Step`.

    Both are pure functions of one run. Weights have shape (features,), or (features, classes)
    under softmax. The state is any pytree of arrays. The comments below give the other arguments.

    >>> def sign_descent(learning_rate):
    ...     def step(state, turn):
    ...         return Step(turn.weights - turn.rate(learning_rate) * jnp.sign(turn.gradient))
    ...     return Method(lambda weights, problem: None, step)
    >>> problem = gdlab.make_problem([[1.0], [-1.0]], [1, 0], intercept=False)
    >>> gdlab.train(problem, sign_descent(0.25), steps=4).weights.tolist()
    [1.0]
    """

    init: Callable[[Array, Problem], Any]
    step: Callable[[Any, Turn], Step]
    # output(weights, state, problem): the weights to report, where they are not those it trains.
    output: Callable[[Array, Any, Problem], Array] | None = None
    # solved(state): whether to stop as converged. Asked at the start and after every epoch.
    solved: Callable[[Any], Array] | None = None
    # Whether it applies `problem.prox`; if not, l1 and any other proximal penalty are refused.
    takes_l1: bool = False
    # Whether it reads `problem.optimum`.
    needs_optimum: bool = False
    # False promises that it leaves `turn.key` alone, so equal runs of all seeds are trained once.
    random: bool = True
    # True promises that it sees the data only through sums over all rows, which devices can share.
    splits_rows: bool = False
    # scratch(weights.size): how many numbers a step needs for one run, beyond its state.
    scratch: Callable[[int], int] | None = None
    # evaluated(state): the objective and the smooth part's gradient at the weights that it reports,
    # if it keeps them. A tolerance then costs no pass of its own.
    evaluated: Callable[[Any], tuple[Array, Array]] | None = None
    # renew(state, turn) gives a `Step` too, on all rows, before every step whose t is a multiple of
    # period(problem). Kept out of `step`, it does not slow the steps between down.
    renew: Callable[[Any, Turn], Step] | None = None
    period: Callable[[Problem], Array | float] | None = None  # an epoch, unless given
    # The rows of a step in `gdlab.train`, unless the call says otherwise. None is all of them.
    batch_size: int | None = None
    # A `model.init` to start from, whatever the problem's is. Only built-in methods may set it.
    start: str | None = None


def no_state(weights: Array, problem: Problem) -> None:
    return None
