from itertools import product

import numpy as np
import pytest
from scipy.special import expit

import gdlab
from gdlab import methods
from gdlab.engine.sampling import Sampler
from tests.plain import (
    close,
    gradient,
    penalised,
    sample,
    summed_gradient,
    train,
    weights_of,
    with_ones,
)

pytestmark = pytest.mark.usefixtures("float64")

X, y = sample()
A, N, L2, RATE = with_ones(X), len(y), 0.05, 0.1


def descend(method, **batches):
    return gdlab.train(gdlab.make_problem(X, y, l2=L2), method, steps=130, **batches)


def batches(size, sampling, steps):
    sampler = Sampler(N, size, sampling, 0)
    return [rows[rows < N] for rows in sampler.batches(0, steps)], sampler.scale / N


@pytest.mark.parametrize("size", [1, 16])
@pytest.mark.slow
def test_svrg_follows_its_rule_and_counts_every_gradient(size):
    (drawn, scale), w = batches(size, "reshuffle", 130), np.zeros(5)
    passes = 0
    for t, rows in enumerate(drawn):
        if t % -(-N // size) == 0:
            anchor, passes = w, passes + 1
        change = summed_gradient(w, A[rows], y[rows]) - summed_gradient(anchor, A[rows], y[rows])
        w = w - RATE * (scale * change + gradient(anchor, A, y) + L2 * penalised(w))
        passes += 2 * len(rows) / N
    result = descend(methods.svrg(RATE), batch_size=size)
    close(result.weights, w)
    close(result.curves["passes"][-1], passes)


@pytest.mark.parametrize(
    ("size", "sampling"), [*product([1, 16], ["reshuffle", "replacement"]), (150, "replacement")]
)
@pytest.mark.slow_after_first
def test_saga_follows_its_rule_also_where_rows_repeat(size, sampling):
    (drawn, scale), w, table = batches(size, sampling, 130), np.zeros(5), np.zeros(N)
    for rows in drawn:
        slopes = expit(A[rows] @ w) - y[rows]
        estimate = scale * (slopes - table[rows]) @ A[rows] + table @ A / N
        w, table[rows] = w - RATE * (estimate + L2 * penalised(w)), slopes
    close(descend(methods.saga(RATE), batch_size=size, sampling=sampling).weights, w)


@pytest.mark.parametrize("name", ["svrg", "saga"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow_after_first
def test_the_default_step_reaches_a_gap_of_1e_12_with_exact_zeros(name, classes):
    config = {"model": {"l2": L2, "l1": [0, 0.05]}, "gap": True, "epochs": 150}
    results = train(sample(classes=classes), {"use": name}, **config)
    assert (results.runs["gap"] < 1e-12).all()
    assert weights_of(results, 0).all() and not weights_of(results, 1).all()
