"""Logistic regression and gradient descent experiments on JAX."""

from importlib import import_module
from typing import Any

from gdlab.errors import InputError as InputError
from gdlab.system import forks as _forks  # noqa: F401, since it must see every fork

# Imported on first use, so that `gdlab --help` and `gdlab.load` do not wait for JAX.
_HOMES = {
    "LogisticRegression": "gdlab.estimator",
    "Method": "gdlab.methods.base",
    "Results": "gdlab.report.results",
    "Step": "gdlab.methods.base",
    "check_gradient": "gdlab.verify.gradient",
    "cross_entropy": "gdlab.model.losses",
    "load": "gdlab.report.results",
    "run": "gdlab.study.runner",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gdlab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
