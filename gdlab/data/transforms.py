"""Column statistics, filled-in cells, polynomial terms and unit rows, dense and sparse."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from gdlab.data.limits import MAX_CELLS, MAX_DEGREE, MAX_DENSIFIED_CELLS, MAX_TERMS
from gdlab.data.rows import Matrix
from gdlab.errors import InputError
from gdlab.system.blas import one_blas_thread

BLOCK_CELLS = 2**16


def row_blocks(X: np.ndarray) -> Iterator[slice]:
    """Slices small enough for their temporaries to stay in the cache."""
    rows = max(1, BLOCK_CELLS // math.prod(X.shape[1:]))
    return (slice(start, start + rows) for start in range(0, len(X), rows))


def stored(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.data


def all_finite(X: Matrix) -> bool:
    values = stored(X)
    if values.size > BLOCK_CELLS and values.flags.forc:
        flat = values.ravel("K")
        with np.errstate(all="ignore"), one_blas_thread():
            if np.isfinite(flat @ flat):  # one read at memory speed, and no temporary
                return True
    return bool(np.isfinite(values).all())


def marked_cells(X: Matrix, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the stored values that `marks` picks."""
    if isinstance(X, np.ndarray):
        rows, columns = np.nonzero(marks)
        return rows, columns
    return np.searchsorted(X.indptr, np.flatnonzero(marks), "right") - 1, X.indices[marks]


def fill(X: Matrix, values: np.ndarray) -> Matrix:
    """X with each NaN replaced by its column's entry of `values`."""
    if isinstance(X, np.ndarray):
        return np.where(np.isnan(X), values, X)
    data = np.where(np.isnan(X.data), values[X.indices], X.data)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape)


def present_means(X: Matrix, weights: np.ndarray | None) -> np.ndarray:
    """Each column's mean over the cells that are not NaN; NaN where there is none."""
    n, width = X.shape
    weights = np.ones(n) if weights is None else weights
    rows, columns = marked_cells(X, np.isnan(stored(X)))
    present = weights.sum() - np.bincount(columns, weights[rows], width)
    some = np.bincount(columns, weights[rows] > 0, width) < np.count_nonzero(weights)
    total = weights @ fill(X, np.zeros(width))
    means = np.divide(total, present, out=np.full(width, np.nan), where=some)
    # A constant column must be filled with its very value, or scaling would magnify the rounding.
    low, high = (_extreme(X, np.inf, "min"), _extreme(X, -np.inf, "max"))
    return np.where(some, np.clip(means, low, high), np.nan)


def _extreme(X: Matrix, neutral: float, which: str) -> np.ndarray:
    found = getattr(fill(X, np.full(X.shape[1], neutral)), which)(axis=0)
    return found if isinstance(found, np.ndarray) else found.toarray().ravel()


def scale_of(spread: np.ndarray) -> np.ndarray:
    """A constant column has scale 1."""
    return np.where(spread > 0, spread, 1.0)


