"""`gdlab.make_problem`: from arrays and the keys of `model` to a problem."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gdlab.config import formulas
from gdlab.config.arguments import check_penalty_arguments
from gdlab.config.model_section import STARTS, check_beside_a_network
from gdlab.errors import InputError, unknown_name
from gdlab.model import constraints, losses, own_functions
from gdlab.model.conditioning import SOLVERS, conditioning_of
from gdlab.model.design import Design
from gdlab.model.losses import Loss
from gdlab.model.network import FlatNetwork, Network, check_dense_size, check_rows_apart
from gdlab.model.penalties import PENALTIES, Penalty, as_penalty, penalties_of
from gdlab.model.posed import PosedProblem
from gdlab.problems import given_rows
from gdlab.study.constraining import check_constraint
from gdlab.study.networks import make_network


def make_problem(
    X: Any = None,
    y: Any = None,
    *,
    loss: str | Loss | Callable[[Array, Array], Array] = "cross_entropy",
    l2: Any = 0,
    l1: Any = 0,
    penalty: Penalty | Mapping[str, Any] | Callable[[Array], Array] | None = None,
    constraint: Mapping[str, Any] | Callable[[Array], Array] | None = None,
    network: Network | Mapping[str, Any] | None = None,
    intercept: bool = True,
    penalize_intercept: bool = False,
    reduction: str = "mean",
    init: Any = "zeros",
    objective: Callable[[Array], Array] | None = None,
    row_weights: Any = None,
    classes: int | None = None,
) -> PosedProblem:
    """The problem of minimising mean(loss(X w, y)) + l2/2 ‖w‖² + l1 ‖w‖₁ + penalty(w).

    It is pure, and any array or number may be traced, but for a sparse X. The problem has X's
    precision, as far as JAX's settings allow.

    Args:
        X: Shape (rows, features): an array, or a SciPy sparse matrix.
        y: Shape (rows,). Of two labels the later in order is the positive one, and more give
            softmax. Traced labels must be 0 and 1, or -1 and 1, unless `classes` is given. Under
            "least_squares" they are any numbers.
        loss: A built-in's name, a function `f(scores, labels)` or a `gdlab.Loss`.
        l2, l1: Strengths. If the data is not traced they may be formulas, such as "L/1000".
        penalty: A smooth function of the weights without the intercept, a `gdlab.Penalty`, or as
            in a config `{"use": "nonconvex", "strength": 0.1}`.
        constraint: `{"use": "l2_ball", "radius": 1}`, likewise "l1_ball" or "box", or a function
            that projects the weights onto a convex set. The start is projected.
        network: `{"use": "mlp", "hidden": 16}` or a `gdlab.Network`, to score the rows in place of
            X w. Weights are then flat, and `problem.parameters(w)` gives the pytree. Each seed
            starts from the network's own `init`, unless `init` here lists the weights.
        intercept: Puts a column of ones first, which is neither penalised nor constrained.
        penalize_intercept: Treats that column as any other.
        reduction: "mean" or "sum".
        init: "zeros", "normal", "least_squares", or the first weights.
        objective: A function of the weights, in place of X, y and the loss. It needs `init`.
        row_weights: Shape (rows,). A weight acts as that many repeats.
        classes: Says that the labels are class numbers from 0 to `classes` - 1.

    Returns:
        A pytree for `gdlab.train`. It has `objective(w)`, and for the smooth part `value(w)`,
        `gradient(w)` and `hessian_vector(w, v)`.

    >>> problem = make_problem([[1.0], [2.0]], [0, 1], l2=0.1)
    >>> round(float(problem.objective(jnp.zeros(2))), 6)
    0.693147
    >>> problem.gradient(jnp.zeros(2)).tolist()
    [0.0, -0.25]
    """
    design = None
    if network is not None:
        beside = {"intercept": intercept, "penalize_intercept": penalize_intercept}
        named_start = {"init": init} if isinstance(init, str) else {}
        check_beside_a_network({"objective": objective, **beside, **named_start})
        if sparse.issparse(X):
            check_dense_size(*X.shape)
            X = X.toarray()
    if objective is not None:
        if X is not None or y is not None or loss != "cross_entropy":
            raise InputError("an objective takes the place of the data and the loss; give one.")
        problem = _of_objective(objective, init)
    else:
        if reduction not in ("mean", "sum"):
            raise InputError(unknown_name("reduction", reduction, ("mean", "sum")))
        for name, flag in ("intercept", intercept), ("penalize_intercept", penalize_intercept):
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{name} is True or False, not {flag!r}.")
        numeric = losses.takes_numbers(loss)
        given = given_rows.read(X, y, row_weights, classes, bool(intercept), reduction, numeric)
        design = given.design
        if network is None:
            problem = _of_rows(given, loss, init)
            problem = replace(problem, intercept=given.intercept and not penalize_intercept)
        else:
            problem = _of_network(given, loss, init, network)
    return replace(problem, penalties=_penalties(problem, design, l2, l1, penalty, constraint))


def _of_objective(objective: Callable[[Array], Array], init: Any) -> PosedProblem:
    if isinstance(init, str) or jnp.ndim(start := jnp.asarray(init)) != 1:
        raise InputError("with an objective, list the starting weights, as in init=[1, 1].")
    start = start.astype(jnp.result_type(start, float))
    own_functions.check_objective(objective, len(start))
    return PosedProblem(function=objective, start=start)


def _of_rows(given: given_rows.GivenRows, loss: Any, init: Any) -> PosedProblem:
    dtype, shape = given.rows.shares.dtype, given.weights_shape
    if isinstance(init, str) and init not in STARTS:
        raise InputError(unknown_name("init", init, STARTS))
    conditioning = given.design and conditioning_of(given.design)
    defeated = (each for each in SOLVERS if conditioning and conditioning.defeats(each, dtype.name))
    return PosedProblem(
        rows=given.rows,
        n=jnp.asarray(given.n, jnp.int32),
        loss=_loss(loss, given.classes),
        defeats=frozenset(defeated),
        start=jnp.zeros(shape, dtype) if isinstance(init, str) else _start(init, shape, dtype),
        init=init if isinstance(init, str) and init != "zeros" else None,
        row_count=given.n,
    )


def _of_network(given: given_rows.GivenRows, loss: Any, init: Any, network: Any) -> PosedProblem:
    arguments = dict(network) if isinstance(network, Mapping) else {"use": network}
    use, (width, *classes) = arguments.pop("use", None), given.weights_shape
    outputs = math.prod(classes)
    flat = FlatNetwork.of(make_network(use, arguments, outputs), width - 1, outputs)
    if callable(use):
        with jax.ensure_compile_time_eval():
            mixes_rows = jax.jit(flat.mixes_rows)()
        # A network that closes over a traced value cannot be judged.
        check_rows_apart(not given_rows.is_traced(mixes_rows) and mixes_rows)
    problem = _of_rows(given._replace(weights_shape=(flat.size,), design=None), loss, init)
    return replace(problem, network=flat, init="network" if isinstance(init, str) else None)


def _start(init: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """A flat list goes class by class, as in a config."""
    start = jnp.asarray(init, dtype)
    if start.shape == (np.prod(shape),):
        return start.reshape(shape[::-1]).T
    if start.shape != shape:
        raise InputError(f"init needs shape {shape}, with any intercept first, not {start.shape}.")
    return start


def _loss(given: Any, classes: int) -> Loss:
    if not callable(given):
        loss = losses.builtin_loss(str(given), classes)
        losses.check_classes(given, classes)
        return loss
    losses.check_classes(given, classes)
    loss = given if isinstance(given, Loss) else Loss(given)
    own_functions.check_loss(loss)
    with jax.ensure_compile_time_eval():
        wrong = losses.slope_is_wrong_at_zero(loss)
    avoids_zero = given_rows.is_traced(wrong) or bool(wrong)
    return replace(loss, function=losses.OwnLoss(loss.function, avoids_zero))


def _penalties(
    problem: PosedProblem, design: Design | None, l2: Any, l1: Any, penalty: Any, constraint: Any
) -> dict[str, Penalty]:
    assert problem.start is not None
    dtype, strengths = problem.start.dtype, dict[str, Any]()
    for name, given in ("l2", l2), ("l1", l1):
        value = _number(
            name, 0 if given is None else given, problem, design, strengths.get("l2", 0)
        )
        if not given_rows.is_traced(value) and not 0 <= float(value) < np.inf:
            raise InputError(f"{name} is a finite number of at least 0, not {value}.")
        strengths[name] = value

    def with_numbers(given: Any, find: Callable[[Any], Penalty]) -> Penalty:
        numbers = dict(given) if isinstance(given, Mapping) else {"use": given}
        found = find(numbers.pop("use", None))
        return found.with_numbers(**{k: _number(k, x, problem, design) for k, x in numbers.items()})

    if penalty is not None:
        penalty = _looked_over(with_numbers(penalty, as_penalty), problem)
    if constraint is not None:
        constraint = with_numbers(constraint, constraints.as_constraint)
        check_constraint(constraint, _penalised_zeros(problem))
    penalties = penalties_of(**strengths, penalty=penalty, constraint=constraint)
    return jax.tree.map(lambda number: jnp.asarray(number, dtype), penalties)


def _penalised_zeros(problem: PosedProblem) -> Any:
    assert problem.start is not None
    rows, *classes = problem.start.shape
    return np.zeros((rows - problem.intercept, *classes), problem.start.dtype)


def _looked_over(penalty: Penalty, problem: PosedProblem) -> Penalty:
    check_penalty_arguments(penalty)
    if penalty.function in (each.function for each in PENALTIES.values()):
        return penalty
    zeros = _penalised_zeros(problem)
    own_functions.check_penalty(penalty, zeros)
    if not penalty.smooth:
        return penalty
    unit = replace(penalty, numbers=jax.tree.map(lambda x: np.ones(np.shape(x)), penalty.numbers))
    with jax.ensure_compile_time_eval():
        found = jax.jit(lambda: own_functions.at_zero(unit, zeros))()
    # A function that closes over a traced value cannot be judged.
    return penalty if given_rows.is_traced(found[0]) else own_functions.judged(penalty, *found)


def _number(
    name: str, given: Any, problem: PosedProblem, design: Design | None, mu: Any = 0
) -> Any:
    if not isinstance(given, str):
        if np.ndim(given) and name in ("l1", "l2"):
            raise InputError(f"{name} is one number. For several, use jax.vmap.")
        return given
    from gdlab.study.constants import ModelConstants  # slow to import

    formula = formulas.parse(given, formulas.OF_MODEL if name == "l1" else formulas.OF_DATA)
    unknown = problem.rows is not None and design is None
    if (formula.names and unknown) or ("mu" in formula.names and given_rows.is_traced(mu)):
        raise InputError(f"{name}={given!r} needs values that are traced here. Give a number.")
    assert problem.start is not None
    constants = ModelConstants(design, problem.loss, problem.start.size, linear=not problem.network)
    constants.mu = mu
    return constants.number(formula, -np.inf)
