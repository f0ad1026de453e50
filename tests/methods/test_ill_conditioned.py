"""Dates, times and powers of a year: the solvers get them right, or say that they did not."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import gdlab
from gdlab.model.design import Design
from gdlab.study.conditioning import conditioning_of
from tests.plain import close, sample, weights_of, with_ones

SOLVERS = ["newton", "lbfgs"]
RNG = np.random.default_rng(0)
DAYS = RNG.integers(-14, 15, 200).astype(float)
Y = (RNG.random(200) < expit(0.1 * DAYS - 0.01 * DAYS**2 + 0.001 * DAYS**3)).astype(int)
YEARS = 2010 + DAYS[:, None]
# Each is an offset and a unit.
COLUMNS = {
    "year": (2010, 1),
    "date": (20240315, 1),
    "Unix time": (1.7e9, 86400),
    "tiny": (0, 1e-12),
}


def textbook(degree):
    """In powers of the centred column, whose highest has the same weight as the raw one's."""
    return sm.Logit(Y, np.vander(DAYS, degree + 1, increasing=True)).fit(disp=False, tol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.slow_after_first
def test_a_columns_offset_and_unit_do_not_change_the_estimators_slope(column, method, dtype):
    offset, unit = COLUMNS[column]
    with warnings.catch_warnings(action="error"):
        model = gdlab.LogisticRegression(0, method=method, dtype=dtype)
        model.fit(offset + unit * DAYS[:, None], Y)
    assert model.results_.runs["status"][0] == "converged"
    close(unit * model.coef_[0, 0], textbook(1).params[1], 1e-5)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("degree", [3, 4])
@pytest.mark.slow
def test_powers_of_a_year_get_their_weight_loss_and_standard_error(degree, standardize):
    config = {"data": {"polynomial": degree, "standardize": standardize}, "methods": SOLVERS}
    results, fit = gdlab.run(config, (YEARS, Y)), textbook(degree)
    runs, last = results.runs, results.weights.iloc[degree :: degree + 1]
    assert (runs["status"] == "converged").all()
    assert (abs(runs["objective"] + fit.llf / len(Y)) <= runs["optimum_error"]).all()
    assert (runs["optimum_error"] < 1e-3).all()
    assert (abs(last["weight"] - fit.params[-1]) < 1e-3 * fit.bse[-1]).all()
    np.testing.assert_allclose(last["standard_error"], fit.bse[-1], rtol=1e-5)


@pytest.mark.parametrize("gap", [True, False])
@pytest.mark.slow
def test_a_solver_that_stops_short_has_stalled_and_one_that_meets_a_tolerance_has_not(gap):
    plain = {"use": "lbfgs", "precondition": False}
    methods = [plain, plain | {"name": "loose", "tolerance": {"objective": 1}}]
    results = gdlab.run({"methods": methods, "gap": gap}, (1e9 + DAYS[:, None], Y))
    assert results.runs["status"].tolist() == ["stalled", "converged"]
    assert "lbfgs stalled short of the optimum" in results.manifest["notes"][0]


@pytest.mark.slow
def test_newton_reaches_the_optimum_of_a_years_powers_under_l1():
    config = {"data": {"polynomial": 3}, "model": {"l1": [0, 1e-12, 1e-9, 1e-6, 1e-3]}}
    runs = gdlab.run(config, (YEARS, Y)).runs
    assert (runs["status"] == "converged").all()
    assert (runs["gap"] <= runs["optimum_error"] + 1e-8).all()


def logistic_loss(scores, labels):
    return jnp.logaddexp(0, scores) - labels * scores


@pytest.mark.parametrize(("degree", "status"), [(3, "converged"), (6, "stalled")])
@pytest.mark.slow
def test_a_stall_is_found_under_a_loss_of_ones_own(degree, status):
    config = {"data": {"polynomial": degree}, "model": {"loss": logistic_loss}}
    assert gdlab.run(config, (YEARS, Y)).runs["status"].tolist() == [status]


@pytest.mark.parametrize(("offset", "unit", "hard"), [(1e9, 1, True), (1.7e9, 86400, False)])
@pytest.mark.slow
def test_a_solver_has_converged_on_an_objective_only_at_its_minimum(offset, unit, hard):
    def objective(w):
        return logistic_loss(w[0] + w[1] * (offset + unit * DAYS), Y).mean()

    config = {"model": {"objective": objective, "init": [0, 0]}, "methods": SOLVERS}
    runs = gdlab.run(config).runs
    arrived = runs["objective"] + textbook(1).llf / len(Y) < 1e-8
    assert arrived.all() != hard
    assert (runs["status"][~arrived] != "converged").all()
    assert (runs["status"][arrived] != "stalled").all()


@pytest.mark.slow
def test_the_estimator_names_the_conditioning_where_float64_cannot_hold_the_fit():
    with pytest.warns(ConvergenceWarning, match="newton stalled.*ill-conditioning"):
        gdlab.LogisticRegression(0).fit(YEARS ** np.arange(1, 7), Y)


def test_the_estimator_is_not_misled_by_a_small_gradient():
    with pytest.warns(ConvergenceWarning, match="above its least.*ill-conditioning"):
        gdlab.LogisticRegression(0, method="gd").fit(1 + 1e-6 * DAYS[:, None], Y)


@pytest.mark.slow
def test_penalties_act_on_the_weights_of_dates_as_on_those_of_centred_columns():
    config = {"model": {"l2": 0.01, "l1": [0, 0.01]}}
    X = np.c_[DAYS, sample(200, 2)[0]]
    raw, centred = (gdlab.run(config, (X + [offset, 0, 0], Y)) for offset in (20240315, 0))
    assert (raw.runs["status"] == "converged").all()
    for run in range(2):
        close(weights_of(raw, run)[1:], weights_of(centred, run)[1:], 1e-5)


@pytest.mark.parametrize(("width", "classes"), [(340, 2), (1100, 2)])
@pytest.mark.slow
def test_a_date_among_sparse_columns(width, classes):
    X, y = sample(400, width, density=0.02, classes=classes)
    days = np.tile(DAYS, 2) + 5 * y
    dated = sparse.csr_array(np.c_[20240315 + days, X])
    results = gdlab.run({"model": {"l2": 0.01}, "methods": SOLVERS}, (dated, y))
    assert (results.runs["status"] == "converged").all()
    fit = linear_model.LogisticRegression(C=1 / 4, solver="newton-cg", tol=1e-11)
    expected = fit.fit(np.c_[days, X], y).coef_.T.squeeze()
    for run in range(2):
        np.testing.assert_allclose(weights_of(results, run)[1:], expected, atol=1e-5)


@pytest.mark.slow
def test_equal_and_constant_columns_beside_a_date_change_nothing():
    X = np.c_[20240315 + DAYS, 20240315 + DAYS, 7 + 0 * DAYS]
    results = gdlab.run({"methods": SOLVERS}, (X, Y))
    for run in range(2):
        weights = weights_of(results, run)
        close(weights[1:3], textbook(1).params[1] / 2, 1e-4)
        close(expit(with_ones(X) @ weights), textbook(1).predict(), 1e-5)


@pytest.mark.slow
def test_only_ill_conditioned_runs_are_renamed_and_the_summary_says_what_changed():
    def run(X, **options):
        methods = [{"use": "lbfgs", **options}]
        return gdlab.run({"methods": methods, "dtype": "float32", "steps": 0}, (X, Y))

    assert run(DAYS[:, None]).runs["source"][0] == run(YEARS, precondition=False).runs["source"][0]
    results = run(YEARS)
    assert results.runs["source"][0] != run(DAYS[:, None]).runs["source"][0]
    assert "lbfgs was preconditioned and trained in float64" in " ".join(results.summary().split())


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_indicators_and_exactly_dependent_columns_are_not_ill_conditioned(storage):
    X, y = sample(2000, 20)
    X = np.c_[X, X[:, 0] + X[:, 1], np.eye(5)[np.arange(2000) % 5]]
    assert not conditioning_of(Design(storage(X), y)).defeats("lbfgs", "float32")
    X[:, 7] += 1e6
    assert conditioning_of(Design(storage(X), y)).defeats("newton", "float64")
