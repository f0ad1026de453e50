"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gdlab.errors import InputError
from gdlab.methods import needs, preconditioning, search
from gdlab.methods.base import Method, Step, Turn
from gdlab.methods.preconditioning import Basis
from gdlab.model.problem import Problem, norm

LONGEST_MEMORY = 1000
# Its model is rough, so one step that promises nothing does not show that it has arrived.
PATIENCE = 20


class Memory(NamedTuple):
    """The latest steps, in a ring. An empty place has a reciprocal of 0."""

    moves: Array
    changes: Array  # of the gradient
    reciprocals: Array  # 1 / (move · change)
    scale: Array  # of the first guess, which stands for the rest of the inverse Hessian


class LbfgsState(NamedTuple):
    point: search.Point
    idle: Array
    memory: Memory
    basis: Basis
    column_sizes: Array | None  # these two only where it preconditions
    curvatures: Array | None

    def first_guess(self, vector: Array) -> Array:
        """Its product with the inverse Hessian, before any step has told more."""
        if self.curvatures is None:
            return vector
        return self.basis.move(self.basis.slopes(vector) / self.curvatures)


def lbfgs(memory: int = 10, precondition: bool | None = None) -> Method:
    """w ← w - η B g, where B estimates the inverse Hessian from the last `memory` steps.

    The estimate starts from the identity, or with `precondition` from the Hessian at zero weights.

    Args:
        memory: From 1 to 1,000.
        precondition: By default, True where the problem's columns are ill-conditioned.

    >>> result = gdlab.train(problem, lbfgs())
    >>> round(float(result.curves["objective"][-1]), 3)
    0.539
    """
    needs.switches(precondition=precondition or False)
    if type(memory) is not int or not 1 <= memory <= LONGEST_MEMORY:
        raise InputError(f"expected a whole number from 1 to {LONGEST_MEMORY}.", "memory")

    def init(weights: Array, problem: Problem) -> LbfgsState:
        needs.smooth_loss(problem, "lbfgs")
        point, blank = search.evaluate(problem, weights), jnp.zeros_like(weights, shape=memory)
        pairs = jnp.zeros_like(weights, shape=(memory, *weights.shape))
        preconditions = "lbfgs" in problem.defeats if precondition is None else precondition
        basis, sizes = preconditioning.prepare(problem, weights, preconditions)
        if preconditions:
            scale = jnp.ones((), weights.dtype)
            curvatures = preconditioning.first_curvatures(problem, basis, weights)
        else:
            length = norm(point.gradient)
            scale, curvatures = 1 / jnp.where(length > 0, length, 1), None
        kept = Memory(pairs, pairs, blank, scale)
        return LbfgsState(point, jnp.zeros((), int), kept, basis, sizes, curvatures)

    def step(state: LbfgsState, turn: Turn) -> Step:
        needs.all_rows(turn, "lbfgs")
        start, kept, place = state.point, state.memory, turn.t % memory
        noise = search.rounding(turn.problem, start.value)
        noise += preconditioning.cancellation(state.column_sizes, start.weights)
        direction = _inverse_times(kept, place, -start.gradient, state.first_guess)
        point, trials = search.wolfe(turn.problem, start, direction, noise)
        move, change = point.weights - start.weights, point.gradient - start.gradient
        curvature = jnp.vdot(move, change)
        scale = curvature / jnp.vdot(change, state.first_guess(change))
        usable = (curvature > 0) & jnp.isfinite(scale + 1 / curvature)
        kept = Memory(
            kept.moves.at[place].set(move),
            kept.changes.at[place].set(change),
            kept.reciprocals.at[place].set(jnp.where(usable, 1 / curvature, 0)),
            jnp.where(usable, scale, kept.scale),
        )
        promised = jnp.maximum(*(-jnp.vdot(start.gradient, each) for each in (direction, move)))
        idle = search.count_idle(state.idle, promised, noise)
        state = state._replace(point=point, idle=idle, memory=kept)
        return Step(point.weights, state, trials - (turn.t > 0))

    return Method(
        init,
        step,
        solved=lambda state: state.idle >= PATIENCE,
        random=False,
        splits_rows=True,
        evaluated=lambda state: state.point[1:],
    )


def _inverse_times(
    memory: Memory, oldest: Array, vector: Array, first_guess: Callable[[Array], Array]
) -> Array:
    """The two-loop recursion."""
    moves, changes, reciprocals, scale = memory

    def back(vector: Array, i: Array) -> tuple[Array, Array]:
        part = reciprocals[i] * jnp.vdot(moves[i], vector)
        return vector - part * changes[i], part

    def forth(vector: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        i, part = pair
        return vector + (part - reciprocals[i] * jnp.vdot(changes[i], vector)) * moves[i], None

    order = (oldest + jnp.arange(len(moves))) % len(moves)
    vector, parts = lax.scan(back, vector, order, reverse=True)
    return lax.scan(forth, scale * first_guess(vector), (order, parts))[0]
