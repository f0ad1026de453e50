"""SGD, SVRG and SAGA on sparse rows keep their weights as factors, and must equal plain loops."""

import numpy as np
import pytest
from scipy import sparse

from gdlab.engine.sampling import Sampler
from tests.plain import (
    close,
    curve_of,
    objective,
    penalised,
    sample,
    summed_gradient,
    train,
    weights_of,
    with_ones,
)

N, WIDTH = 300, 500


def plain_run(name, A, y, run, intercept):
    """The weights after the run's steps."""
    sampler = Sampler(N, run["batch_size"], run["sampling"], run["seed"])
    w = np.zeros((A.shape[1], 3) if y.max() > 1 else A.shape[1])
    table = np.zeros((N, *w.shape))
    period = run.get("inner_steps", -(-N // run["batch_size"]))

    def of_rows(w, rows):
        return np.array([summed_gradient(w, A[[i]], y[[i]]) for i in rows])

    for t, rows in enumerate(sampler.batches(0, run["steps"])):
        if name == "svrg" and t % period == 0:
            table = of_rows(w, range(N))
        rows = rows[rows < N]
        new = of_rows(w, rows)
        estimate = sampler.scale / N * (new - table[rows]).sum(axis=0) + table.mean(axis=0)
        w = w - run["learning_rate"] * (estimate + run["l2"] * (penalised(w) if intercept else w))
        if name == "saga":
            table[rows] = new
    return w


@pytest.mark.parametrize("name", ["sgd", "svrg", "saga"])
@pytest.mark.parametrize(
    ("size", "classes", "model", "sampling"),
    [
        # At a step size of 0.5, an l2 of 2 takes the scale to exactly 0, and 1.8 soon near it.
        (1, 2, {"l2": [0.01, 1.8, 2]}, "reshuffle"),
        (7, 3, {"l2": 0.1}, "replacement"),
        (7, 2, {"intercept": False}, "reshuffle"),
    ],
)
@pytest.mark.slow
def test_a_sweep_equals_plain_loops(name, size, classes, model, sampling):
    X, y = sample(N, WIDTH, density=0.02, classes=classes)
    method = {"use": name, "learning_rate": [0.05, 0.5], "batch_size": size, "sampling": sampling}
    method |= {"inner_steps": [50, 70]} if name == "svrg" and classes == 3 else {}
    results = train((sparse.csr_array(X / 3), y), method, model=model, steps=330, record=3)
    intercept = model.get("intercept", True)
    A = with_ones(X / 3) if intercept else X / 3
    for i, run in results.runs.iterrows():
        w = plain_run(name, A, y, run, intercept)
        close(weights_of(results, i), w, 1e-9)
        if intercept:
            close(curve_of(results, i)["objective"].iloc[-1], objective(w, A, y, run["l2"]), 1e-9)


@pytest.mark.parametrize("name", ["svrg", "saga"])
@pytest.mark.parametrize(("dtype", "least"), [("float64", 1e-13), ("float32", 1e-5)])
@pytest.mark.slow
def test_the_factors_cost_no_precision_at_the_optimum(name, dtype, least):
    X, y = sample(N, WIDTH, density=0.02)
    config = {"model": {"l2": 0.05}, "epochs": 200, "dtype": dtype}
    runs = train((sparse.csr_array(X / 3), y), {"use": name}, **config).runs
    assert runs["grad_norm"][0] < least
