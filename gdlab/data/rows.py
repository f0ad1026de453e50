"""The numbers that the data layer hands to the model."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True)
class Examples:
    """Finite features in the file's own units, without an intercept column."""

    X: Matrix  # (n, d)
    y: np.ndarray  # (n,) class numbers from 0, with 1 the positive of two; or numeric labels
    weights: np.ndarray | None = None  # (n,), acting as repeats


@dataclass(frozen=True)
class Split:
    """Training and held-out rows, with what was fitted on the training rows alone.

    The model trains on (X - center) / scale. It applies both itself, so that dense data is copied
    once and sparse data stays sparse. Both are None without `standardize`, and under `transform` or
    `normalize`, where the rows come prepared.
    """

    train: Examples
    test: Examples | None = None
    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    spread: np.ndarray | None = None  # standard deviations over all training rows, where known
