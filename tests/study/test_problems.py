"""Constraints, a penalised intercept, regression and the promise of convexity, from configs."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, PoissonRegressor

import gdlab
from gdlab.check.checking import check_study
from gdlab.config.study import load_study
from gdlab.errors import InputError
from gdlab.study.planning import Planner

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
NUMBERS = X @ [2, -1, 0.5] + 3 + RNG.normal(size=60)
LABELS = NUMBERS > 2
COUNTS = RNG.poisson(np.exp(NUMBERS / 4))
BALL = {"use": "l2_ball", "radius": 0.5}


def run(model, data=(X, LABELS), methods=("gd",), steps=300, section=None, **others):
    config = {"model": model, "methods": list(methods), "steps": steps, **others}
    return gdlab.run(config | ({"data": section} if section else {}), data=data, progress=False)


def weights(results, table="weights"):
    return getattr(results, table)["weight"].to_numpy()


def log_loss(w):
    return np.logaddexp(0, np.where(LABELS, -1, 1) * (w[0] + X @ w[1:])).mean()


def assert_certified(results, expected, within=1e-10):
    for row in results.runs.itertuples():
        assert row.optimum_error < within
        assert abs(row.optimum - expected) < within
        assert 0 <= row.gap < 1e-8


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("use", "radius", "minimum", "used"),
    [
        ("l2_ball", 1, 0.4223755059054, 13),
        ("l1_ball", 2, 0.4529721150204, 6),
        ("box", 0.25, 0.4646256535358, 13),
    ],
)
def test_constrained_minima_of_heart_scale(public_data, use, radius, minimum, used):
    model = {"constraint": {"use": use, "radius": radius}, "intercept": False}
    results = run(model, None, steps=2000, section={"path": str(public_data("heart_scale"))})
    assert_certified(results, minimum, 1e-12)
    assert results.runs["grad_norm"].item() < 1e-10
    assert np.count_nonzero(weights(results)) == used
    np.testing.assert_allclose(weights(results, "optimum"), weights(results), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), [("a9a", 0.505791258371), ("w8a", 0.465699789344)])
def test_stationary_values_of_the_nonconvex_penalty(public_data, name, value):
    model = {"penalty": {"use": "nonconvex", "strength": 0.1}, "intercept": False}
    results = run(model, None, section={"path": str(public_data(name))}, tolerance=1e-8, steps=900)
    assert results.runs["objective"].item() == pytest.approx(value, abs=1e-11)
    assert results.runs["gap"].isna().all()
    assert results.plot(ax=Figure().subplots()).get_ylabel() == "gradient norm"


@pytest.mark.slow
def test_the_diabetes_regression():
    data = load_diabetes(return_X_y=True, scaled=False)
    results = run({"loss": "least_squares"}, data, ["newton"], 20)
    assert_certified(results, 1429.8481737934, 1e-9)
    for table in "weights", "optimum":
        assert weights(results, table)[0] == pytest.approx(-334.567139, abs=1e-6)
    assert results.runs["status"].item() == "converged"
    assert results.curves["accuracy"].isna().all()
    assert results.weights[["odds_ratio", "standard_error"]].isna().all(axis=None)
    assert "accuracy" not in results.summary()


@pytest.mark.slow
def test_regression_with_penalties_and_row_weights_equals_scikit_learn():
    repeats = RNG.integers(0, 4, 60)
    model = {"loss": "least_squares", "l1": 0.3, "l2": 0.1, "init": "least_squares"}
    config = {"model": model, "methods": ["gd"], "steps": 300, "record": {"weights": True}}
    results = gdlab.run(config, data=(X, NUMBERS), row_weights=repeats, progress=False)
    net = ElasticNet(0.4, l1_ratio=0.75, tol=1e-14).fit(X, NUMBERS, repeats)
    for table in "weights", "optimum":
        np.testing.assert_allclose(weights(results, table), np.r_[net.intercept_, net.coef_])
    plain = LinearRegression().fit(X, NUMBERS, repeats)
    start = results.iterates.query("step == 0")["weight"]
    np.testing.assert_allclose(start, np.r_[plain.intercept_, plain.coef_])


@pytest.mark.slow
def test_every_proximal_method_reaches_the_constrained_optimum_from_outside():
    methods = [{"use": "gd", "nesterov": True, "line_search": "armijo"}, "gd", "saga", "svrg"]
    results = run({"constraint": BALL, "init": [4, 3, 0, 4]}, methods=methods, steps=6000)
    inside = {"type": "ineq", "fun": lambda w: 0.25 - w[1:] @ w[1:]}
    expected = optimize.minimize(log_loss, np.zeros(4), constraints=inside, tol=1e-14)
    assert np.linalg.norm(expected.x) > 0.6  # so a bound intercept would show
    assert_certified(results, expected.fun)
    first = results.curves.query("step == 0")["objective"]
    np.testing.assert_allclose(first, log_loss(np.array([4, 0.3, 0, 0.4])))


@pytest.mark.slow
def test_radii_are_swept_and_may_be_formulas_and_bind_a_penalised_intercept():
    model = {"constraint": {"use": "box", "radius": [0.1, "12/n"]}, "penalize_intercept": True}
    runs = run(model).runs
    assert runs["model.constraint.radius"].tolist() == [0.1, 0.2]
    assert runs["problem_id"].is_unique
    for radius, found in zip((0.1, 0.2), runs["optimum"], strict=True):
        expected = optimize.minimize(log_loss, np.zeros(4), bounds=[(-radius, radius)] * 4)
        assert found == pytest.approx(expected.fun, abs=1e-10)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalised_intercept_is_a_column_like_any_other(standardize):
    rng = np.random.default_rng(1)
    rows = rng.normal(1, size=(2800, 47)) * (rng.random((2800, 47)) < 0.15)  # stored sparse
    labels = rows[:, 0] + rng.logistic(size=2800) > -1
    results = run(
        {"l2": 0.1, "penalize_intercept": True},
        (sparse.csr_array(rows), labels),
        [{"use": "newton", "precondition": True}, {"use": "saga", "batch_size": 50}],
        2500,
        {"standardize": standardize},
    )
    trained = (rows - rows.mean(0)) / rows.std(0) if standardize else rows
    trained = np.c_[np.ones(2800), trained]
    fit = LogisticRegression(C=1 / 280, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    w = fit.fit(trained, labels).coef_[0]
    minimum = np.logaddexp(0, np.where(labels, -1, 1) * (trained @ w)).mean() + 0.05 * w @ w
    assert_certified(results, minimum)
    least = weights(results, "optimum")[:48]
    np.testing.assert_allclose(least[0] + rows @ least[1:], trained @ w, atol=1e-7)


def poisson(scores, labels):
    return jnp.exp(scores) - labels * scores


def quartic(w, strength):
    return strength * jnp.sum(w**4)


def nonnegative(w):
    return jnp.maximum(w, 0)


@pytest.mark.slow
def test_an_own_regression_loss_gets_its_optimum_from_the_promise():
    model = {"loss": gdlab.Loss(poisson, numeric_labels=True), "l2": 0.1, "convex": [True, False]}
    runs = run(model, (X, COUNTS), ["newton"], 30).runs
    fit = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, COUNTS)
    scores = fit.intercept_ + X @ fit.coef_
    minimum = np.mean(np.exp(scores) - COUNTS * scores) + 0.05 * fit.coef_ @ fit.coef_
    assert abs(runs["optimum"][0] - minimum) < runs["optimum_error"][0] < 1e-11
    assert np.isnan(runs["gap"][1])
    assert "model.convex: true" in runs["optimum_note"][1]


@pytest.mark.slow
def test_an_own_penalty_and_projection_get_their_optimum_from_the_promise():
    model = {"penalty": {"use": quartic, "strength": 0.1}, "constraint": nonnegative}
    results = run(model | {"convex": True}, methods=[{"use": "gd", "learning_rate": 1}])
    bounds = [(None, None)] + [(0, None)] * 3
    expected = optimize.minimize(
        lambda w: log_loss(w) + 0.1 * np.sum(w[1:] ** 4), np.zeros(4), bounds=bounds, tol=1e-15
    )
    assert_certified(results, expected.fun)
    assert weights(results)[2] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        ({"penalty": lambda w: jnp.sum(jnp.cos(w))}, LABELS),
        ({"loss": lambda z, y: jnp.logaddexp(0, z * (1 - 2 * y))}, X[:, 0] > 0),
    ],
    ids=["concave", "separated"],
)
def test_a_promise_without_a_bound_leaves_the_gap_empty(model, labels):
    runs = run(model | {"convex": True}, (X, labels), [{"use": "gd", "learning_rate": 0.1}]).runs
    assert runs["gap"].isna().all()
    assert "could not be certified" in runs["optimum_note"].item()


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ({"constraint": "ball"}, "model.constraint"),
        ({"constraint": "l2_ball"}, "model.constraint"),
        ({"constraint": "box"}, "model.constraint"),
        ({"constraint": 3}, "model.constraint"),
        ({"constraint": {"radius": 1}}, "model.constraint"),
        ({"constraint": BALL | {"radius": -1}}, "model.constraint.radius"),
        ({"constraint": BALL | {"radius": "big"}}, "model.constraint.radius"),
        ({"constraint": BALL | {"size": 1}}, "model.constraint.size"),
        ({"constraint": {"use": "box", "lower": 1, "upper": 0}}, "model.constraint"),
        ({"constraint": BALL, "l1": 0.1}, "model.constraint"),
        ({"constraint": lambda w: w.sum()}, "model.constraint"),
        ({"constraint": lambda w: w / 2}, "model.constraint"),
        ({"penalize_intercept": 2}, "model.penalize_intercept"),
        ({"convex": "maybe"}, "model.convex"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(model, key):
    with pytest.raises(InputError, match=f"{key}: "):
        run(model)


@pytest.mark.parametrize("use", ["newton", "lbfgs", "optax.adam"])
def test_a_method_that_cannot_project_is_refused(use):
    rate = {"learning_rate": 0.1} if "." in use else {}
    with pytest.raises(InputError, match="cannot keep to model.constraint"):
        run({"constraint": BALL}, methods=[{"use": use, **rate}])


def test_keys_enter_the_ids_only_when_they_are_set():
    def ids(**model):
        (first,) = Planner(load_study({"model": model, "methods": ["gd"]}), (X, LABELS)).runs()
        return first.id, first.labels["problem_id"], first.labels["data_id"]

    assert ids() == ids(penalize_intercept=False, convex=False, constraint=None)
    others = ids(penalize_intercept=True), ids(convex=True), ids(constraint=BALL)
    assert len({each[1] for each in (ids(), *others)}) == 4
    assert ids(loss="least_squares")[2] != ids()[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "labels"),
    [({"constraint": nonnegative}, LABELS), ({"loss": "least_squares"}, 100 * NUMBERS)],
    ids=["constraint", "regression"],
)
def test_the_gradient_check_follows_the_problem(model, labels):
    config = {"model": model | {"l2": 0.1, "penalize_intercept": True}, "methods": ["gd"]}
    (section,) = check_study(load_study(config), (X, labels))
    assert "intercept penalised" in section.title
    assert [check.name for check in section.checks if not check.ok] == []
