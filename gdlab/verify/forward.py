"""What the checks of data and of objectives share in forward mode."""

import jax
from jax import Array

from gdlab.model.problem import Problem
from gdlab.verify.probes import Check

NO_FORWARD_MODE = Check("forward mode, Hessian", "", True, note="none for a custom_vjp")


def slope_and_product(problem: Problem, weights: Array, vector: Array) -> tuple[Array, Array]:
    """The objective's slope along the vector, and its Hessian times the vector."""
    slope = jax.jvp(lambda w: problem.value_and_gradient(w)[0], (weights,), (vector,))[1]
    return slope, problem.hessian_vector(weights, vector)


def lacks_forward_mode(error: TypeError) -> bool:
    return "custom_vjp" in str(error)