@one_blas_thread()
def center_and_spread(X: Matrix, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations (over n, not n - 1).

    Values are measured from one of the rows, so that a constant column's spread is exactly 0.
    """
    n, width = X.shape
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    anchor = int(shares.argmax())
    if isinstance(X, np.ndarray):
        origin = X[anchor]

        def moment(about: np.ndarray, power: int) -> np.ndarray:
            terms = (shares[rows] @ (X[rows] - about) ** power for rows in row_blocks(X))
            return sum(terms, np.zeros(width))
    else:
        origin = X[[anchor]].toarray()[0]
        share = np.repeat(shares, np.diff(X.indptr))
        full = np.bincount(X.indices, share > 0, width) == np.count_nonzero(shares)
        of_zeros = np.where(full, 0, np.maximum(1 - np.bincount(X.indices, share, width), 0))

        def moment(about: np.ndarray, power: int) -> np.ndarray:
            terms = share * (X.data - about[X.indices]) ** power
            return np.bincount(X.indices, terms, width) + of_zeros * (-about) ** power

    with np.errstate(over="ignore", invalid="ignore"):
        center = origin + moment(origin, 1)
        scale = np.sqrt(moment(center, 2))
    if not np.isfinite(scale).all():
        raise InputError("the values are too large to square in float64.", "data.standardize")
    return center, scale


def polynomial_terms(groups: Sequence[int | None], degree: int) -> list[tuple[int, ...]]:
    """The columns multiplied in each term, by degree.

    Indicators of one categorical column share a group. A term takes one of them at most, since
    their squares repeat them and their products are zero.
    """
    if not 1 <= degree <= MAX_DEGREE:
        raise InputError(f"the degree is 1 to {MAX_DEGREE}, not {degree}.", "data.polynomial")
    width = len(groups)
    ends = {group: column + 1 for column, group in enumerate(groups)}
    following = [j if group is None else ends[group] for j, group in enumerate(groups)]
    terms: list[tuple[int, ...]] = [(column,) for column in range(width)]
    last = list(terms)
    for _ in range(degree - 1):
        if len(terms) + sum(width - following[term[-1]] for term in last) > MAX_TERMS:
            problem = f"degree {degree} on {width:,} features makes over {MAX_TERMS:,} terms"
            raise InputError(f"{problem}, the limit.", "data.polynomial")
        last = [(*term, j) for term in last for j in range(following[term[-1]], width)]
        terms += last
    return terms


def term_name(term: tuple[int, ...], names: Sequence[str]) -> str:
    return "*".join(names[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items())


def expand(X: Matrix, terms: Sequence[tuple[int, ...]]) -> Matrix:
    n, width = X.shape
    position = {term: index for index, term in enumerate(terms)}
    steps = [(position[term[:-1]], term[-1]) for term in terms[width:]]
    if not isinstance(X, np.ndarray):
        parts = [X[:, [j]].tocsc() for j in range(width)] if steps else [X]
        for earlier, column in steps:
            parts.append(parts[earlier].multiply(parts[column]))
        wide = sparse.csr_array(sparse.hstack(parts, format="csc"))
    elif n * len(terms) > MAX_CELLS:
        problem = f"{n:,} rows of {len(terms):,} terms pass the limit of {MAX_CELLS:,} cells."
        raise InputError(problem, "data.polynomial")
    else:
        wide = np.empty((n, len(terms)), order="F")
        wide[:, :width] = X
        with np.errstate(over="ignore", invalid="ignore"):
            for index, (earlier, column) in enumerate(steps, width):
                np.multiply(wide[:, earlier], wide[:, column], out=wide[:, index])
    if not all_finite(wide) and np.isinf(stored(wide)).any():  # a NaN is an empty cell
        raise InputError("the polynomial's terms overflow float64.", "data.polynomial")
    return wide


def densified(X: Matrix, why: str, key: str) -> np.ndarray:
    """Refused where that would take much memory, and far more than the sparse rows do."""
    if isinstance(X, np.ndarray):
        return X
    n, width = X.shape
    if n * width > max(MAX_DENSIFIED_CELLS, 10 * X.nnz):
        raise InputError(
            f"{why}, and {n:,} sparse rows of {width:,} features pass the limit of "
            f"{MAX_DENSIFIED_CELLS:,} cells for that.",
            key,
        )
    return X.toarray()


def divided_columns(X: Matrix, divisors: np.ndarray) -> Matrix:
    if isinstance(X, np.ndarray):
        return X / divisors
    return sparse.csr_array((X.data / divisors[X.indices], X.indices, X.indptr), X.shape)


def unit_rows(X: Matrix) -> Matrix:
    """Each row over its length; a row of zeros stays. No square overflows, or underflows to 0."""
    if isinstance(X, np.ndarray):
        unit = np.empty(X.shape)
        for rows in row_blocks(X):
            block = X[rows] / scale_of(np.abs(X[rows]).max(axis=1, keepdims=True))
            unit[rows] = block / _lengths((block**2).sum(axis=1, keepdims=True))
        return unit
    counts = np.diff(X.indptr)
    starts, counts = X.indptr[:-1][counts > 0], counts[counts > 0]
    data = X.data / np.repeat(scale_of(np.maximum.reduceat(np.abs(X.data), starts)), counts)
    data /= np.repeat(_lengths(np.add.reduceat(data**2, starts)), counts)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape)


def _lengths(squares: np.ndarray) -> np.ndarray:
    return np.where(squares == 0, 1.0, np.sqrt(squares))
