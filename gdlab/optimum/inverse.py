"""Inverts Hessians whose columns may be of any scale, and collinear."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Product = Callable[[np.ndarray], np.ndarray]
# Added to a unit diagonal, so that a singular matrix shows as a large inverse.
RIDGE = 1e-12
LARGEST_PLAIN_INVERSE = 1e8


class Spectrum(NamedTuple):
    """Directions (columns) in which a Hessian is diagonal, and the curvature along each."""

    directions: np.ndarray
    curvatures: np.ndarray  # 0 for a direction that is flat to rounding


def spectrum(hessian: np.ndarray, precision: float, times: Product | None = None) -> Spectrum:
    """Of each matrix. Forming XᵀX loses half of X's digits, and products with X win them back."""
    unit, scale = _equilibrated(hessian)
    values, vectors = np.linalg.eigh(unit)
    directions = scale * vectors
    if times is not None:
        directions /= np.sqrt(np.maximum(values, precision * values[:, -1:]))[:, None]
        images = np.stack([times(each) for each in np.moveaxis(directions, 2, 0)], axis=2)
        products = np.nan_to_num(directions.mT @ images)
        values, vectors = np.linalg.eigh((products + products.mT) / 2)
        directions = directions @ vectors
    return Spectrum(directions, np.where(values > precision * values[:, -1:], values, 0))


def pseudo_inverse(hessian: np.ndarray, precision: float, times: Product | None = None) -> Product:
    """A function that applies it to vectors of shape (problems, size, 1)."""
    unit, scale = _equilibrated(hessian)
    used = np.einsum("bii->bi", hessian)[..., None] > 0
    inverse = np.linalg.inv(unit + np.eye(unit.shape[1]) * np.where(used, RIDGE, 1))
    if np.abs(inverse).max() <= LARGEST_PLAIN_INVERSE:
        return lambda vector: used * scale * (inverse @ (scale * vector))
    directions, curvatures = spectrum(hessian, precision, times)
    factors = np.where(curvatures > 0, 1 / curvatures, 0)[..., None]
    return lambda vector: used * (directions @ (factors * (directions.mT @ vector)))


def _equilibrated(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    diagonal = np.einsum("bii->bi", hessian)[..., None]
    scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
    # Features whose squares overflow get no step, and so no bound.
    return np.nan_to_num(scale * hessian * scale.mT, posinf=0, neginf=0), scale
