"""Stratified choices of held-out rows."""

import numpy as np

from gdlab.errors import InputError


def _shuffled_by_class(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(y))
    return order[np.argsort(y[order].astype(np.int16), kind="stable")]


def hold_out(y: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of round(share * n) rows, to which each class gives its share but never its last."""
    if not 0 < share < 1:
        raise InputError(f"a held-out share lies between 0 and 1, not {share}.", "data.test")
    counts = np.bincount(y)
    spare = np.maximum(counts - 1, 0)
    total = round(share * len(y))
    if not 0 < total <= spare.sum():
        lacking = "a class with no row to train on" if len(counts) > 1 else "no row to train on"
        lacking = lacking if total else "no row to test on"
        raise InputError(f"a share of {share} of {len(y):,} rows leaves {lacking}.", "data.test")
    taken = np.minimum(np.floor(share * counts).astype(int), spare)
    while taken.sum() < total:
        taken[np.argmax(np.where(taken < spare, share * counts - taken, -np.inf))] += 1
    rank = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    mask = np.empty(len(y), bool)
    mask[_shuffled_by_class(y, rng)] = rank < np.repeat(taken, counts)
    return mask


def assign_folds(y: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Sizes differ by one row at most, overall and within each class."""
    if not 2 <= folds <= len(y):
        problem = f"{len(y):,} training rows allow 2 to {len(y):,} folds, not {folds}."
        raise InputError(problem, "data.folds")
    counts = np.bincount(y)
    if np.count_nonzero(counts) == 2 and 1 in counts:
        problem = "a class has a single row, so one fold would train on one class only."
        raise InputError(problem, "data.folds")
    assigned = np.empty(len(y), np.int32)
    assigned[_shuffled_by_class(y, rng)] = np.arange(len(y)) % folds
    return assigned
