"""Loopless Katyusha: variance reduction with momentum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdlab.methods import coins, needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.problem import Problem


class Anchor(NamedTuple):
    weights: Array
    gradient: Array  # on all rows
    until: Array  # the step before which it moves


class KatyushaState(NamedTuple):
    z: Array
    previous: Array  # the weights before the latest step
    anchor: Anchor


def loopless_katyusha(
    learning_rate: Rate, p: Array | float | None = None, mu: Array | float | None = None
) -> Method:
    """Loopless SVRG's estimate v, taken at x = θ z + a/2 + (1/2 - θ) w, where a is the anchor.

    z ← (z + α (μ x - v))/(1 + α μ), and w ← x + θ (the move of z). Here α = η/(3θ), and
    θ = min(√(2 μ η/(3p)), 1/2). Kovalev, Horváth and Richtárik, ALT 2020. Their θ is 0 where μ is,
    so there it is 2/(4 + p t), as Allen-Zhu's Katyusha has it after p t rounds.

    Args:
        learning_rate: η, for which theory gives 1/Lmax.
        p: The chance that a step moves the anchor. The default is b/n on batches of b rows.
        mu: μ, the strong convexity. The default is the strength of the l2 penalty.

    >>> result = gdlab.train(problem, loopless_katyusha(0.5), epochs=50)
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.chances(p=p)
    needs.not_negative(mu=mu)

    def init(weights: Array, problem: Problem) -> KatyushaState:
        needs.data(problem, "loopless_katyusha")
        needs.smooth_loss(problem, "loopless_katyusha")
        return KatyushaState(weights, weights, Anchor(weights, weights, jnp.zeros((), int)))

    def step(state: KatyushaState, turn: Turn) -> Step:
        (z, previous, anchor), problem, rate = state, turn.problem, turn.rate(learning_rate)
        chance, heads = coins.once_an_epoch(problem) if p is None else p, turn.t == anchor.until
        convexity = next(each for each in (mu, problem.l2, 0.0) if each is not None)

        def moved(_: Anchor) -> Anchor:
            return Anchor(previous, problem.gradient(previous), coins.next_heads(turn, chance))

        anchor = coins.seldom(heads, moved, anchor, turn)
        theta = _theta(convexity * rate, chance, turn.t).astype(z.dtype)
        x = theta * z + anchor.weights / 2 + (1 / 2 - theta) * turn.weights
        v = turn.batch.gradient(x) - turn.batch.gradient(anchor.weights) + anchor.gradient
        alpha = rate / (3 * theta)
        move = alpha * (convexity * (x - z) - v) / (1 + alpha * convexity)
        state = KatyushaState(z + move, turn.weights, anchor)
        return Step(x + theta * move, state, turn.share + heads)

    return Method(init, step, batch_size=1)


def _theta(sigma: Array | float, p: Array | float, t: Array) -> Array:
    """Given σ = μ η."""
    root = jnp.sqrt(2 * jnp.where(sigma > 0, sigma, 1) / (3 * p))
    return jnp.where(sigma > 0, jnp.minimum(root, 1 / 2), 2 / (4 + p * t))
