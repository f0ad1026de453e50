"""Checks the arrays that `make_problem` is given, which may be traced, and lays them out."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from gdlab.data.labels import fit_labels
from gdlab.data.limits import MAX_CLASSES
from gdlab.data.numeric_labels import of_vector
from gdlab.data.proportions import as_outcomes
from gdlab.data.readers.arrays import as_array, as_matrix
from gdlab.data.rows import Examples
from gdlab.data.schema import code_labels
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError
from gdlab.model.curvature import STRIDE
from gdlab.model.design import Design
from gdlab.model.features.dense import Dense
from gdlab.model.features.layout import Layout, choose_layout, lay_out
from gdlab.model.features.sparse import Sparse
from gdlab.model.rows import Rows


class GivenRows(NamedTuple):
    rows: Rows
    n: int
    weights_shape: tuple[int, ...]
    classes: int
    intercept: bool
    design: Design | None  # None if X or the row weights are traced


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def read(
    X: Any,
    y: Any,
    row_weights: Any,
    classes: int | None,
    intercept: bool,
    reduction: str,
    numeric_labels: bool,
) -> GivenRows:
    if X is None or y is None:
        raise InputError("a problem needs X and y, or else an objective.")
    X = _features(X)
    dtype = jax.dtypes.canonicalize_dtype(X.dtype if X.dtype in ("float32", "float64") else float)
    y, weights = _vector(y, X, "y"), _row_weights(row_weights, X)
    if numeric_labels:
        labels, classes, proportions = _numbers(y, classes), 0, False
    else:
        labels, classes, proportions = _labels(y, classes, weighted=weights is not None)
    if proportions:
        assert weights is not None
        outcomes, origins = as_outcomes(Examples(np.empty((len(y), 0)), labels, np.ones(len(y))))
        X, labels, weights = X[origins], outcomes.y, weights[origins] * outcomes.weights
    n, width = X.shape[0], X.shape[1] + intercept

    # The layout and the constants do not depend on the labels.
    host = None if is_traced(X) else as_matrix(X, "the data")
    design = None if host is None else Design(host, np.zeros(n), intercept=intercept)
    if sparse.issparse(X):
        assert design is not None
        layout = choose_layout(design, dtype.name, jax.default_backend())
        features = _stored(design, layout)
    else:
        # With a user's compiler options, one block of rows is faster than many that fit the cache.
        padded = (n // STRIDE + 1) * STRIDE
        layout = Layout(
            False, dtype.name, width, padded, padded, 1, padded * width * dtype.itemsize
        )
        columns = [jnp.ones((n, 1), dtype)] * intercept + [jnp.asarray(X, dtype)]
        features = Dense(_padded(jnp.concatenate(columns, axis=1), layout), layout.block_rows)
    shares = _shares(np.ones(n) if weights is None else weights, labels, reduction)
    rows = Rows(features, _padded(labels, layout), _padded(shares, layout))

    if design is not None and not is_traced(weights):
        design = replace(design, row_weights=weights, classes=classes, reduction=reduction)
    shape = (width, classes) if classes > 2 else (width,)
    return GivenRows(rows, n, shape, classes, intercept, None if is_traced(weights) else design)


def _features(X: Any) -> Any:
    if hasattr(X, "todense") and not sparse.issparse(X):
        raise InputError("a sparse X must be a SciPy matrix.")
    if sparse.issparse(X):
        X = sparse.csr_array(X)
    elif not isinstance(X, jax.Array):
        X = as_array(X, "X")
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X needs rows and columns, but has shape {X.shape}.")
    if X.dtype.kind not in "biufV":  # bfloat16's kind is V
        raise InputError(f"X must hold real numbers, not {X.dtype}. gdlab.run encodes text.")
    if not is_traced(X) and not np.isfinite(X.data if sparse.issparse(X) else np.asarray(X)).all():
        raise InputError("X has a NaN or an infinity.")
    return X


def _vector(values: Any, X: Any, name: str) -> Any:
    vector = values if is_traced(values) else as_array(values, name)
    if vector.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"{name} has shape {vector.shape}, but X has {X.shape[0]:,} rows.")
    return vector.reshape(-1)


def _row_weights(given: Any, X: Any) -> Any:
    if given is None:
        return None
    weights = _vector(given, X, "row_weights")
    if is_traced(weights):
        return weights
    numbers = weights.dtype.kind in "biuf"
    if not (numbers and np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError("row weights are finite numbers from 0, and not all 0.")
    return weights.astype(np.float64)


def _shares(weights: Any, labels: Any, reduction: str) -> Any:
    shares = weights / weights.sum() if reduction == "mean" else weights
    if not (is_traced(weights) or is_traced(labels)):
        return shares
    # Traced values cannot be refused, so bad ones spoil the result. A NaN share would count as 0.
    return jnp.where((weights >= 0) & (shares >= 0) & ~jnp.isnan(labels), shares, jnp.inf)


def _labels(y: Any, classes: int | None, weighted: bool) -> tuple[Any, int, bool]:
    """Class numbers or proportions, the number of classes, and whether they are proportions."""
    if classes is None and not is_traced(y):
        coded = code_labels(y, ())
        assert coded is not None
        if (coded.codes < 0).any():
            raise InputError(f"{_row(int(coded.codes.argmin()))} has no label.")
        labelling = fit_labels(coded, DataSpec(), "y", _row, False, weighted)
        return labelling.number(coded, _row), len(labelling.classes), labelling.proportions
    if classes is not None and (classes not in range(2, MAX_CLASSES + 1) or y.dtype.kind in "OUS"):
        raise InputError(f"classes is a count from 2 to {MAX_CLASSES:,}, for labels 0, 1, 2 ...")
    classes, xp = int(classes or 2), jnp if is_traced(y) else np
    y = xp.where((y == -1) & (classes == 2), 0, y)
    valid = (y >= 0) & (y < classes) & (y % 1 == 0)
    if is_traced(y):
        return jnp.where(valid, y, jnp.nan), classes, False
    if not valid.all():
        raise InputError(f"{_row(int(valid.argmin()))}: a label is from 0 to {classes - 1}.")
    return y, classes, False


def _numbers(y: Any, classes: int | None) -> Any:
    if classes is not None:
        raise InputError("this loss takes labels that are numbers, so there are no classes.")
    if is_traced(y):
        return y
    numbers = of_vector(y)
    if not (finite := np.isfinite(numbers)).all():
        raise InputError(f"{_row(int(finite.argmin()))} is not a finite number.")
    return numbers


def _row(number: int) -> str:
    return f"row {number} of y"


def _stored(design: Design, layout: Layout) -> Dense | Sparse:
    features = lay_out(design, layout).features
    if isinstance(features, Sparse):
        features = replace(features, longest_row=int(np.diff(features.rows.span).max(initial=1)))
    return jax.tree.map(jnp.asarray, features)


def _padded(array: Any, layout: Layout) -> jax.Array:
    ends = [(0, layout.padded_rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(jnp.asarray(array, layout.dtype), ends)
