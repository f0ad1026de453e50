"""SARAH and PAGE, which correct the last estimate of the gradient at every step."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import coins, needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.methods.lazy import Iterate, change_since, descended, is_lazy
from gdlab.model.hints import never
from gdlab.model.problem import Problem


class Estimate(NamedTuple):
    iterate: Iterate  # its mean is the estimate of the loss's gradient
    # The previous weights. A lazy step keeps only the batch's scores at them, taken a step ahead.
    previous: Array
    age: Array  # the steps since the estimate was exact


def sarah(learning_rate: Rate, inner_steps: Array | float | None = None) -> Method:
    """v ← v + g(w) - g(the previous w), then w ← prox(w - η v). Every `inner_steps`, v ← ∇f(w).

    Nguyen, Liu, Scheinberg and Takáč, ICML 2017. Each round starts from the last one's end.

    Args:
        learning_rate: η, for which theory gives 1/(2 Lmax).
        inner_steps: The steps between full gradients. The default is an epoch.

    >>> result = gdlab.train(problem, sarah(0.2), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.positive(inner_steps=inner_steps)

    def init(weights: Array, problem: Problem) -> Estimate:
        needs.data(problem, "this method")
        scores = jnp.zeros_like(weights, shape=(problem.batch_size, *weights.shape[1:]))
        iterate = Iterate.of(weights, problem, jnp.zeros_like(weights))
        return Estimate(iterate, scores if is_lazy(problem) else weights, jnp.zeros((), int))

    def step(state: Estimate, turn: Turn) -> Step:
        iterate, rows, loss = state.iterate, turn.batch.rows, turn.batch.loss
        assert rows is not None and loss is not None and turn.next_rows is not None
        if not is_lazy(turn.problem):
            mean = iterate.mean + jnp.where(state.age == 0, 0, change_since(state.previous, turn))
            after = Estimate(Iterate(mean), turn.weights, state.age + 1)
            return Step(descended(turn, turn.rate(learning_rate), mean), after, turn.share)
        (ahead,) = iterate.scores(replace(turn, batch=turn.problem.batch(turn.next_rows, 1)))
        # Waiting for those scores lets XLA write the weights in place, rather than to a copy.
        exact = (state.age == 0) | never(ahead)
        now, then = iterate.slopes(turn)[0], loss.slopes(state.previous, rows.labels)
        change = rows.weigh(jnp.where(exact, 0, now - then))
        stored, iterate = iterate.descend(turn, turn.rate(learning_rate), change, change)
        return Step(stored, Estimate(iterate, ahead, state.age + 1), turn.share)

    return Method(
        init,
        step,
        output=lambda stored, state, problem: state.iterate.weights(stored),
        takes_l1=True,
        random=False,
        renew=lambda state, turn: Step(*_made_exact(turn.weights, state, turn.problem), 1),
        period=None if inner_steps is None else lambda problem: inner_steps,
        batch_size=1,
    )


def page(learning_rate: Rate, p: Array | float | None = None) -> Method:
    """`sarah`, in which v ← ∇f(w) at the first step, and at any other with the chance p.

    Li, Bao, Zhang and Richtárik, ICML 2021.

    Args:
        learning_rate: η, for which theory gives 1/(Lmax (1 + √n/b)) on batches of b rows.
        p: The default is b/(n + b).

    >>> result = gdlab.train(problem, page(0.2), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.chances(p=p)
    inner = sarah(learning_rate)

    def step(state: tuple[Estimate, Array], turn: Turn) -> Step:
        odds = coins.once_an_epoch(turn.problem)
        chance, heads = odds / (1 + odds) if p is None else p, turn.t == state[1]

        def renew(run: tuple[Array, Estimate, Array]) -> tuple[Array, Estimate, Array]:
            return *_made_exact(*run[:2], turn.problem), coins.next_heads(turn, chance)

        stored, estimate, due = coins.seldom(heads, renew, (turn.weights, *state), turn)
        stored, estimate, *_ = inner.step(estimate, replace(turn, weights=stored))
        return Step(stored, (estimate, due), turn.share + heads)

    return Method(
        init=lambda weights, problem: (inner.init(weights, problem), jnp.zeros((), int)),
        step=step,
        output=lambda stored, state, problem: state[0].iterate.weights(stored),
        takes_l1=True,
        batch_size=1,
    )


def _made_exact(stored: Array, state: Estimate, problem: Problem) -> tuple[Array, Estimate]:
    weights = state.iterate.weights(stored)
    iterate = Iterate.of(weights, problem, problem.keeping().gradient(weights))
    return weights, Estimate(iterate, state.previous, jnp.zeros_like(state.age))
