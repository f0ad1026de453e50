"""A study's problem as an outside solver is told of it, and the refusal of what it cannot hear."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.config.settings import ModelSpec
from gdlab.errors import InputError
from gdlab.model.design import Design
from gdlab.study.posing import Posed

# Any other key under `model` is refused once it is set, so that a new one is never ignored.
TRANSLATED = (
    "loss",
    "l2",
    "l1",
    "intercept",
    "reduction",
    "init",
    "penalty",
    "constraint",
    "convex",
)
# What a solver may ask for by name. One that does not ask is taken to assume this value.
ASSUMED: dict[str, Any] = {
    "loss": "cross_entropy",
    "l2": 0,
    "l1": 0,
    "intercept": False,
    "reduction": "mean",
    "classes": 2,
    "row_weights": None,
    "start": None,
    "penalty": None,
    "constraint": None,
}
OFFERED = (*ASSUMED, "seed")
_IN_WORDS = {
    "classes": "more than two classes",
    "row_weights": "row weights",
    "start": "model.init",
    "penalty": "model.penalty",
    "constraint": "model.constraint",
}


def asked_by(function: Callable[..., Any]) -> list[str]:
    """A `**keywords` asks for nothing, since it could swallow a penalty unseen."""
    return [name for name in inspect.signature(function).parameters if name in OFFERED]


def check_model(model: ModelSpec) -> None:
    for name, value in vars(model).items():
        if value and name not in TRANSLATED:
            raise InputError(f"an outside solver cannot be told of model.{name}.")
    if not isinstance(model.loss, str):
        raise InputError("an outside solver cannot be told of your own model.loss.")


def facts_of(model: ModelSpec, posed: Posed) -> dict[str, Any]:
    """The values for `ASSUMED`. `start` is as the config has it, until a run's seed settles it."""
    assert posed.case is not None
    design = posed.case.design

    def as_written(key: str) -> dict[str, Any] | None:
        if (call := getattr(model, key)) is None:
            return None
        use = call.function if isinstance(call.function, str) else call.function.load()
        return {"use": use, **posed.penalties[key].numbers}

    return {
        "loss": model.loss,
        "l2": posed.columns["l2"],
        "l1": posed.columns["l1"],
        "intercept": design.intercept,
        "reduction": design.reduction,
        "classes": max(design.classes, 2),
        "row_weights": design.row_weights,
        "start": None if model.init == "zeros" else model.init,
        "penalty": as_written("penalty"),
        "constraint": as_written("constraint"),
    }


def unheard(facts: dict[str, Any], asked: Collection[str]) -> dict[str, str]:
    """The facts that a solver would get wrong, each with the words for it."""
    return {
        name: _IN_WORDS.get(name, f"model.{name} = {facts[name]}")
        for name, assumed in ASSUMED.items()
        if name not in asked
        and (facts[name] is not None if assumed is None else facts[name] != assumed)
    }


class PlainRows:
    """The training rows as libraries take them: standardised, and with no column of ones.

    Centring would fill sparse rows, so the solver's intercept takes up that shift instead.
    """

    def __init__(self, design: Design, dtype: str) -> None:
        self.y = design.y.astype(int) if design.classes >= 2 else design.y
        self._shift = None
        self.X: Any
        if isinstance(design.X, np.ndarray):
            whole = design.write_rows(0, design.n, np.empty((design.n, design.width), dtype))
            self.X = np.ascontiguousarray(whole[:, design.intercept :])
        else:
            matrix, self._shift = design.sparse_form
            matrix = matrix[:, design.intercept :]
            # This picks 32-bit indices where they fit, which scikit-learn insists on.
            parts = matrix.data, matrix.indices, matrix.indptr
            self.X = sparse.csr_array(sparse.csr_matrix(parts, matrix.shape, dtype))

    def to_trained(self, weights: np.ndarray) -> np.ndarray:
        return self._shifted(weights, 1)

    def from_trained(self, weights: np.ndarray) -> np.ndarray:
        return self._shifted(weights, -1)

    def _shifted(self, weights: np.ndarray, sign: int) -> np.ndarray:
        weights = np.array(weights, np.float64)
        if self._shift is not None:
            weights[0] += sign * (self._shift @ weights)
        return weights
