"""Reaching the optimum, and variance reduction."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks import workloads
from experiments.benchmarks.harness import Peer, Row

GAP = 1e-9
SCIKIT_LEARN = ("newton-cholesky", "newton-cg", "lbfgs", "liblinear", "sag")
SAGA_EPOCHS, SWEEP_EPOCHS = 10, 20
SWEEP_RATES, SWEEP_SEEDS = 8, 5


class Contest(NamedTuple):
    rows: Any
    tolerances: dict[str, float]  # for each solver, the loosest that reaches the gap
    fastest: str  # of scikit-learn's


def _objective(rows: Any, weights: np.ndarray) -> np.ndarray:
    squares = np.square(np.atleast_2d(weights)).sum(axis=1)
    return workloads.losses(rows, weights) + squares / (2 * len(rows[1]))


def _solve(solver: str, rows: Any, scale: float, tolerance: float) -> np.ndarray:
    """The weights at l2 = scale/n. There is no intercept, which LIBLINEAR would penalise."""
    l2 = scale / len(rows[1])
    if solver == "gdlab":
        config = {"model": {"l2": l2, "intercept": False}, "tolerance": tolerance, "record": 1}
        return workloads.weights_of(workloads.run(rows, {"use": "newton"}, **config))[0]
    if solver == "glum":
        from glum import GeneralizedLinearRegressor
        from scipy import sparse

        model = GeneralizedLinearRegressor(
            family="binomial", alpha=l2, l1_ratio=0, fit_intercept=False, gradient_tol=tolerance
        )
        X = rows[0] if isinstance(rows[0], np.ndarray) else sparse.csc_matrix(rows[0])
        return model.fit(X, rows[1]).coef_
    from sklearn.linear_model import LogisticRegression

    settings = {"C": 1 / scale, "fit_intercept": False, "tol": tolerance, "max_iter": 1000}
    # Newer releases prefer `alpha` to `C`, which older ones lack.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return LogisticRegression(solver=solver, **settings).fit(*rows).coef_[0]


def _contest(load: Callable[[], Any]) -> Contest:
    """Tightens each solver's tolerance until it reaches the gap. None of this is counted."""
    rows = load()
    least = _objective(rows, _solve("newton-cholesky", rows, 1, 1e-12))
    tolerances, seconds = {}, {}
    for solver in ("gdlab", "glum", *SCIKIT_LEARN):
        for tolerance in 10.0 ** -np.arange(3, 12):
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                weights = _solve(solver, rows, 1, tolerance)
            taken = time.perf_counter() - began
            if _objective(rows, weights) - least <= GAP:
                tolerances[solver] = tolerance
                seconds |= {solver: taken} if solver in SCIKIT_LEARN else {}
                break
            if solver in SCIKIT_LEARN and taken > min(seconds.values(), default=np.inf):
                break
    return Contest(rows, tolerances, min(seconds, key=seconds.__getitem__))


def _side(solver: str | None, contest: Contest, scale: float) -> np.ndarray:
    solver = solver or contest.fastest
    return _solve(solver, contest.rows, scale, contest.tolerances[solver])


def _optimum_row(name: str, what: str, load: Callable[[], Any], target: float) -> Row:
    peers = [
        Peer("scikit-learn, its fastest solver", partial(_side, None), target),
        Peer("glum", partial(_side, "glum"), target),
    ]
    return Row(
        name,
        f"a gap of 1e-9, {what}",
        partial(_contest, load),
        partial(_side, "gdlab"),
        peers,
        lambda contest, weights: _objective(contest.rows, weights),
        rtol=0,
        atol=GAP,
    )


def our_saga(count: int, rows: Any, scale: float) -> np.ndarray:
    rates = [f"{factor}/Lmax" for factor in scale * np.geomspace(1 / 2, 1 / 8, count)]
    method, model = {"use": "saga", "learning_rate": rates}, {"l2": "1/n", "intercept": False}
    results = workloads.run(rows, method, model=model, epochs=SAGA_EPOCHS, record=1)
    return workloads.weights_of(results)


def their_saga(count: int, epochs: int, rows: Any, scale: float) -> np.ndarray:
    """scikit-learn sets its own step size, so it does the same work once for each of ours."""
    from joblib import Parallel, delayed
    from sklearn.linear_model import LogisticRegression

    def fit(seed: int) -> np.ndarray:
        settings = {"fit_intercept": False, "tol": 0, "max_iter": epochs, "random_state": seed}
        return LogisticRegression(solver="saga", **settings).fit(*rows).coef_[0]

    with warnings.catch_warnings(action="ignore"):
        pool = Parallel(-1 if count > 1 else 1, prefer="threads")
        return np.array(pool(delayed(fit)(seed) for seed in range(count)))


def _saga_row(name: str, count: int, target: float) -> Row:
    work = f"SAGA, {count} run{'s' * (count > 1)} × {SAGA_EPOCHS} epochs, dense 30,000 × 120"
    peer = Peer("scikit-learn's saga", partial(their_saga, count, SAGA_EPOCHS), target)
    rows = partial(workloads.dense, 30_000, 120)
    return Row(name, work, rows, partial(our_saga, count), [peer], _objective, rtol=1e-3)


def our_sweep(use: str, rows: Any, scale: float) -> np.ndarray:
    """With the default `record`, though the peer records nothing."""
    # The largest is about the peer's own step size, so the best answers can be compared.
    rates = {"log": [f"{scale / 16}/Lmax", f"{scale / 2}/Lmax"], "num": SWEEP_RATES}
    config = {"model": {"l2": "1/n", "intercept": False}, "epochs": SWEEP_EPOCHS}
    results = workloads.run(rows, {"use": use, "learning_rate": rates}, seeds=SWEEP_SEEDS, **config)
    return workloads.weights_of(results)


def _sweep_row(name: str, use: str, data: str, target: float) -> Row:
    work = (
        f"{use.upper()}, {SWEEP_RATES} rates × {SWEEP_SEEDS} seeds × {SWEEP_EPOCHS} epochs, {data}"
    )
    theirs = partial(their_saga, SWEEP_RATES * SWEEP_SEEDS, SWEEP_EPOCHS)
    return Row(
        name,
        work,
        partial(workloads.libsvm, data),
        partial(our_sweep, use),
        [Peer("scikit-learn's saga", theirs, target)],
        lambda rows, weights: _objective(rows, weights).min(),
        rtol=1e-3,
    )


ROWS = [
    _optimum_row("8", "dense 200,000 × 100", partial(workloads.dense, 200_000, 100, 1e4), 3),
    _optimum_row("9a", "a9a", partial(workloads.libsvm, "a9a"), 1.5),
    _optimum_row("9b", "w8a", partial(workloads.libsvm, "w8a"), 1.5),
    _optimum_row("9c", "ijcnn1", partial(workloads.libsvm, "ijcnn1.trn"), 1.5),
    _saga_row("11a", 1, 3),
    _saga_row("11b", 32, 8),
    _sweep_row("19a", "saga", "a9a", 2),
    _sweep_row("19b", "saga", "w8a", 2),
    _sweep_row("19c", "svrg", "a9a", 1),
    _sweep_row("19d", "svrg", "w8a", 1),
]
