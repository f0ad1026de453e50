"""A run: a setting with its formulas resolved on one case, and a seed."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from gdlab.config import formulas
from gdlab.config.arguments import check_penalty_arguments
from gdlab.config.settings import Call, MethodSpec, Setting, Value, argument_column, measure_name
from gdlab.engine.budget import usable_batch_size, whole_steps
from gdlab.engine.groups import Form
from gdlab.engine.measures import Measure, builtin_measure
from gdlab.engine.sampling import Sampling, as_sampling, normal_start, steps_per_epoch
from gdlab.errors import InputError, unknown_name
from gdlab.methods import METHODS, Builtin
from gdlab.model.losses import builtin_loss, check_classes
from gdlab.model.penalties import Penalty, as_penalty, check_one_proximal, of_strengths
from gdlab.results.conventions import FIXED_MEASURES, PENALTY_KEY, RESERVED_COLUMNS
from gdlab.study.cases import Case
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.constants import Constants, ModelConstants
from gdlab.study.identity import revisions
from gdlab.study.identity.identities import Identities
from gdlab.study.identity.stand_in import StandInRun
from gdlab.study.templates import Template, TemplateMaker

# Paths of this few weights can be drawn, and cost next to nothing to keep.
FEW_WEIGHTS = 3


@dataclass(frozen=True, eq=False)
class Resolved:
    """What the runs of all seeds share."""

    setting: Setting
    case: Case | None  # None under model.objective
    form: Form  # without the layouts, which depend on the devices
    constants: Constants
    penalties: dict[str, Penalty]  # without those of strength 0
    sampling: Sampling
    batch_size: int | None
    epoch: int  # its steps
    steps: int
    tolerance: dict[str, float]
    template: Template
    numbers: tuple[int | float, ...]
    columns: dict[str, Any]  # the resolved values, for the runs table
    # What the config's text does not settle about the problem, and about the method.
    problem_code: list[str]
    method_code: list[str]

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.form.weights_shape

    @property
    def l2(self) -> float:
        return self.columns["l2"]

    @property
    def l1(self) -> float:
        return self.columns["l1"]

    @property
    def keeps_iterates(self) -> bool:
        return self.setting.record.weights or math.prod(self.weights_shape) <= FEW_WEIGHTS

    def start(self, seed: int) -> np.ndarray:
        """The first weights, as trained."""
        builtin = _builtin(self.setting.method)
        init = (builtin and builtin.start) or self.setting.model.init
        if init == "zeros":
            return np.zeros(self.weights_shape)
        if init == "normal":
            return normal_start(seed, self.weights_shape)
        if self.case is None:
            return np.array(init, np.float64)
        if init == "least_squares":
            return self.case.least_squares
        by_class = np.reshape(init, (-1, self.weights_shape[0])).T
        return self.case.units.to_trained(by_class).reshape(self.weights_shape)


@dataclass(frozen=True, eq=False)
class Run:
    id: str
    resolved: Resolved
    seed: int
    labels: dict[str, Any]  # the runs table's columns that name its setting, problem and data


def resolve(setting: Setting, case: Case | None, identities: Identities) -> Resolved:
    model, method = setting.model, setting.method
    form, problem_code = _problem(setting, case, identities)
    of_model = ModelConstants(case, form.loss)
    l2 = of_model.mu = of_model.number(model.l2)
    l1 = of_model.number(model.l1) if model.l1 else 0.0
    penalties = of_strengths({name: x for name, x in {"l2": l2, "l1": l1}.items() if x})
    columns: dict[str, Any] = {"l2": l2, "l1": l1}
    if model.penalty:
        penalties["penalty"], code = _penalty(model.penalty, form, of_model, identities)
        columns |= {f"{PENALTY_KEY}.{k}": x for k, x in penalties["penalty"].numbers.items()}
        problem_code += code
    check_one_proximal(penalties)
    problem_code += [revisions.WEIGHTED_PENALTY] * of_model.weighted

    constants = Constants(case, form.loss, penalties)
    constants.used |= of_model.used
    builtin = _builtin(method)
    sampling, batch_size, sampling_code = _batches(method, builtin, constants, identities)
    constants.batch_size = batch_size
    epoch = steps_per_epoch(case.n if case else 1, batch_size)
    steps = constants.steps = _steps(setting, constants, epoch)
    tolerance = {k: constants.number(v, -math.inf) for k, v in sorted(setting.tolerance.items())}
    columns |= {"batch_size": batch_size or (case and case.n), "steps": steps}
    columns |= {"epochs": steps / epoch} | {f"tolerance.{k}": x for k, x in tolerance.items()}

    maker = TemplateMaker(constants, method.key)
    build = builtin.build if builtin else method.function
    template = maker.template(build, _arguments(method, builtin))
    others = jax.tree.structure({k: x for k, x in penalties.items() if k not in ("l2", "l1")})
    stand_in = StandInRun(form, batch_size, bool(l2), bool(l1), case.n if case else 0, others)
    template, method_code = identities.method(template, maker, stand_in)
    measures, measure_code = _measures(setting, stand_in, identities)
    method_code = [*method_code, *(revisions.of_builtin(method.use) if builtin else [])]
    method_code += [revisions.PRECONDITIONED] * is_preconditioned(setting)
    own = {argument_column(name): value for name, value in maker.columns.items()}
    return Resolved(
        setting=setting,
        case=case,
        form=replace(form, measures=measures) if measures else form,
        constants=constants,
        penalties=penalties,
        sampling=sampling,
        batch_size=batch_size,
        epoch=epoch,
        steps=steps,
        tolerance=tolerance,
        template=template,
        numbers=tuple(maker.numbers),
        columns={"learning_rate": math.nan, **own, **columns},
        problem_code=problem_code,
        method_code=method_code + sampling_code + measure_code,
    )


def _penalty(
    call: Call, form: Form, constants: Constants, identities: Identities
) -> tuple[Penalty, list[str]]:
    """With its numbers, and the digest of the user's code in it."""
    use = call.function
    penalty = as_penalty(use if isinstance(use, str) else use.load())
    written: dict[str, Any] = {k: x for k, x in call.arguments.items() if x is not None}
    numbers = penalty.numbers | {k: constants.number(x, -math.inf) for k, x in written.items()}
    check_penalty_arguments(penalty.with_numbers(**numbers))
    if any(map(np.ndim, numbers.values())):
        raise InputError("a penalty's numbers are scalars here. Close over an array.", PENALTY_KEY)
    if isinstance(use, str):
        return penalty.with_numbers(**numbers), []
    penalty, digest = identities.penalty(use, numbers, form)
    # Neither the config's text nor the trace shows these.
    curvature = penalty.curvature and float(penalty.curvature(**numbers))
    unwritten = {k: float(x) for k, x in numbers.items() if k not in written}
    return penalty.with_numbers(**numbers), [
        f"{digest} {unwritten} {curvature} {penalty.ignores_zeros}"
    ]


