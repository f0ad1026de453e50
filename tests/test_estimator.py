import pickle
import warnings
from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gdlab import InputError, LogisticRegression
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout
from gdlab.study import cases
from tests.plain import close, descend, objective, sample, with_ones

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:'C' was deprecated"
)
X, y = sample()


def reference(**settings):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13, **settings)


@pytest.fixture
def compiles():
    """Grows by one for each program that JAX lowers, whether or not the disk has it compiled."""
    seen = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_scikit_learns_own_checks(monkeypatch):
    """Their many small data sets are padded to one length here, so that they share programs."""

    def one_length(design, *where):
        layout = choose_layout(design, *where)
        assert design.n < 512 and not layout.sparse
        size = layout.bytes // layout.padded_rows * 512
        return replace(layout, padded_rows=512, block_rows=512, shards=1, bytes=size)

    monkeypatch.setattr(cases, "choose_layout", one_length)
    outcomes = check_estimator(LogisticRegression(), on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_the_defaults_equal_scikit_learns_on_unscaled_data():
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = LogisticRegression().fit(X, y), reference().fit(X, y)
    close(ours.coef_, theirs.coef_, 1e-7)
    close(ours.intercept_, theirs.intercept_, 1e-7)
    close(ours.predict_log_proba(X)[:, 1], np.log(theirs.predict_proba(X)[:, 1]), 1e-6)


@pytest.mark.parametrize("l2", [0.1, 0])
@pytest.mark.slow
def test_softmax_with_weights_and_the_users_labels(l2):
    X, y = sample(classes=3)
    names, weights = np.array(["b", "B", "b."])[y], np.arange(60) % 4
    ours = LogisticRegression(l2).fit(sparse.coo_array(X), names, weights)
    theirs = reference(C=1 / (l2 * weights.sum()) if l2 else np.inf).fit(X, names, weights)
    close(ours.coef_, theirs.coef_, 1e-7)
    close(ours.intercept_, theirs.intercept_, 1e-7)
    close(ours.predict_proba(X), theirs.predict_proba(X), 1e-7)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.slow
def test_standardised_fits_report_in_the_datas_units():
    wide = pd.DataFrame(X * [1e6, 1, 1e-6, 3] + 5, columns=list("abcd"))
    ours = LogisticRegression(standardize=True).fit(wide, y)
    theirs = make_pipeline(StandardScaler(), reference()).fit(wide, y)
    close(ours.decision_function(wide), theirs.decision_function(wide), 1e-6)
    assert ours.feature_names_in_.tolist() == list("abcd")


def test_the_history_is_the_objective_after_each_epoch():
    options = {"sampling": "cyclic"}
    model = LogisticRegression(
        0.1, method="sgd", learning_rate=0.2, batch_size=20, method_options=options, epochs=4
    )
    with pytest.warns(ConvergenceWarning, match="after 4 epochs"):
        model.fit(X, y)
    A, batches = with_ones(X), [*np.arange(60).reshape(3, 20)] * 4
    path = descend(A, y, 0.2, 12, 0.1, batches, 20)
    close(model.loss_history_, [objective(w, A, y, 0.1) for w in path[::3]])
    assert model.n_iter_ == 4
    close(pickle.loads(pickle.dumps(model)).coef_[0], path[-1][1:])


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "gd", "epochs": 300},
        {"method": "lbfgs"},
        {"method": "saga", "tol": 1e-8},
        {"method": optax.sgd, "learning_rate": "1/L", "method_options": {"momentum": 0.5}},
    ],
)
@pytest.mark.slow_after_first
def test_other_methods_reach_the_same_weights_without_a_warning(settings):
    ours = LogisticRegression(0.1, fit_intercept=False, **settings).fit(X, y)
    close(ours.coef_, reference(C=1 / 6, fit_intercept=False).fit(X, y).coef_, 1e-5)
    assert ours.intercept_.tolist() == [0]


@pytest.mark.slow
def test_separable_data_has_finite_weights_by_default_and_a_warning_without_a_penalty():
    side = X[:, 0] > 0
    close(LogisticRegression().fit(X, side).coef_, reference().fit(X, side).coef_, 1e-8)
    with pytest.warns(ConvergenceWarning, match="separated"):
        model = LogisticRegression(0).fit(X, side)
    assert model.score(X, side) == 1 and np.isfinite(model.coef_).all()


@pytest.mark.slow
def test_a_class_without_weight_is_never_predicted():
    X, y = sample(classes=3)
    with pytest.warns(ConvergenceWarning, match="no weight"):
        model = LogisticRegression().fit(X, y, y != 1)
    assert model.predict_proba(X)[:, 1].max() < 1e-9
    with pytest.raises(InputError, match="only one class, 2"):
        model.fit(X, y, y == 2)


def test_a_diverged_fit_raises_and_keeps_no_weights():
    model = LogisticRegression(1e3, method="gd", learning_rate=1e3, fit_intercept=False)
    with pytest.raises(InputError, match="diverged"):
        model.fit(X, y)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, np.ones(60), "only one class"),
        ({"l2": [0.1, 1]}, y, "one value"),
        ({"l2": -1}, y, "l2"),
        ({"method": "newtn"}, y, "Did you mean 'newton'"),
    ],
)
def test_refusals(settings, labels, message):
    with pytest.raises(InputError, match=message):
        LogisticRegression(**settings).fit(X, labels)


@pytest.mark.slow
def test_a_grid_search_picks_what_scikit_learn_does_also_on_threads():
    def search(model, name, values):
        grid = {f"logisticregression__{name}": values}
        found = GridSearchCV(
            make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss", cv=KFold(3)
        )
        return found.set_params(n_jobs=2, error_score="raise").fit(X, y).cv_results_

    penalties = np.logspace(-3, 0, 4)
    with parallel_config(backend="threading"):
        ours = search(LogisticRegression(), "l2", penalties)
        theirs = search(reference(), "C", 1 / (40 * penalties))
    close(ours["mean_test_score"], theirs["mean_test_score"], 1e-8)


@pytest.mark.parametrize(
    ("storage", "settings"),
    [
        ("dense", {}),
        ("dense", {"method": "sgd", "batch_size": 8, "epochs": 3}),
        ("sparse", {"method": "sgd", "batch_size": 8, "epochs": 3}),
    ],
)
@pytest.mark.slow
def test_a_grid_search_compiles_for_its_first_fit_alone(compiles, storage, settings):
    X, y = sample(83 if storage == "dense" else 21_003, 11)
    if storage == "sparse":
        X = OneHotEncoder(drop="first").fit_transform(np.floor(1000 * X) % 9)
        assert choose_layout(Design(sparse.csr_array(X), y), "float64").sparse
    folds = list(KFold(5).split(X))
    assert storage == "dense" or len({X[train].nnz for train, _ in folds}) > 2
    assert len({len(train) for train, _ in folds}) == 2
    model = LogisticRegression(**settings)
    grid = {"l2": np.logspace(-3, -1, 2), "random_state": np.arange(2)}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X[folds[0][0]], y[folds[0][0]])
        assert compiles
        compiles.clear()
        GridSearchCV(model, grid, cv=folds, refit=False, error_score="raise").fit(X, y)
    assert not compiles
