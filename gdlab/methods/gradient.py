"""Gradient descent and its step-size rules. With a batch size, it is stochastic."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gdlab.errors import InputError
from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn, no_state
from gdlab.methods.lazy import Iterate, is_lazy
from gdlab.methods.search import backtrack, rounding
from gdlab.model.problem import Problem, norm

SILVER_RATIO = 1 + 2**0.5


def gd(
    learning_rate: Rate,
    momentum: Rate | None = None,
    nesterov: bool = False,
    line_search: str | None = None,
    average: bool | Array | float = False,
) -> Method:
    """w ← prox(w - η g + β (w - the previous w)), where g is the gradient on this step's rows.

    Nesterov's method takes g after adding the momentum, and the heavy ball before.

    Args:
        learning_rate: η, as a number or a function of the step t.
        momentum: β, likewise. With `nesterov` the default is t/(t + 3).
        nesterov: Whether to take g after adding the momentum.
        line_search: "armijo" halves η until the objective falls enough, and reports `step_size`.
        average: Reports the mean of the iterates: all if True, or those after this step.

    >>> result = gdlab.train(problem, gd(1.0, momentum=0.5), steps=100)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.switches(nesterov=nesterov)
    needs.numbers(momentum=momentum, average=None if isinstance(average, bool) else average)
    if line_search not in (None, "armijo"):
        raise InputError("the only line search is `armijo`.", "line_search")
    if line_search and momentum is not None and not nesterov:
        raise InputError("a line search takes momentum only with `nesterov: true`.", "line_search")
    if momentum is None and nesterov:
        momentum = lambda t: t / (t + 3)  # noqa: E731

    if momentum is None and not line_search and average is False:
        return _plain_gd(learning_rate)

    def init(weights: Array, problem: Problem) -> tuple[Any, Any]:
        if line_search:
            needs.smooth_loss(problem, "a line search")
        longest = jnp.array(jnp.inf, weights.dtype) if line_search else None
        return None if momentum is None else weights, longest

    def step(state: tuple[Any, Any], turn: Turn) -> Step:
        (previous, longest), rate, ahead = state, turn.rate(learning_rate), turn.weights
        if momentum is not None:
            ahead, previous = ahead + turn.rate(momentum) * (ahead - previous), ahead
        if nesterov:
            turn = replace(turn, weights=ahead, known=None)
        if not line_search:
            return Step(turn.problem.prox(ahead - rate * turn.gradient, rate), (previous, None))
        found = backtrack(turn, jnp.minimum(rate, longest))
        # Acceleration is proved only for step sizes that never grow.
        longest = jnp.where(found.clear & (not nesterov), 2 * found.rate, found.rate)
        told = {"step_size": found.rate}
        return Step(found.weights, (previous, longest), found.trials * turn.share, told)

    method = Method(init, step, takes_l1=True, random=False, splits_rows=True)
    return method if average is False else averaged(method, 0 if average is True else average)


def _plain_gd(learning_rate: Rate) -> Method:
    """w ← prox(w - η g). On a sparse batch the same step costs only its entries (lazy.py)."""

    def step(iterate: Iterate, turn: Turn) -> Step:
        rate, rows = turn.rate(learning_rate), turn.batch.rows
        if not is_lazy(turn.problem):
            return Step(turn.problem.prox(turn.weights - rate * turn.gradient, rate), iterate)
        assert rows is not None
        (slopes,) = iterate.slopes(turn)
        return Step(*iterate.descend(turn, rate, rows.weigh(slopes)))

    return Method(
        init=Iterate.of,
        step=step,
        output=lambda stored, iterate, problem: iterate.weights(stored),
        takes_l1=True,
        random=False,
        splits_rows=True,
    )


def sgd(
    learning_rate: Rate,
    momentum: Rate | None = None,
    nesterov: bool = False,
    line_search: str | None = None,
    average: bool | Array | float = False,
) -> Method:
    """`gd` on one row at a time, unless a `batch_size` says otherwise. Its arguments are `gd`'s.

    >>> result = gdlab.train(problem, sgd(0.1), epochs=5, batch_size=2)
    >>> int(result.curves["step"][-1])
    15
    """
    return replace(gd(learning_rate, momentum, nesterov, line_search, average), batch_size=1)


def averaged(method: Method, start: Array | float) -> Method:
    """Reports the mean of the iterates after step `start` (Polyak and Juditsky, 1992)."""

    def step(state: tuple[Any, Array], turn: Turn) -> Step:
        weights, inner, extra, info = method.step(state[0], turn)
        count = jnp.maximum(turn.t + 1 - jnp.floor(start), 1).astype(weights.dtype)
        mean = jnp.where(count > 1, state[1] + (weights - state[1]) / count, weights)
        return Step(weights, (inner, mean), extra, info)

    return replace(
        method,
        init=lambda weights, problem: (method.init(weights, problem), weights),
        step=step,
        output=lambda weights, state, problem: state[1],
    )


def normalized_gd(learning_rate: Rate) -> Method:
    """w ← w - η g / ‖g‖: every step has length η, however small the gradient is.

    Args:
        learning_rate: η, as a number or a function of the step t.

    >>> result = gdlab.train(problem, normalized_gd(lambda t: 1 / (1 + t)), steps=200)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def step(state: None, turn: Turn) -> Step:
        length = norm(turn.gradient)
        direction = turn.gradient / jnp.where(length > 0, length, 1)
        return Step(turn.weights - turn.rate(learning_rate) * direction)

    return Method(no_state, step, random=False, splits_rows=True)


def polyak(minimum: Array | float | None = None) -> Method:
    """w ← w - (f(w) - f*) g / ‖g‖², where f* is `minimum` or else is solved for.

    Args:
        minimum: f*. Only a config can leave it out.

    >>> result = gdlab.train(problem, polyak(minimum=0.5392451), steps=100)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.numbers(minimum=minimum)

    def step(state: None, turn: Turn) -> Step:
        needs.all_rows(turn, "polyak")
        least = turn.problem.optimum if minimum is None else minimum
        assert least is not None
        # Rounding error in the gap, over a tiny gradient, would throw the weights far off.
        gap = jnp.maximum(turn.value - least - 4 * rounding(turn.problem, turn.value), 0)
        length = norm(turn.gradient)
        length = jnp.where(length > 0, length, 1)
        return Step(turn.weights - gap / length * (turn.gradient / length))

    return Method(no_state, step, needs_optimum=minimum is None, random=False, splits_rows=True)


def silver(learning_rate: Rate) -> Method:
    """GD at η (1 + (1 + √2)^(k - 1)), where 2^k is the largest power of two that divides t + 1.

    Altschuler and Parrilo, "Acceleration by Stepsize Hedging II", 2023.

    Args:
        learning_rate: η, for which theory gives 1/L.

    >>> result = gdlab.train(problem, silver(1.0), steps=63)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """

    def step(state: None, turn: Turn) -> Step:
        needs.all_rows(turn, "silver")
        twos = lax.population_count(turn.t & ~(turn.t + 1)).astype(turn.weights.dtype)
        rate = turn.rate(learning_rate) * (1 + SILVER_RATIO ** (twos - 1))
        return Step(turn.problem.prox(turn.weights - rate * turn.gradient, rate))

    return Method(no_state, step, takes_l1=True, random=False, splits_rows=True)
