"""A run: a setting with its formulas resolved on one case, and a seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from gdlab.config import formulas
from gdlab.config.settings import MethodSpec, Setting, Value, argument_column, measure_name
from gdlab.engine.budget import steps_for_passes, usable_batch_size, whole_steps
from gdlab.engine.groups import Form
from gdlab.engine.measures import AGAINST_THE_OPTIMUM, Measure, builtin_measure
from gdlab.engine.sampling import (
    Sampler,
    Sampling,
    as_sampling,
    check_suits_a_network,
    steps_per_epoch,
)
from gdlab.errors import InputError, unknown_name
from gdlab.methods import METHODS, Builtin
from gdlab.model.penalties import Penalty
from gdlab.results.conventions import FIXED_MEASURES, RESERVED_COLUMNS
from gdlab.study.cases import Case
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.constants import Constants
from gdlab.study.identity import revisions
from gdlab.study.identity.run_code import RunCode
from gdlab.study.identity.stand_in import StandInRun
from gdlab.study.outside.resolving import PLACEHOLDER, resolve_solver
from gdlab.study.posing import Posed
from gdlab.study.templates import Template, TemplateMaker

# Paths of this few weights can be drawn, and cost next to nothing to keep.
FEW_WEIGHTS = 3


@dataclass(frozen=True, eq=False)
class Resolved:
    """What the runs of all seeds share."""

    setting: Setting
    posed: Posed
    form: Form  # the problem's, with the measures
    constants: Constants
    sampling: Sampling
    chances: np.ndarray | None  # of each row, where they differ
    batch_size: int | None
    epoch: int  # its steps
    steps: int  # the most, under a budget of passes
    passes: float | None
    tolerance: dict[str, float]
    template: Template
    numbers: tuple[int | float, ...]
    columns: dict[str, Any]  # the resolved values, for the runs table
    code: list[str]  # what the config's text does not settle about the method
    solver: Callable[..., Any] | None  # an outside one, which trains in place of the template

    @property
    def case(self) -> Case | None:
        return self.posed.case

    @property
    def penalties(self) -> dict[str, Penalty]:
        return self.posed.penalties

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.form.weights_shape

    @property
    def l2(self) -> float:
        return self.posed.columns["l2"]

    @property
    def l1(self) -> float:
        return self.posed.columns["l1"]

    @property
    def keeps_iterates(self) -> bool:
        return self.setting.record.weights or math.prod(self.weights_shape) <= FEW_WEIGHTS

    @property
    def starts_at_random(self) -> bool:
        return self.posed.is_random(self._init)

    def start(self, seed: int) -> np.ndarray:
        """The first weights, as trained."""
        return self.posed.first_weights(self._init, seed)

    @property
    def _init(self) -> Any:
        builtin = _builtin(self.setting.method)
        return (builtin and builtin.start) or self.setting.model.init


@dataclass(frozen=True, eq=False)
class Run:
    id: str
    resolved: Resolved
    seed: int
    labels: dict[str, Any]  # the runs table's columns that name its setting, problem and data

    def sampler(self) -> Sampler:
        own = self.resolved
        assert own.case is not None and own.batch_size is not None
        return Sampler(own.case.n, own.batch_size, own.sampling, self.seed, own.chances)


def resolve(setting: Setting, posed: Posed, identities: RunCode) -> Resolved:
    method, case, form, penalties = setting.method, posed.case, posed.form, posed.penalties
    constants = Constants(case, form.loss, form.size, penalties, form.network is None)
    constants.used |= posed.constants_used
    builtin = _builtin(method)
    sampling, batch_size, sampling_code = _batches(method, builtin, constants, identities)
    constants.batch_size = batch_size
    epoch = steps_per_epoch(case.n if case else 1, batch_size)
    passes = None if setting.passes is None else constants.number(setting.passes)
    steps = constants.steps = _steps(setting, constants, epoch, passes, sampling)
    tolerance = {k: constants.number(v, -math.inf) for k, v in sorted(setting.tolerance.items())}
    columns = posed.columns | {"batch_size": batch_size or (case and case.n), "steps": steps}
    columns |= {"epochs": steps / epoch} | {f"tolerance.{k}": x for k, x in tolerance.items()}

    maker = TemplateMaker(constants, method.key)
    others = jax.tree.structure(posed.other_penalties)
    stand_in = StandInRun(
        form, batch_size, "l2" in penalties, "l1" in penalties, case.n if case else 0, others
    )
    arguments, solver = _arguments(method, builtin), None
    if method.is_outside:
        template = PLACEHOLDER
        solver, method_code = resolve_solver(setting, posed, arguments, maker, identities)
    else:
        template = maker.template(builtin.build if builtin else method.function, arguments)
        if builtin:
            builtin.check_numbers(maker.columns, method.key)
        template, method_code = identities.method(template, maker, stand_in)
    measures, measure_code = _measures(setting, stand_in, identities)
    method_code = [*method_code, *(revisions.of_builtin(method.use) if builtin else [])]
    method_code += [revisions.PRECONDITIONED] * is_preconditioned(setting)
    own = {argument_column(name): value for name, value in maker.columns.items()}
    return Resolved(
        setting=setting,
        posed=posed,
        form=replace(form, measures=measures) if measures else form,
        constants=constants,
        sampling=sampling,
        chances=constants.chances,
        batch_size=batch_size,
        epoch=epoch,
        steps=steps,
        passes=passes,
        tolerance=tolerance,
        template=template,
        numbers=tuple(maker.numbers),
        columns={"learning_rate": math.nan, **own, **columns},
        code=method_code + sampling_code + measure_code,
        solver=solver,
    )


def _measures(
    setting: Setting, stand_in: StandInRun, identities: RunCode
) -> tuple[tuple[tuple[str, Measure], ...], list[str]]:
    """Those beyond every run's, by name, and the digests of the user's."""
    named: dict[str, Measure] = {}
    code = []
    for each in dict.fromkeys(setting.measures or ()):
        name = measure_name(each)
        if isinstance(each, str):
            named |= (
                {}
                if each in (*FIXED_MEASURES, *AGAINST_THE_OPTIMUM)
                else {name: builtin_measure(each)}
            )
            continue
        if name in named or name in RESERVED_COLUMNS or not name.isidentifier():
            advice = "A measure's column has its function's name, so define it with another."
            raise InputError(f"a measure cannot be named {name!r}. {advice}", "measures")
        named[name], digest = identities.measure(each, stand_in)
        code.append(digest)
    return tuple(named.items()), code


def _builtin(method: MethodSpec) -> Builtin | None:
    if method.function or method.is_outside:
        return None
    if method.use not in METHODS:
        import optax

        name = method.use.lower() if hasattr(optax, method.use.lower()) else "NAME"
        others = f"Others are written optax.{name}, sklearn.NAME, scipy.NAME or FILE.py:FUNC."
        message = f"{unknown_name('method', method.use, METHODS)} {others}"
        raise InputError(message, f"{method.key}.use")
    return METHODS[method.use]


def _batches(
    method: MethodSpec, builtin: Builtin | None, constants: Constants, identities: RunCode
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
    try:
        if not constants.linear:
            check_suits_a_network(sampling)
        if sampling.chances:
            constants.chances = identities.chances(sampling, constants.case)
        if isinstance(given, str):
            return sampling, size, []
        sampling, digest = identities.sampling(given, n, size, constants.chances)
    except InputError as error:
        error.key = f"{method.key}.sampling"
        raise
    return sampling, size, [digest]


def _steps(
    setting: Setting, constants: Constants, epoch: int, passes: float | None, sampling: Sampling
) -> int:
    if passes is not None:
        n = constants.case.n if constants.case else 1
        steps = steps_for_passes(passes, n, constants.batch_size, sampling.full_batches)
        return whole_steps(steps, "passes")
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
