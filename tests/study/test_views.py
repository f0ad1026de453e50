import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

import gdlab
from gdlab.data.rows import Examples, Split
from gdlab.study.views import views
from tests.report.studies import descent, objective
from tests.synthetic import run, stored


def refuse(_):
    raise AssertionError("no figure needs this")


def counts(table, k):
    matrix = np.zeros((k, k))
    matrix[table["actual"], table["predicted"]] = table["rows"]
    return matrix


@pytest.mark.parametrize("intercept", [False, True])
def test_calibration_and_confusion_of_the_best_run_agree_with_scikit_learn(intercept):
    results, split = descent(intercept=intercept)
    best = results.tables["runs"].sort_values("test_loss")["run_id"].iloc[0]
    w = results.rows("weights", [best])["weight"].to_numpy()
    probability = expit(split.test.X @ w[-2:] + intercept * w[0])
    observed, predicted = calibration_curve(
        split.test.y, probability, n_bins=10, strategy="uniform"
    )
    calibration = results.rows("calibration", [best])
    np.testing.assert_allclose(calibration[["observed", "predicted"]].T, [observed, predicted])
    expected = confusion_matrix(split.test.y, probability > 0.5)
    np.testing.assert_array_equal(counts(results.tables["confusion"], 2), expected)
    assert ("contours" in results.tables) == (not intercept)


@pytest.mark.parametrize("order", ["C", "F"])
def test_softmax_on_sparse_weighted_rows(order):
    rng = np.random.default_rng(0)
    X, y, repeats = rng.normal(size=(60, 4)), rng.integers(3, size=60), rng.integers(3, size=60)
    model = LogisticRegression().fit(X, y)
    results = stored([run(test_accuracy=0.5)])
    (entry,) = results.manifest["data"].values()
    entry |= {"classes": ["x", "y", "z"], "features": list("abcd")}
    names = np.meshgrid(["(intercept)", *"abcd"], entry["classes"])
    columns = [*names, np.column_stack([model.intercept_, model.coef_])]
    table = dict(
        zip(["feature", "class", "weight"], (c.ravel(order) for c in columns), strict=True)
    )
    results.tables["weights"] = pd.DataFrame(table | {"run_id": run()["run_id"]})
    rows = Examples(sparse.csr_array(X), y, repeats.astype(float))
    found = views(results, lambda _: Split(rows, rows), refuse)
    expected = confusion_matrix(y, model.predict(X), sample_weight=repeats)
    np.testing.assert_array_equal(counts(found["confusion"], 3), expected)


def test_contours_hold_the_objective_around_every_path():
    results, split = descent()
    grid = results.tables["contours"]
    expected = objective(split.train.X, split.train.y, grid[["x", "y"]].to_numpy())
    np.testing.assert_allclose(grid["objective"], expected)
    paths = results.tables["iterates"]["weight"].to_numpy().reshape(-1, 2)
    assert (paths > grid[["x", "y"]].min().to_numpy()).all()
    assert (paths < grid[["x", "y"]].max().to_numpy()).all()
    np.testing.assert_array_equal(results.tables["points"][["x", "y"]], split.train.X)


def test_no_data_is_touched_where_no_figure_applies():
    results = stored([run()])
    (entry,) = results.manifest["data"].values()
    entry["features"] = list("abc")
    assert views(results, refuse, refuse) == {}
    assert views(stored([run(status="diverged", test_accuracy=0.5)]), refuse, refuse) == {}


@pytest.mark.parametrize("standardize", [False, True])
def test_a_constant_column_has_no_spread(tmp_path, standardize):
    X = np.random.default_rng(0).normal(size=(30, 20))
    X[:, 3] = 7
    config = {"data": {"standardize": standardize}, "steps": 0, "gap": False}
    config["methods"] = [{"use": "gd"}]
    gdlab.run(config, (X, np.arange(30) % 2), out=tmp_path, report=False)
    np.testing.assert_allclose(
        gdlab.load(tmp_path).stored.table("spreads")["spread"], X.std(axis=0)
    )
