"""Takes what a user gives as a method, and checks that it can honour a problem."""

from typing import Any

from gdlab.errors import InputError
from gdlab.methods import needs
from gdlab.methods.base import Method
from gdlab.methods.seeding import following_seed
from gdlab.model.problem import Problem


def as_method(given: Any, weights_shape: tuple[int, ...], dtype: Any, rows: int) -> Method:
    """From a `Method` or an optax transformation. `rows` is how many a step sees."""
    if isinstance(given, Method):
        return following_seed(given)
    if not (hasattr(given, "init") and hasattr(given, "update")):
        wanted = "an optax transformation or a gdlab.Method"
        raise InputError(f"a method must return {wanted}, not {type(given).__name__}.")
    from gdlab.methods.from_optax import from_optax  # optax is slow to import

    return following_seed(from_optax(given, weights_shape, dtype, rows))


def check_fits(method: Method, name: str, problem: Problem) -> None:
    """Refuses a problem that the method would get wrong."""
    if not method.takes_l1:
        needs.no_constraint(problem, name)
    if problem.proximal_penalty is not None and not method.takes_l1:
        what = "an l1 penalty" if problem.l1 is not None else "this penalty"
        advice = f"Use {'newton, ' * (problem.l1 is not None)}gd, sgd, svrg or saga."
        raise InputError(f"{name} cannot take {what}, which needs proximal steps. {advice}", "use")
    if method.batch_size and not problem.batch_size:
        raise InputError(f"{name} takes its rows in batches. Give their size.", "batch_size")
