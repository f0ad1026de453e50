"""Full-batch gradient descent."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments.benchmarks import workloads
from experiments.benchmarks.harness import Peer, Row, verdict

STEPS, RECORDS = 200, 10


def _rates(count: int, scale: float) -> np.ndarray:
    return scale * np.geomspace(1, 0.01, count)


def ours(count: int, data: Any, scale: float) -> np.ndarray:
    method = {"use": "gd", "learning_rate": _rates(count, scale)}
    curves = workloads.run(data, method, steps=STEPS, record=RECORDS).curves
    return curves["loss"].to_numpy().reshape(count, -1)[:, 1:]


def hand_written(count: int, data: Any, scale: float) -> np.ndarray:
    from experiments.benchmarks import by_hand

    X, y = by_hand.with_ones(data[0]), data[1].astype(float)
    return np.asarray(by_hand.gd(X, y, _rates(count, scale), STEPS, RECORDS))


def scipy_csr(count: int, data: Any, scale: float) -> np.ndarray:
    from scipy.special import expit

    X, y = data
    rates, found = _rates(count, scale), []
    shape = (count,) * (count > 1)
    w, b, labels = np.zeros((X.shape[1], *shape)), np.zeros(shape), y[:, None] if shape else y
    for step in range(STEPS + 1):
        scores = X @ w + b
        if step and step % (STEPS // RECORDS) == 0:
            found.append(np.logaddexp(0, (1 - 2 * labels) * scores).mean(axis=0))
        slopes = (expit(scores) - labels) * (rates / len(y))
        w -= X.T @ slopes
        b -= slopes.sum(axis=0)
    return np.reshape(np.transpose(found), (count, -1))


def share_of_matrix_product(seconds: float) -> str:
    square = np.ones((3000, 3000))
    best = 2 * 3000**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=3))
    rate = 4 * 200_000 * 100 * 64 * STEPS / seconds
    share = 100 * rate / best
    figures = f"{share:.0f}% ({rate / 1e9:.0f} of {best / 1e9:.0f} GFLOP/s)"
    return f"NumPy's matrix-product rate | {figures}{verdict(share, 70, '%')}"


def _row(
    name: str, what: str, data: Callable[[], Any], count: int, target: float | None, **more: Any
) -> Row:
    peer, side = more.pop("peer", ("hand-written", hand_written))
    work = f"GD, {count} run{'s' * (count > 1)} × {STEPS} steps, {what}"
    return Row(
        name, work, data, partial(ours, count), [Peer(peer, partial(side, count), target)], **more
    )


_TALL = "dense 200,000 × 100", partial(workloads.dense, 200_000, 100)
_SCIPY = "SciPy CSR", scipy_csr
ROWS = [
    _row("1", "a9a", partial(workloads.libsvm, "a9a"), 64, 4),
    _row("2", *_TALL, 64, 1.5, remark=share_of_matrix_product),
    _row("3", *_TALL, 1, 2),
    _row("12a", "news20", workloads.news20, 1, 1, peer=_SCIPY),
    _row("12c", "news20", workloads.news20, 16, 2, peer=_SCIPY),
    _row("15a", "dense 3,000 × 2,500", partial(workloads.dense, 3000, 2500), 24, 1.5),
    _row("15b", "dense 1,500,000 × 7", partial(workloads.dense, 1_500_000, 7), 5, 1.5),
    _row("15c", "dense 333 × 17", partial(workloads.dense, 333, 17), 2000, 1.5),
]
