"""The data of the benchmarks, and what their sides share."""

from typing import Any

import numpy as np


def dense(n: int, d: int, condition: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    from gdlab.data.generators import logistic

    X, y = logistic(np.random.default_rng(0), n=n, d=d, condition=condition)
    return X, (y > 0).astype(np.int64)


def libsvm(name: str, positive: tuple[int, ...] | None = None) -> tuple[Any, np.ndarray]:
    """A set of the LIBSVM collection, from $GDLAB_DATA, as CSR with 32-bit indices."""
    from scipy import sparse

    from gdlab.data.loading import load
    from gdlab.data.spec import DataSpec

    rows = load(DataSpec(name=name, positive=positive)).split().train
    X = sparse.csr_array(rows.X)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, rows.y.astype(np.int64)


def news20() -> tuple[Any, np.ndarray]:
    """Classes 1 to 10 against the rest, with rows of length 1."""
    X, y = libsvm("news20", tuple(range(1, 11)))
    X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(X.indptr))
    return X, y


def run(data: Any, method: dict[str, Any], **config: Any) -> Any:
    import gdlab

    return gdlab.run({"methods": [method], "gap": False} | config, data=data, progress=False)


def losses(data: Any, weights: Any) -> np.ndarray:
    """The mean loss of each line of weights, whose first is the intercept if there is one."""
    X, y = data
    weights = np.atleast_2d(weights)
    scores = X @ weights[:, -X.shape[1] :].T + weights[:, : -X.shape[1]].sum(axis=1)
    return np.logaddexp(0, (1 - 2 * y)[:, None] * scores).mean(axis=0)


def weights_of(results: Any) -> np.ndarray:
    return results.weights["weight"].to_numpy().reshape(len(results.runs), -1)
