"""Poses a config's `model` on a case: its form, its penalties and where its runs start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdlab.config.arguments import check_penalty_arguments
from gdlab.config.settings import Call, ModelSpec
from gdlab.engine.groups import Form
from gdlab.engine.programs import Jit
from gdlab.engine.sampling import normal_start
from gdlab.errors import InputError
from gdlab.model.constraints import as_constraint
from gdlab.model.losses import builtin_loss, check_classes
from gdlab.model.network import FlatNetwork, check_dense_size
from gdlab.model.penalties import Penalty, as_penalty, penalties_of
from gdlab.model.problem import Problem
from gdlab.results.conventions import MODEL_KEYS, PENALTY_KEY, penalty_keys
from gdlab.study.cases import Case
from gdlab.study.constants import Constants, ModelConstants
from gdlab.study.constraining import check_constraint
from gdlab.study.identity import revisions
from gdlab.study.identity.problem_code import ProblemCode, penalised_weights

_projected = Jit(Problem.project)
_network_start = Jit(FlatNetwork.start, static=1)


@dataclass(frozen=True, eq=False)
class Posed:
    case: Case | None  # None under model.objective
    form: Form  # without the layouts, which depend on the devices
    penalties: dict[str, Penalty]  # without those of strength 0
    columns: dict[str, Any]  # the resolved values, for the runs table
    code: list[str]  # what the config's text does not settle about the problem
    constants_used: set[str]

    @property
    def other_penalties(self) -> dict[str, Penalty]:
        """Those that a strength of 0 cannot stand in for, so that they set a run's program."""
        return {key: each for key, each in self.penalties.items() if key not in ("l2", "l1")}

    def is_random(self, init: str | tuple[float, ...]) -> bool:
        """Whether the first weights depend on the seed."""
        return init == "normal" or self.form.network is not None

    def first_weights(self, init: str | tuple[float, ...], seed: int) -> np.ndarray:
        """As trained, and within any constraint."""
        weights = self._asked_for(init, seed)
        if "constraint" not in self.penalties:
            return weights
        problem = replace(self.form.problem(), penalties=self.penalties)
        return np.asarray(_projected(problem, weights))

    def _asked_for(self, init: str | tuple[float, ...], seed: int) -> np.ndarray:
        shape = self.form.weights_shape
        if self.form.network is not None:
            return np.asarray(_network_start(self.form.network, np.uint32(seed)), np.float64)
        if init == "zeros":
            return np.zeros(shape)
        if init == "normal":
            return normal_start(seed, shape)
        if self.case is None:
            return np.array(init, np.float64)
        if init == "least_squares":
            return self.case.least_squares
        by_class = np.reshape(init, (-1, shape[0])).T
        return self.case.units.to_trained(by_class).reshape(shape)


def pose(model: ModelSpec, dtype: str, case: Case | None, own: ProblemCode) -> Posed:
    form, code = _form(model, dtype, case, own)
    constants = ModelConstants(case, form.loss, form.size, linear=form.network is None)
    l2 = constants.mu = constants.number(model.l2)
    l1 = constants.number(model.l1) if model.l1 else 0.0
    columns, further = {"l2": l2, "l1": l1}, {}
    for name, make in ("penalty", _penalty), ("constraint", _constraint):
        if call := getattr(model, name):
            further[name], digests = make(call, form, constants, own)
            columns |= {f"model.{name}.{k}": x for k, x in further[name].numbers.items()}
            code += digests
    code += [revisions.WEIGHTED_PENALTY] * constants.weighted
    return Posed(case, form, penalties_of(l2, l1, **further), columns, code, constants.used)


def problem_keys(written: Mapping[str, Any], code: list[str]) -> tuple[Any, ...]:
    """What tells a problem from the others on its data."""
    further = ([key, written[key]] for key in penalty_keys(written))
    return [written.get(name) for name in MODEL_KEYS], [*code, *further]


def _form(
    model: ModelSpec, dtype: str, case: Case | None, own: ProblemCode
) -> tuple[Form, list[str]]:
    """Its form without the layouts, and the digest of the user's code in it."""
    if case is None:
        assert model.objective is not None
        function, digest = own.objective(model.objective, len(model.init))
        return Form((len(model.init),), dtype, function=function), [digest]
    shape = case.weights_shape
    if not isinstance(model.init, str) and len(model.init) != math.prod(shape):
        order = ", the intercept first" * case.intercept + ", class by class" * (len(shape) > 1)
        message = f"expected {math.prod(shape)} weights{order}, not {len(model.init)}."
        raise InputError(message, "model.init")
    classes = math.prod(shape[1:])
    if isinstance(model.loss, str):
        loss, code = builtin_loss(model.loss, classes), list[str]()
    else:
        loss, code = own.loss(model.loss)
    check_classes(model.loss, classes)
    if model.network is not None:
        if not isinstance(case.design.X, np.ndarray):
            check_dense_size(*case.design.X.shape)
        network, digests = own.network(model.network, shape[0] - 1, classes)
        return Form((network.size,), dtype, loss=loss, network=network), code + digests
    spares_first = case.intercept and not model.penalize_intercept
    return Form(shape, dtype, loss=loss, intercept=spares_first), code


def _penalty(
    call: Call, form: Form, constants: Constants, own: ProblemCode
) -> tuple[Penalty, list[str]]:
    """With its numbers, and the digest of the user's code in it."""
    use = call.function
    penalty = as_penalty(use if isinstance(use, str) else use.load())
    written = _numbers(call, constants)
    numbers = penalty.numbers | written
    check_penalty_arguments(penalty.with_numbers(**numbers))
    if any(map(np.ndim, numbers.values())):
        raise InputError("a penalty's numbers are scalars here. Close over an array.", PENALTY_KEY)
    if isinstance(use, str):
        return penalty.with_numbers(**numbers), []
    penalty, digest = own.penalty(use, numbers, form)
    # Neither the config's text nor the trace shows these.
    curvature = penalty.curvature and float(penalty.curvature(**numbers))
    unwritten = {k: float(x) for k, x in numbers.items() if k not in written}
    return penalty.with_numbers(**numbers), [
        f"{digest} {unwritten} {curvature} {penalty.ignores_zeros}"
    ]


def _constraint(
    call: Call, form: Form, constants: Constants, own: ProblemCode
) -> tuple[Penalty, list[str]]:
    """Likewise."""
    use, numbers = call.function, _numbers(call, constants)
    constraint = as_constraint(use if isinstance(use, str) else use.load()).with_numbers(**numbers)
    weights = penalised_weights(form)
    check_constraint(constraint, weights)
    if isinstance(use, str):
        return constraint, []
    projection, digest = own.projection(use, numbers, weights)
    return as_constraint(projection).with_numbers(**numbers), [digest]


def _numbers(call: Call, constants: Constants) -> dict[str, Any]:
    written: dict[str, Any] = {k: x for k, x in call.arguments.items() if x is not None}
    return {k: constants.number(x, -math.inf) for k, x in written.items()}
