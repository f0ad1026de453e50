"""Any optax transformation as a method."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from gdlab.methods.base import Method, Step, Turn
from gdlab.model.problem import Problem


def from_optax(transformation: optax.GradientTransformation) -> Method:
    optimiser = optax.with_extra_args_support(transformation)

    def step(state: Any, turn: Turn) -> Step:
        updates, state = optimiser.update(
            turn.gradient, state, turn.weights,
            value=turn.value, grad=turn.gradient, value_fn=turn.batch.value,
        )  # fmt: skip
        searches = optax.tree_utils.tree_get_all_with_path(state, "num_linesearch_steps")
        trials = sum(count for _, count in searches) * turn.share if searches else None
        return Step(jnp.asarray(optax.apply_updates(turn.weights, updates)), state, trials)

    def output(weights: Array, state: Any, problem: Problem) -> Array:
        if isinstance(state, optax.contrib.ScheduleFreeState):
            return optax.contrib.schedule_free_eval_params(state, weights)
        return weights

    def init(weights: Array, problem: Problem) -> Any:
        return optimiser.init(weights)

    return Method(init, step, output, random=False, splits_rows=True)
