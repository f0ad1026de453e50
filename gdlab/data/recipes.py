"""Fitted transformers as plain numbers, from which a results folder repeats them without a pickle.

A recipe names one of the formulas here and holds its arrays. Nothing else is ever looked up.
"""

import base64
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.data.rows import Matrix

MAX_NUMBERS = 2_000_000  # of one recipe, which the manifest holds
Recipe = dict[str, Any]


def _scaled(X: np.ndarray, center: Any = 0, scale: Any = 1, offset: Any = 0) -> np.ndarray:
    return (X - center) / scale + offset


def _selected(X: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return X[:, kept > 0]


def _projected(X: np.ndarray, axes: np.ndarray, center: Any = 0, scale: Any = 1) -> np.ndarray:
    return (X - center) @ axes.T / scale


def _cosines(X: np.ndarray, frequencies: np.ndarray, phases: np.ndarray) -> np.ndarray:
    return np.cos(X @ frequencies + phases) * np.sqrt(2 / len(phases))


def _gaussians(X: np.ndarray, landmarks: np.ndarray, gamma: Any, mixing: np.ndarray) -> np.ndarray:
    squares = (X**2).sum(axis=1)[:, None] - 2 * X @ landmarks.T + (landmarks**2).sum(axis=1)
    return np.exp(-gamma * np.maximum(squares, 0)) @ mixing.T


FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "scaled": _scaled,
    "selected": _selected,
    "projected": _projected,
    "cosines": _cosines,
    "gaussians": _gaussians,
}


def _ingredients(fitted: Any) -> tuple[str, dict[str, Any]] | None:
    """A formula and its arrays, for those of scikit-learn's own transformers that have one."""
    if not type(fitted).__module__.startswith("sklearn.") or getattr(fitted, "clip", False):
        return None
    match type(fitted).__name__:
        case "StandardScaler":
            center = fitted.mean_ if fitted.with_mean else None
            return "scaled", {"center": center, "scale": fitted.scale_}
        case "RobustScaler" | "MaxAbsScaler":
            return "scaled", {"center": getattr(fitted, "center_", None), "scale": fitted.scale_}
        case "MinMaxScaler":
            return "scaled", {"scale": 1 / fitted.scale_, "offset": fitted.min_}
        case "PCA":
            scale = np.sqrt(fitted.explained_variance_) if fitted.whiten else None
            return "projected", {"axes": fitted.components_, "center": fitted.mean_, "scale": scale}
        case "TruncatedSVD" | "GaussianRandomProjection" | "SparseRandomProjection":
            return "projected", {"axes": fitted.components_}
        case "RBFSampler":
            return "cosines", {
                "frequencies": fitted.random_weights_,
                "phases": fitted.random_offset_,
            }
        case "Nystroem" if fitted.kernel == "rbf":
            gamma = 1 / fitted.n_features_in_ if fitted.gamma is None else fitted.gamma
            arrays = {"landmarks": fitted.components_, "mixing": fitted.normalization_}
            return "gaussians", arrays | {"gamma": gamma}
    return ("selected", {"kept": fitted.get_support()}) if hasattr(fitted, "get_support") else None


def recipe_of(fitted: Any, rows: Matrix, transformed: Matrix) -> Recipe | None:
    """None unless there is one of a size to store, which turns these rows into the transformed."""
    if (found := _ingredients(fitted)) is None:
        return None
    arrays = {name: each for name, each in found[1].items() if each is not None}
    if sum(np.prod(np.shape(each)) for each in arrays.values()) > MAX_NUMBERS:
        return None
    recipe = {"formula": found[0], "arrays": {name: packed(each) for name, each in arrays.items()}}
    expected = _dense(transformed)
    with np.errstate(all="ignore"):
        error = np.abs(follow(recipe)(rows) - expected).max()
    return recipe if error <= 1e-8 * np.abs(expected).max() else None


def follow(recipe: Recipe) -> Callable[[Matrix], np.ndarray]:
    """The transform of a block of rows, which it makes dense."""
    formula = FORMULAS[recipe["formula"]]
    arrays = {name: unpacked(each) for name, each in recipe["arrays"].items()}
    return lambda X: formula(_dense(X), **arrays)


def packed(array: Any) -> dict[str, Any]:
    """For JSON, exactly and at half the size of decimals."""
    values = _dense(array).astype("<f8")
    return {"shape": list(values.shape), "base64": base64.b64encode(values.tobytes()).decode()}


def unpacked(stored: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(stored["base64"]), "<f8").reshape(stored["shape"])


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else np.asarray(array)
