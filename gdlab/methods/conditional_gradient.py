"""The Frank-Wolfe method, which stays in a set without projecting onto it."""

import jax.numpy as jnp
from jax import Array

from gdlab.errors import InputError
from gdlab.methods import needs
from gdlab.methods.base import Method, Rate, Step, Turn
from gdlab.model.problem import Problem


def frank_wolfe(learning_rate: Rate) -> Method:
    """w ← w + η (v - w), where v is the point of the constraint's set with the least g·v.

    Frank and Wolfe, 1956, with the step size of Jaggi, ICML 2013.

    Args:
        learning_rate: η, for which theory gives 2/(t + 2). More than 1 counts as 1.

    >>> ball = {"use": "l1_ball", "radius": 0.5}
    >>> within = gdlab.make_problem(X, [0, 1, 0, 1, 0, 1], constraint=ball, intercept=False)
    >>> gdlab.train(within, frank_wolfe(lambda t: 2 / (t + 2)), steps=1).weights.tolist()
    [0.5, 0.0]
    """

    def init(weights: Array, problem: Problem) -> None:
        needs.smooth_loss(problem, "frank_wolfe")
        if problem.constraint is None or problem.constraint.vertex is None:
            wanted = "an l1_ball, an l2_ball or a box as model.constraint"
            raise InputError(f"frank_wolfe needs {wanted}. Use gd for any other problem.", "use")
        if problem.intercept:
            advice = "Write `penalize_intercept: true` or `intercept: false` under `model`."
            message = "frank_wolfe needs a bounded set, and the intercept is free."
            raise InputError(f"{message} {advice}", "use")

    def step(state: None, turn: Turn) -> Step:
        needs.all_rows(turn, "frank_wolfe")
        constraint, rate = turn.problem.constraint, jnp.minimum(turn.rate(learning_rate), 1)
        assert constraint is not None and constraint.vertex is not None
        vertex = constraint.vertex(turn.gradient, **constraint.numbers)
        return Step(turn.weights + rate * (vertex - turn.weights))

    return Method(init, step, takes_l1=True, random=False, splits_rows=True)
