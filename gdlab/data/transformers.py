"""Fitting and applying a scikit-learn transformer, so that the same rows give the same result."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gdlab.data import transforms
from gdlab.data.limits import MAX_CELLS
from gdlab.data.readers.arrays import as_matrix
from gdlab.data.rows import Examples, Matrix
from gdlab.data.spec import TransformSpec
from gdlab.data.usable import take
from gdlab.errors import InputError
from gdlab.system.blas import one_blas_thread

KEY = "data.transform"


@dataclass(frozen=True)
class Transformer:
    """One that has been fitted. It only ever sees copies, since it may work in place."""

    name: str
    estimator: Any
    needs_dense: bool

    def __call__(self, X: Matrix) -> Matrix:
        if self.needs_dense:
            X = transforms.densified(X, f"{self.name} needs dense rows", KEY)
        first = self._applied(X[:1])
        if isinstance(first, np.ndarray):
            _check_size(X.shape[0], first.shape[1], KEY)
        return self._applied(X)

    def _applied(self, X: Matrix) -> Matrix:
        with _running(self.name):
            made = as_matrix(self.estimator.transform(X.copy()), "its output")
        if made.shape[0] != X.shape[0] or made.dtype.kind != "f":
            raise InputError(f"{self.name} must return a row of numbers for each row.", KEY)
        if not transforms.all_finite(made):
            raise InputError(f"{self.name} returned values that are NaN or infinite.", KEY)
        return made

    @property
    def takes_weights(self) -> bool:
        return _takes_weights(self.estimator)

    def feature_names(self, inputs: Sequence[str], width: int) -> tuple[str, ...]:
        """Its own, if it has a different one for each column."""
        with suppress(AttributeError, TypeError, ValueError):
            names = tuple(map(str, self.estimator.get_feature_names_out(list(inputs))))
            if len(set(names)) == len(names) == width:
                return names
        return self.numbered_names(width)

    def numbered_names(self, width: int) -> tuple[str, ...]:
        return tuple(f"{type(self.estimator).__name__.lower()}{j}" for j in range(width))


def fit_transformer(spec: TransformSpec, train: Examples, seed: int) -> Transformer:
    """Fitted on the rows that have a weight, with their labels."""
    if type(width := spec.arguments.get("n_components")) is int:
        _check_size(len(train.y), width, f"{KEY}.n_components")
    if train.weights is not None:
        train = take(train, train.weights > 0)

    def fitted(X: Matrix) -> Any:
        estimator = _made(spec, seed)
        weighted = train.weights is not None and _takes_weights(estimator)
        weights = {"sample_weight": np.copy(train.weights)} if weighted else {}  # type: ignore[arg-type]
        with _running(spec.name):
            estimator.fit(X.copy(), train.y.copy(), **weights)
            estimator.transform(X[:1].copy())  # some refuse sparse rows only here
        return estimator

    try:
        return Transformer(spec.name, fitted(train.X), needs_dense=False)
    except InputError as error:
        if not sparse.issparse(train.X) or error.key != KEY:
            raise
        # No tag tells reliably which transformers take sparse rows, and with which arguments.
        X = transforms.densified(train.X, f"{error} It may need dense rows", KEY)
    return Transformer(spec.name, fitted(X), needs_dense=True)


def _made(spec: TransformSpec, seed: int) -> Any:
    from sklearn.base import clone

    with _running(spec.name):
        estimator = spec.make(**spec.arguments)
        if not (hasattr(estimator, "fit") and hasattr(estimator, "transform")):
            raise TypeError("it is no transformer, which has the methods fit and transform.")
        if hasattr(estimator, "get_params"):
            estimator = clone(estimator)  # a function may return an object that the caller keeps
            unset = [
                name
                for name, value in estimator.get_params().items()
                if name.rpartition("__")[2] == "random_state" and value is None
            ]
            estimator.set_params(**dict.fromkeys(unset, seed))
    return estimator


def _takes_weights(estimator: Any) -> bool:
    return "sample_weight" in signature(estimator.fit).parameters


def _check_size(rows: int, width: int, key: str) -> None:
    if rows * width > MAX_CELLS:
        problem = f"{rows:,} rows of {width:,} features pass the limit of {MAX_CELLS:,} cells."
        raise InputError(problem, key)


@contextmanager
def _running(name: str) -> Iterator[None]:
    """On one thread, since the order of a sum changes its last digits, and so the data's digest."""
    try:
        with one_blas_thread(), threadpool_limits(1, "openmp"):
            yield
    except (ValueError, TypeError, MemoryError) as error:
        argument = re.match(r"The '(\w+)' parameter", str(error))
        key = f"{KEY}.{argument[1]}" if argument else KEY
        raise InputError(f"{name} failed: {str(error).strip()}", key) from None