def _measures(
    setting: Setting, stand_in: StandInRun, identities: Identities
) -> tuple[tuple[tuple[str, Measure], ...], list[str]]:
    """Those beyond every run's, by name, and the digests of the user's."""
    named: dict[str, Measure] = {}
    code = []
    for each in dict.fromkeys(setting.measures or ()):
        name = measure_name(each)
        if isinstance(each, str):
            named |= {} if each in FIXED_MEASURES else {name: builtin_measure(each)}
            continue
        if name in named or name in RESERVED_COLUMNS or not name.isidentifier():
            advice = "A measure's column has its function's name, so define it with another."
            raise InputError(f"a measure cannot be named {name!r}. {advice}", "measures")
        named[name], digest = identities.measure(each, stand_in)
        code.append(digest)
    return tuple(named.items()), code


def _problem(setting: Setting, case: Case | None, identities: Identities) -> tuple[Form, list[str]]:
    """Its form without the layouts, and the digest of the user's code in it."""
    model = setting.model
    if case is None:
        assert model.objective is not None
        function, digest = identities.objective(model.objective, len(model.init))
        return Form((len(model.init),), setting.dtype, function=function), [digest]
    shape = case.weights_shape
    if not isinstance(model.init, str) and len(model.init) != math.prod(shape):
        order = ", the intercept first" * case.intercept + ", class by class" * (len(shape) > 1)
        message = f"expected {math.prod(shape)} weights{order}, not {len(model.init)}."
        raise InputError(message, "model.init")
    classes = math.prod(shape[1:])
    if isinstance(model.loss, str):
        loss, code = builtin_loss(model.loss, classes), list[str]()
    else:
        loss, code = identities.loss(model.loss)
    check_classes(model.loss, classes)
    return Form(shape, setting.dtype, loss=loss, intercept=case.intercept), code


def _builtin(method: MethodSpec) -> Builtin | None:
    if method.function is None and method.use not in METHODS:
        import optax

        name = method.use.lower() if hasattr(optax, method.use.lower()) else "NAME"
        others = f"Others are written optax.{name} or FILE.py:FUNC."
        message = f"{unknown_name('method', method.use, METHODS)} {others}"
        raise InputError(message, f"{method.key}.use")
    return None if method.function else METHODS[method.use]


def _batches(
    method: MethodSpec, builtin: Builtin | None, constants: Constants, identities: Identities
) -> tuple[Sampling, int | None, list[str]]:
    """The sampling, the batch size, and the digest of a sampling that is the user's."""
    given = method.sampling
    sampling = as_sampling(given if isinstance(given, str) else given.load())
    written, key = method.batch_size or (builtin and builtin.batch_size), f"{method.key}.batch_size"
    if not written:
        return sampling, None, []
    if constants.case is None:
        raise InputError("an objective has no rows to draw batches from.", key)
    size, n = math.floor(constants.number(written, 1)), constants.case.n
    size = usable_batch_size(size, n, sampling.full_batches, key)
    if isinstance(given, str):
        return sampling, size, []
    try:
        sampling, digest = identities.sampling(given, n, size)
    except InputError as error:
        error.key = f"{method.key}.sampling"
        raise
    return sampling, size, [digest]


def _steps(setting: Setting, constants: Constants, epoch: int) -> int:
    if setting.steps is not None:
        return whole_steps(constants.number(setting.steps), "steps")
    assert setting.epochs is not None
    return whole_steps(constants.number(setting.epochs) * epoch, "epochs")


def _arguments(method: MethodSpec, builtin: Builtin | None) -> dict[str, Value]:
    rate = method.learning_rate
    if rate is None and builtin and builtin.learning_rate:
        text = builtin.default_rate(method.arguments)
        rate = _default_rate(text, f"{method.key}.learning_rate")
    return ({} if rate is None else {"learning_rate": rate}) | dict(method.arguments)


@lru_cache(maxsize=64)
def _default_rate(text: str, key: str) -> formulas.Formula:
    return formulas.parse(text, key=key)
