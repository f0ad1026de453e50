"""Sets a study's `newton` and `lbfgs` up for columns on which they would stall."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gdlab.config.settings import Setting
from gdlab.engine import hosts
from gdlab.model.conditioning import SOLVERS, Conditioning, conditioning_of
from gdlab.study.cases import Case


class Conditioner:
    """Judges each setting on the first case that it meets, so that all its folds train alike."""

    def __init__(self) -> None:
        self._cases: dict[Case, Conditioning] = {}
        self._settings: dict[int, Setting] = {}

    def set_up(self, setting: Setting, case: Case) -> Setting:
        """The setting as it trains. float32 cannot hold a date, nor weights that cancel as much."""
        method = setting.method
        if setting.model.network:
            return setting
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
