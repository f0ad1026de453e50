"""SGD on one row at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks import workloads
from experiments.benchmarks.harness import Peer, Row

EPOCHS = 10
SEEDS, POINTS, TEST_POINTS, EPOCHS_AT_A_TIME = 1000, 100, 1000, 50


def _rates(largest: float, count: int, scale: float) -> np.ndarray:
    return scale * largest * np.geomspace(1, 0.1, count)


def _has_intercept(data: Any) -> bool:
    # On sparse rows scikit-learn moves the intercept at a hundredth of the rate, so leave it out.
    return isinstance(data[0], np.ndarray)


def ours(largest: float, l2: float, count: int, data: Any, scale: float) -> np.ndarray:
    method = {"use": "sgd", "learning_rate": _rates(largest, count, scale)}
    model = {"l2": l2, "intercept": _has_intercept(data)}
    return workloads.weights_of(workloads.run(data, method, model=model, epochs=EPOCHS, record=1))


def sgd_classifier(largest: float, l2: float, count: int, data: Any, scale: float) -> np.ndarray:
    from joblib import Parallel, delayed
    from sklearn.linear_model import SGDClassifier

    def fit(rate: float) -> np.ndarray:
        model = SGDClassifier(
            "log_loss",
            penalty="l2" if l2 else None,
            alpha=l2,
            fit_intercept=_has_intercept(data),
            learning_rate="constant",
            eta0=rate,
            max_iter=EPOCHS,
            tol=None,
            random_state=0,
        ).fit(*data)
        return np.r_[model.intercept_, model.coef_[0]]

    # Its loop releases the GIL, so threads use every core and copy nothing.
    pool = Parallel(-1 if count > 1 else 1, prefer="threads")
    return np.array(pool(delayed(fit)(rate) for rate in _rates(largest, count, scale)))


def our_homework(_: None, scale: float) -> list[float]:
    data = {"use": "random_line", "n": POINTS, "n_test": TEST_POINTS}
    config = {"seeds": SEEDS, "epochs": 2000, "tolerance": {"move": 0.01}, "record": 1}
    import gdlab

    method = {"use": "sgd", "learning_rate": 0.01 * scale}
    runs = gdlab.run(
        config | {"data": data, "methods": [method], "gap": False}, progress=False
    ).runs
    return [runs["test_loss"].mean(), runs["passes"].mean()]


def hand_written_homework(_: None, scale: float) -> list[float]:
    from experiments.benchmarks import by_hand

    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (SEEDS, POINTS + TEST_POINTS + 2, 3))
    X[..., 0] = 1
    X, lines = X[:, 2:], np.cross(X[:, 0], X[:, 1])
    y = (np.einsum("snd,sd->sn", X, lines) > 0).astype(float)
    state, epochs = (np.zeros((SEEDS, 3)), np.ones(SEEDS, bool)), 0
    while state[1].any():
        orders = rng.permuted(np.tile(np.arange(POINTS), (SEEDS, EPOCHS_AT_A_TIME, 1)), axis=2)
        train = X[:, :POINTS], y[:, :POINTS]
        state, counted = by_hand.epochs_until_still(*train, *state, orders, 0.01 * scale)
        epochs += int(counted.sum())
    margins = np.einsum("snd,sd->sn", X[:, POINTS:], state[0]) * (2 * y[:, POINTS:] - 1)
    return [np.logaddexp(0, -margins).mean(), epochs / SEEDS]


def _row(
    name: str, what: str, data: Callable[[], Any], rate: float, l2: float, count: int, target: float
) -> Row:
    work = f"SGD, batch 1, {count} run{'s' * (count > 1)} × {EPOCHS} epochs, {what}"
    peer = Peer("SGDClassifier", partial(sgd_classifier, rate, l2, count), target)
    # The two shuffle differently, so their losses agree only as two seeds would.
    return Row(
        name, work, data, partial(ours, rate, l2, count), [peer], workloads.losses, rtol=0.03
    )


_DENSE = "dense 30,000 × 120", partial(workloads.dense, 30_000, 120), 1e-3, 0
_NEWS = "news20 with l2", workloads.news20, 0.1, 1e-4
ROWS = [
    _row("4", *_DENSE, 64, 10),
    _row("5", "a9a", partial(workloads.libsvm, "a9a"), 2e-3, 0, 64, 6),
    _row("6", *_DENSE, 1, 1.5),
    _row("12b", *_NEWS, 1, 1),
    _row("12d", *_NEWS, 16, 2),
    Row(
        "13",
        f"the SGD homework, {SEEDS:,} seeds",
        lambda: None,
        our_homework,
        [Peer("hand-written", hand_written_homework, 1)],
        rtol=0.03,
    ),
]
