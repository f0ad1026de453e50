"""Logistic regression and gradient descent experiments on JAX."""

from importlib import import_module
from typing import Any

from gdlab.errors import InputError as InputError
from gdlab.system import forks as _forks  # noqa: F401, since it must see every fork

# Imported on first use, so that `gdlab --help` and `gdlab.load` do not wait for JAX.
_HOMES = {
    "LogisticRegression": "gdlab.estimator",
    "Loss": "gdlab.model.losses",
    "Method": "gdlab.methods.base",
    "Network": "gdlab.model.network",
    "Penalty": "gdlab.model.penalties",
    "Results": "gdlab.report.results",
    "Sampling": "gdlab.engine.sampling",
    "Solver": "gdlab.config.solvers",
    "Step": "gdlab.methods.base",
    "check_gradient": "gdlab.verify.gradient",
    "cross_entropy": "gdlab.model.losses",
    "load": "gdlab.report.results",
    "make_problem": "gdlab.problems.making",
    "run": "gdlab.api",
    "train": "gdlab.engine.train",
}
__all__ = ["InputError", "methods", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "methods":
        return import_module("gdlab.methods")
    if name not in _HOMES:
        raise AttributeError(f"module 'gdlab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
