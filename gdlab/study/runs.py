"""A run: a setting with its formulas resolved on one case, and a seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gdlab.config import formulas
from gdlab.config.settings import MethodSpec, Recording, Setting, Value, argument_column
from gdlab.engine.groups import Form
from gdlab.engine.sampling import steps_per_epoch
from gdlab.errors import InputError, unknown_name
from gdlab.methods import METHODS, Builtin
from gdlab.model.losses import LOSSES, SOFTMAX, Loss
from gdlab.study.cases import Case
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.constants import Constants, ModelConstants
from gdlab.study.identity import revisions
from gdlab.study.identity.identities import Identities
from gdlab.study.identity.stand_in import StandInRun
from gdlab.study.templates import Template, TemplateMaker

# optax counts steps in 32 bits.
MAX_STEPS = 2_000_000_000
MAX_BATCH_SIZE = 10_000_000
# Paths of this few weights can be drawn, and cost next to nothing to keep.
FEW_WEIGHTS = 3


@dataclass(frozen=True, eq=False)
class Resolved:
    """What the runs of all seeds share."""

    setting: Setting
    case: Case | None  # None under model.objective
    loss: Loss | None
    function: Callable[..., Any] | None
    weights_shape: tuple[int, ...]
    constants: Constants
    l2: float
    l1: float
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
    def keeps_iterates(self) -> bool:
        return self.setting.record.weights or math.prod(self.weights_shape) <= FEW_WEIGHTS

    def start(self, seed: int) -> np.ndarray:
        """The first weights, as trained."""
        builtin = _builtin(self.setting.method)
        init = (builtin and builtin.start) or self.setting.model.init
        if init == "zeros":
            return np.zeros(self.weights_shape)
        if init == "normal":
            rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
            return rng.normal(size=self.weights_shape)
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
    loss, function, shape = form.loss, form.function, form.weights_shape
    of_model = ModelConstants(case, loss)
    l2 = of_model.mu = of_model.number(model.l2)
    l1 = of_model.number(model.l1) if model.l1 else 0.0
    constants = Constants(case, loss, l2)
    builtin = _builtin(method)
    batch_size = constants.batch_size = _batch_size(method, builtin, constants)
    epoch = steps_per_epoch(case.n if case else 1, batch_size)
    steps = constants.steps = _steps(setting, constants, epoch)
    tolerance = {k: constants.number(v, -math.inf) for k, v in sorted(setting.tolerance.items())}
    maker = TemplateMaker(constants, method.key)
    build = builtin.build if builtin else method.function
    template = maker.template(build, _arguments(method, builtin))
    stand_in = StandInRun(form, batch_size, bool(l2), bool(l1), case.n if case else 0)
    template, method_code = identities.method(template, maker, stand_in)
    own = {argument_column(name): value for name, value in maker.columns.items()}
    columns = {"learning_rate": math.nan, **own, "l2": l2, "l1": l1}
    columns |= {
        "batch_size": batch_size or (case and case.n),
        "steps": steps,
        "epochs": steps / epoch,
    }
    columns |= {f"tolerance.{name}": limit for name, limit in tolerance.items()}
    problem_code += [revisions.WEIGHTED_PENALTY] * of_model.weighted
    method_code = method_code + (revisions.of_builtin(method.use) if builtin else [])
    method_code += [revisions.PRECONDITIONED] * is_preconditioned(setting)
    return Resolved(
        setting, case, loss, function, shape, constants, l2, l1, batch_size, epoch, steps,
        tolerance, template, tuple(maker.numbers), columns, problem_code, method_code,
    )  # fmt: skip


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
    if isinstance(model.loss, str) and model.loss not in LOSSES:
        raise InputError(unknown_name("loss", model.loss, LOSSES), "model.loss")
    if len(shape) > 1 and model.loss != "cross_entropy":
        advice = "Pick two with data.classes, or one against the rest with data.positive."
        raise InputError(f"only cross_entropy takes {shape[1]} classes. {advice}", "model.loss")
    code: list[str] = []
    if isinstance(model.loss, str):
        loss = SOFTMAX if len(shape) > 1 else LOSSES[model.loss]
    else:
        loss, code = identities.loss(model.loss)
    return Form(shape, setting.dtype, loss=loss, intercept=case.intercept), code


def _builtin(method: MethodSpec) -> Builtin | None:
    if method.function is None and method.use not in METHODS:
        import optax

        name = method.use.lower() if hasattr(optax, method.use.lower()) else "NAME"
        others = f"Others are written optax.{name} or FILE.py:FUNC."
        message = f"{unknown_name('method', method.use, METHODS)} {others}"
        raise InputError(message, f"{method.key}.use")
    return None if method.function else METHODS[method.use]


def _batch_size(method: MethodSpec, builtin: Builtin | None, constants: Constants) -> int | None:
    written, key = method.batch_size or (builtin and builtin.batch_size), f"{method.key}.batch_size"
    if not written:
        return None
    if constants.case is None:
        raise InputError("an objective has no rows to draw batches from.", key)
    size = math.floor(constants.number(written, 1))
    if method.sampling != "replacement":
        return min(size, constants.case.n)
    if size > MAX_BATCH_SIZE:
        raise InputError(f"a batch may have at most {MAX_BATCH_SIZE:,} rows.", key)
    return size


def _steps(setting: Setting, constants: Constants, epoch: int) -> int:
    by_steps = setting.steps is not None
    budget = constants.number(setting.steps if by_steps else setting.epochs)  # type: ignore[arg-type]
    steps = budget if by_steps else budget * epoch
    if steps > MAX_STEPS:
        message = f"a run may have at most {MAX_STEPS:,} steps, and this one has {steps:.3g}."
        raise InputError(message, "steps" if by_steps else "epochs")
    return math.ceil(round(steps, 6))


def _arguments(method: MethodSpec, builtin: Builtin | None) -> dict[str, Value]:
    rate = method.learning_rate
    if rate is None and builtin and builtin.learning_rate:
        text = builtin.default_rate(method.arguments)
        rate = _default_rate(text, f"{method.key}.learning_rate")
    return ({} if rate is None else {"learning_rate": rate}) | dict(method.arguments)


@lru_cache(maxsize=64)
def _default_rate(text: str, key: str) -> formulas.Formula:
    return formulas.parse(text, key=key)


def count_records(record: Recording, steps: int, epoch: int) -> int:
    """At least the length of `recorded_steps`, found without making them."""
    if record.kind in ("even", "log"):
        return min(record.count, steps) + 2
    return steps // (epoch if record.kind == "epoch" else record.count) + 2


def recorded_steps(record: Recording, steps: int, epoch: int) -> np.ndarray:
    chosen: np.ndarray
    if record.kind == "even":
        chosen = np.linspace(0, steps, min(record.count, steps) + 1)
    elif record.kind == "log":
        chosen = np.geomspace(1, max(steps, 1), min(record.count, 50 * steps))
    else:
        chosen = np.arange(0, steps, epoch if record.kind == "epoch" else record.count)
    return np.unique(np.r_[0, np.rint(chosen), steps].astype(np.int64))
