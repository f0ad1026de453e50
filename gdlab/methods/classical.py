"""The linear classifiers that a course meets before logistic regression.

They have aims of their own: the study's loss and l2 penalty only score what they find.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError
from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.search import choose
from gdlab.model.losses import LOSSES
from gdlab.model.problem import Problem


class Mistakes(NamedTuple):
    slopes: Array  # of the perceptron loss: not 0 for a row that is wrong or has a score of 0
    error: Array  # as `accuracy` counts it


def pla(learning_rate: Rate) -> Method:
    """w ← w + η y x for a random wrong row, with y = ±1, until no row is wrong.

    Args:
        learning_rate: η, as a number or a function of the step t.

    >>> result = gdlab.train(problem, pla(1.0), steps=50)
    >>> result.weights.shape
    (3,)
    """

    def init(weights: Array, problem: Problem) -> Mistakes:
        needs.linear_scores(problem, "the perceptron")
        if problem.loss and problem.loss.numeric_labels:
            raise InputError("the perceptron needs classes, and these labels are numbers.", "use")
        if weights.ndim > 1:
            advice = "Pick two with data.classes, or one against the rest with data.positive."
            raise InputError(f"the perceptron tells only two classes apart. {advice}", "use")
        return _mistakes(problem, weights)

    def step(mistakes: Mistakes, turn: Turn) -> Step:
        needs.all_rows(turn, "the perceptron")
        rows, slopes = turn.problem.rows, mistakes.slopes
        assert rows is not None
        # Row weights act as repeats. The draw is in float32 so that both dtypes make the same one.
        chances = jnp.cumsum(rows.weigh(jnp.abs(slopes)))
        draw = (1 - jax.random.uniform(turn.key, dtype=jnp.float32)) * chances[-1]
        row = jnp.argmax((chances >= draw) & (slopes != 0))
        gradient = rows.features.take(row[None]).transposed_times(slopes[row][None])
        weights = turn.weights - turn.rate(learning_rate) * gradient
        return Step(weights, _mistakes(turn.problem, weights))

    return Method(init, step, solved=_separates)


class Pocket(NamedTuple):
    mistakes: Mistakes
    weights: Array
    error: Array


def pocket(learning_rate: Rate) -> Method:
    """Runs `pla`, and reports the weights with the least training error so far.

    Args:
        learning_rate: η, as a number or a function of the step t.

    >>> result = gdlab.train(problem, pocket(1.0), steps=50)
    >>> round(float(result.curves["accuracy"][-1]), 2)
    0.83
    """
    inner = pla(learning_rate)

    def init(weights: Array, problem: Problem) -> Pocket:
        mistakes = inner.init(weights, problem)
        return Pocket(mistakes, weights, mistakes.error)

    def step(state: Pocket, turn: Turn) -> Step:
        weights, mistakes, *_ = inner.step(state.mistakes, turn)
        better = (mistakes.error < state.error) | _separates(mistakes)
        return Step(
            weights, Pocket(mistakes, *choose(better, (weights, mistakes.error), state[1:]))
        )

    return replace(
        inner,
        init=init,
        step=step,
        output=lambda weights, state, problem: state.weights,
        solved=lambda state: _separates(state.mistakes),
    )


def least_squares() -> Method:
    """Stays at its start, the fit of `init: least_squares`. Its one step counts that pass.

    >>> result = gdlab.train(problem, least_squares())
    >>> round(float(result.curves["accuracy"][-1]), 2)
    0.83
    """

    def init(weights: Array, problem: Problem) -> Array:
        needs.linear_scores(problem, "least_squares")
        return jnp.array(False)

    def step(state: Array, turn: Turn) -> Step:
        needs.all_rows(turn, "least_squares")
        return Step(turn.weights, jnp.array(True))

    return Method(
        init,
        step,
        solved=lambda stepped: stepped,
        random=False,
        splits_rows=True,
        start="least_squares",
    )


def least_squares_fit(problem: Problem, shape: tuple[int, ...]) -> Array:
    """`Design.least_squares` for rows that may be traced. It holds them as a dense matrix."""
    needs.linear_scores(problem, "least_squares")
    assert problem.rows is not None
    rows = problem.batch(jnp.arange(problem.padded_rows), 1).rows
    assert rows is not None
    own = jnp.arange(shape[1]) if len(shape) > 1 else jnp.ones(1)
    counted = rows.shares > 0
    roots = (counted * jnp.sqrt(jnp.where(counted, rows.shares, 1)))[:, None]
    targets = jnp.where(rows.labels[:, None] == own, roots, -roots)
    if problem.loss and problem.loss.numeric_labels:
        targets = roots * rows.labels[:, None]
    matrix = rows.features.dense()  # type: ignore[union-attr]
    return jnp.linalg.lstsq(roots * matrix, targets)[0].reshape(shape)


def _mistakes(problem: Problem, weights: Array) -> Mistakes:
    rows = problem.rows
    assert rows is not None
    scores = rows.features.times(weights)
    slopes = jnp.where(rows.shares > 0, LOSSES["perceptron"].slopes(scores, rows.labels), 0)
    return Mistakes(slopes, rows.weigh((scores > 0) != rows.labels).sum())


def _separates(mistakes: Mistakes) -> Array:
    return ~mistakes.slopes.any()
