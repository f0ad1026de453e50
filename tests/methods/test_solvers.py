"""Newton's method and L-BFGS: published optima, and data that breaks solvers."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import expit

import gdlab
from gdlab.model import curvature
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout, lay_out
from gdlab.model.losses import SOFTMAX
from gdlab.model.problem import Problem
from tests.plain import close, curve_of, gradient, sample, train, weights_of, with_ones

NEWTON = {"use": "newton"}
BOTH = {"methods": ["newton", {"use": "lbfgs", "steps": 2000}], "gap": False, "record": 1}


def test_newton_takes_the_textbook_steps_and_finishes_quadratically(float64):
    X, y = sample()
    A, w = with_ones(X), np.zeros(5)
    problem, kept = gdlab.make_problem(X, y), {"weights": lambda weights, problem: weights}
    curve = gdlab.train(problem, gdlab.methods.newton(), record=range(100), measures=kept).curves
    for found in curve["weights"]:
        close(found, w, 1e-9)
        p = expit(A @ w)
        w = w - np.linalg.solve(A.T * (p * (1 - p)) @ A, A.T @ (p - y))
    norms = curve["grad_norm"]
    assert (norms[1:] <= 200 * norms[:-1] ** 2 + 1e-15).all() and norms[-1] < 1e-15
    assert curve["passes"].tolist()[:4] == [0, 3, 5, 7]


@pytest.mark.parametrize(
    ("name", "minimum"),
    [
        ("heart_scale", 0.3638029611412),
        ("a9a", 0.3233795824648),
        ("w8a", 0.1261806865105),
        ("mushrooms", 0.0144858661283),
        ("ijcnn1.trn.bz2", 0.1881201046409),
    ],
)
@pytest.mark.slow
def test_published_optima(public_data, name, minimum):
    config = {"data": {"path": str(public_data(name))}, "model": {"l2": "1/n", "intercept": False}}
    runs = gdlab.run(BOTH | config).runs
    np.testing.assert_allclose(runs["objective"], minimum, rtol=0, atol=1e-13)
    assert (runs["status"] == "converged").all()


SA_HEART = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]


@pytest.mark.parametrize(
    ("name", "data", "weights", "digits", "loss"),
    [
        (
            "binary.csv",
            {"label": "admit", "categorical": ["rank"]},
            [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464],
            6,
            0.573146866,
        ),
        (
            "SAheart.data",
            {"label": "chd", "features": SA_HEART},
            [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043],
            3,
            0.522915619,
        ),
        (
            "breast-cancer-wisconsin.data",
            {"label": -1, "features": list(range(1, 10)), "missing": "drop"},
            [-10.10394, 0.53501, -0.00628],
            5,
            0.075320784,
        ),
        ("bank.csv", {"label": "y"}, [-2.461834], 6, 0.240394973),
    ],
)
@pytest.mark.slow
def test_the_default_method_gives_rs_weights(public_data, name, data, weights, digits, loss):
    results = gdlab.run({"data": {"path": str(public_data(name)), **data}, "gap": False})
    assert weights_of(results)[: len(weights)].round(digits).tolist() == weights
    assert results.runs["loss"][0] == pytest.approx(loss, abs=1e-9)


@pytest.mark.slow
def test_a_weight_without_a_limit_leaves_the_others_right(public_data):
    results = gdlab.run({"data": {"path": str(public_data("endometrial.csv")), "label": "HG"}})
    assert weights_of(results)[[0, 2, 3]].round(5).tolist() == [4.30452, -0.04218, -2.90261]
    assert results.runs["status"][0] == "no_minimiser"


@pytest.mark.slow
def test_heart_scale_with_l1(public_data):
    methods = ["newton", "saga", "svrg", {"use": "gd", "nesterov": True, "steps": 2000}]
    data, model = {"path": str(public_data("heart_scale"))}, {"l1": "1/n", "intercept": False}
    results = gdlab.run({"data": data, "model": model, "methods": methods, "gap": False})
    np.testing.assert_allclose(270 * results.runs["objective"], 102.667828, rtol=0, atol=1e-6)
    assert [np.count_nonzero(weights_of(results, run)) for run in range(4)] == [12] * 4


@pytest.mark.slow
def test_softmax_agrees_with_statsmodels():
    X, y = sample(n=200, classes=3)
    expected = sm.MNLogit(y, with_ones(X)).fit(disp=False, tol=1e-14).params
    results = gdlab.run(BOTH, data=(X, y))
    for run in range(2):
        weights = weights_of(results, run)
        np.testing.assert_allclose(weights[:, 1:] - weights[:, :1], expected, atol=1e-8)
        np.testing.assert_allclose(weights.sum(axis=1), 0, atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
@pytest.mark.slow
def test_awkward_columns_and_far_starts_change_nothing(dtype, tolerance):
    X, y = sample()
    least = train((X, y), NEWTON).runs["objective"][0]
    awkward = np.c_[X * [1e5, 1e-5, 1, 1] + [3e5, 0, 0, 0], X[:, 2] + X[:, 3], 0 * y, 0 * y + 7]
    model = {"init": [[0] * 8, [0, 0.01, 0, 500, 0, 0, 0, 0]]}
    runs = train((awkward, y), NEWTON, dtype=dtype, model=model).runs
    assert (runs["status"] == "converged").all()
    np.testing.assert_allclose(runs["objective"], least, rtol=0, atol=tolerance * 1000)
    assert abs(runs["objective"][0] - least) < tolerance


def test_equal_columns_get_equal_weights():
    X, y = sample()
    weights = weights_of(train((np.c_[X[:, :3], X[:, 0]], y), NEWTON))
    assert weights[1] == pytest.approx(weights[4], abs=1e-5)


def test_separable_data_stops_with_finite_weights():
    X, _ = sample()
    results = gdlab.run(BOTH, data=(X, X[:, 0] > X[:, 1]))
    assert (results.runs["status"] == "no_minimiser").all()
    assert (results.runs["objective"] < 1e-14).all()


def rosenbrock(w):
    return 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2


@pytest.mark.slow
def test_a_non_convex_objective():
    # The Hessian is indefinite at the second start.
    results = gdlab.run(BOTH | {"model": {"objective": rosenbrock, "init": [[-1.2, 1], [0, 5]]}})
    assert (results.runs["status"] == "converged").all()
    close(results.weights["weight"], 1, 1e-8)


@pytest.mark.slow
def test_the_other_smooth_losses():
    config = BOTH | {"model": {"loss": ["squared", "exponential"], "l2": 0.01, "init": "normal"}}
    assert (gdlab.run(config, data=sample()).runs["grad_norm"] < 1e-10).all()


@pytest.mark.parametrize(("density", "classes"), [(0.05, 2), (0.05, 3), (1, 2)])
@pytest.mark.slow
def test_wide_data_needs_no_hessian(density, classes):
    X, y = sample(n=150, d=1100, density=density, classes=classes)
    results = train((X, y), NEWTON, model={"l2": 0.01, "l1": [0, 0.005]})
    assert np.abs(gradient(weights_of(results), with_ones(X), y, 0.01)).max() < 1e-11
    assert results.runs["grad_norm"][1] < 1e-8 and (weights_of(results, 1) == 0).mean() > 0.5
    assert (results.runs["status"] == "converged").all()


@pytest.mark.slow
def test_a_sampled_hessian_is_given_up_where_it_misleads():
    X, y = sample(n=34_000, d=32)
    rare = X.copy()
    rare[:, 0], y[[3, 11, 19]] = np.isin(np.arange(len(y)), [3, 11, 19]), [0, 1, 1]
    for features, passes in [(X, 1.125), (rare, 2)]:
        results = train((features / 4, y), NEWTON, record={"every": 1})
        assert np.abs(gradient(weights_of(results), with_ones(features / 4), y)).max() < 1e-10
        assert np.diff(curve_of(results)["passes"])[-4] == passes


def test_the_hessians_forms_agree_with_numpy():
    X, y = sample(n=3000, d=50, density=0.1, classes=3)
    A, w = with_ones((X - 0.3) / 2), np.random.default_rng(1).normal(size=(51, 3))
    p = np.exp(A @ w) / np.exp(A @ w).sum(axis=1, keepdims=True)
    bends = p[:, :, None] * (np.eye(3) - p[:, None]) / len(y)
    expected = np.einsum("ni,nkl,nj->ikjl", A, bends, A, optimize=True).reshape(153, 153)
    design = Design(sparse.csr_array(X), y, None, np.full(50, 0.3), np.full(50, 2.0), classes=3)
    layout = choose_layout(design, "float64")
    assert layout.sparse

    def forms(problem, w):
        product = curvature.hessian_operator(problem, w)(w)
        return curvature.hessian(problem, w), curvature.hessian_diagonal(problem, w), product

    with jax.enable_x64():
        matrix, diagonal, product = jax.jit(forms)(
            Problem(lay_out(design, layout), loss=SOFTMAX), w
        )
    close(matrix, expected)
    close(np.ravel(diagonal), np.diag(expected))
    close(np.ravel(product), expected @ w.ravel())
