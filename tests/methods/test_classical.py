import numpy as np
import pytest

import gdlab
from gdlab import methods
from tests.plain import close, sample, train, weights_of, with_ones

pytestmark = pytest.mark.usefixtures("float64")


def separable(margin=0.1):
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    target = np.array([0.2, 1, -1]) / np.sqrt(2.04)
    X = X[np.abs(with_ones(X) @ target) > margin]
    return X, (with_ones(X) @ target > 0).astype(int)


def test_pla_adds_one_wrong_row_a_step_within_the_mistake_bound():
    X, y = separable()
    signed = with_ones(X) * (2 * y - 1)[:, None]
    results = train((X, y), {"use": "pla"}, steps=1000, seeds=20, record={"every": 1})
    runs = results.runs
    assert (runs["status"] == "converged").all() and (runs["accuracy"] == 1).all()
    assert runs["step"].nunique() > 1 and runs["step"].max() <= (signed**2).sum(1).max() / 0.1**2
    for _, iterates in results.iterates.groupby("run_id"):
        path = iterates["weight"].to_numpy().reshape(-1, 3)
        for w, move in zip(path[:-1], np.diff(path, axis=0), strict=True):
            assert np.abs(signed[signed @ w <= 0] - move).sum(axis=1).min() < 1e-12


def test_pla_makes_no_update_from_a_separator():
    run = train(separable(), {"use": "pla"}, model={"init": [0.2, 1, -1]}).runs.iloc[0]
    assert (run["status"], run["step"]) == ("converged", 0)


@pytest.mark.slow
def test_the_pocket_holds_plas_best_weights():
    problem = gdlab.make_problem(*sample())
    pla, pocket = (
        gdlab.train(problem, method(1), record=range(100)).curves["accuracy"]
        for method in (methods.pla, methods.pocket)
    )
    assert (np.diff(pla) < 0).any()
    close(pocket, np.maximum.accumulate(pla))


@pytest.mark.parametrize("classes", [2, 3])
def test_least_squares_is_the_pseudo_inverse(classes):
    X, y = sample(classes=classes)
    X = np.c_[X, X[:, 0] + X[:, 1]]
    targets = 2 * y - 1 if classes == 2 else 2 * np.eye(3)[y] - 1
    results = train((X, y), {"use": "least_squares"})
    close(weights_of(results), np.linalg.pinv(with_ones(X)) @ targets)
    assert results.runs["passes"][0] == 1


@pytest.mark.parametrize(
    ("loss", "value", "slope"),
    [
        ("squared", lambda m: 1 / (1 + np.exp(m)) ** 2, 0.25),
        ("perceptron", lambda m: np.maximum(0, -m), 1),
        ("hinge", lambda m: np.maximum(0, 1 - m), 1),
        ("exponential", lambda m: np.exp(-m), 1),
    ],
)
@pytest.mark.slow_after_first
def test_each_loss_moves_from_zero_and_has_its_value(loss, value, slope):
    X, y = sample()
    signed = with_ones(X) * (2 * y - 1)[:, None]
    result = gdlab.train(gdlab.make_problem(X, y, loss=loss), methods.gd(2), steps=1)
    w = 2 * slope * signed.mean(axis=0)
    close(result.weights, w)
    close(result.curves["loss"][-1], value(signed @ w).mean())
