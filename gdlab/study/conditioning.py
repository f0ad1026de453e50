"""Finds the data on which `newton` and `lbfgs` would stall, and sets them up for it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdlab.config.settings import Setting
from gdlab.engine import hosts
from gdlab.model.design import Design
from gdlab.study.cases import Case
from gdlab.system.blas import one_blas_thread

SOLVERS = ("newton", "lbfgs")
SAMPLE_ROWS, SAMPLE_COLUMNS = 512, 128
# A column with fewer non-zeros has no offset to speak of, and too few in the sample to judge by.
LEAST_FILLED = 0.1
# A smaller singular value, relative to the largest, is the rounding of exactly dependent columns.
DEPENDENT = 1e-13
# The largest condition numbers of the columns that each solver manages without preconditioning.
LIMITS = {("newton", "float64"): 1e5, ("lbfgs", "float64"): 1e4}
FLOAT32_LIMIT = 400
# Past this ratio of the columns' sizes, their squares near the ends of float32's range.
FLOAT32_SCALES = 1e8


class Conditioning(NamedTuple):
    collinearity: float  # the condition number of the columns, once each has length 1
    scales: float  # the longest column's length over the shortest's

    def defeats(self, solver: str, dtype: str) -> bool:
        if dtype == "float32" and self.scales > FLOAT32_SCALES:
            return True
        # Newton's method undoes the columns' units by itself.
        condition = self.collinearity * (1 if solver == "newton" else self.scales)
        return condition > LIMITS.get((solver, dtype), FLOAT32_LIMIT)


class Conditioner:
    """Judges each setting on the first case that it meets, so that all its folds train alike."""

    def __init__(self) -> None:
        self._cases: dict[Case, Conditioning] = {}
        self._settings: dict[int, Setting] = {}

    def set_up(self, setting: Setting, case: Case) -> Setting:
        """The setting as it trains. float32 cannot hold a date, nor weights that cancel as much."""
        method = setting.method
        if not is_solver(setting) or method.arguments.get("precondition", True) is not True:
            return setting
        if id(setting) not in self._settings:
            self._settings[id(setting)] = setting
            if self._conditioning(case).defeats(method.use, setting.dtype):
                method = replace(method, arguments={**method.arguments, "precondition": True})
                self._settings[id(setting)] = replace(setting, method=method, dtype="float64")
        return self._settings[id(setting)]

    def _conditioning(self, case: Case) -> Conditioning:
        if case not in self._cases:
            own = conditioning_of(case.design)
            # Every host must build the same method, whatever its rows and its rounding.
            every = hosts.gather("conditioning", own)
            self._cases[case] = Conditioning(*np.max(every, axis=0))
        return self._cases[case]


def is_solver(setting: Setting) -> bool:
    return setting.method.function is None and setting.method.use in SOLVERS


def is_preconditioned(setting: Setting) -> bool:
    return is_solver(setting) and setting.method.arguments.get("precondition") is True


def notes(settings: Iterable[Setting]) -> list[str]:
    """Says which solvers train otherwise than the config has it."""
    found: dict[tuple[str, str], None] = {}
    for setting in {id(each): each for each in settings}.values():
        if is_preconditioned(setting):
            changes = ["preconditioned"] * ("precondition" not in setting.written)
            changes += ["trained in float64"] * (setting.written["dtype"] != setting.dtype)
            found[setting.method.name, " and ".join(changes)] = None
    return [
        f"{name} was {changes}, since the columns are ill-conditioned."
        for name, changes in found
        if changes
    ]


@np.errstate(all="ignore")
def conditioning_of(design: Design) -> Conditioning:
    """From a sample of the rows, and of the columns that are furthest from having a mean of 0."""
    columns = _sample(design)
    lengths = np.linalg.norm(columns, axis=0)
    usable = (lengths > 0) & np.isfinite(lengths)
    columns, lengths = columns[:, usable] / lengths[usable], lengths[usable]
    if len(lengths) < 2:
        return Conditioning(1.0, 1.0)
    chosen = np.argsort(-np.abs(columns.sum(axis=0)))[:SAMPLE_COLUMNS]
    with one_blas_thread():
        values = np.linalg.svd(columns[:, chosen], compute_uv=False)
    least = values[values > DEPENDENT * values[0]][-1]
    return Conditioning(float(values[0] / least), float(lengths.max() / lengths.min()))


def _sample(design: Design) -> np.ndarray:
    """A column of ones, which also stands for all indicators, and the other columns as trained."""
    counted = np.flatnonzero(design.shares)
    sample = design.sample(counted[:: -(-len(counted) // SAMPLE_ROWS)])
    X = sample.X
    if isinstance(X, np.ndarray):
        telling = np.count_nonzero((X != 0) & (X != 1), axis=0)
    else:
        telling = np.bincount(X.indices, X.data != 1, X.shape[1])
    kept = np.flatnonzero(telling > LEAST_FILLED * sample.n)
    center, scale = (None if each is None else each[kept] for each in (design.center, design.scale))
    center = center if design.intercept else None
    sample = replace(sample, X=X[:, kept], center=center, scale=scale, intercept=True)
    return sample.write_rows(0, sample.n, np.empty((sample.n, sample.width)))
