"""Public files, unedited, against the weights that R gives."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.datasets import load_svmlight_file

from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.data.suggest import suggest

HEART = ("sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age")
TABLES = {
    "binary.csv": (
        {"label": "admit", "categorical": ("rank",)},
        (6, [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464], 1e-6, 0.573146866),
    ),
    "SAheart.data": (
        {"label": "chd", "features": HEART},
        (8, [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043], 6e-4, 0.522915619),
    ),
    "breast-cancer-wisconsin.data": (
        {"label": -1, "features": tuple(range(1, 10)), "missing": "drop"},
        (10, [-10.10394, 0.53501, -0.00628], 1e-5, 0.075320784),
    ),
    "bank.csv": ({"label": "y"}, (43, [-2.461834], 1e-6, 0.240394973)),
}


@pytest.mark.parametrize("name", TABLES)
def test_weights_match_r(public_data, name):
    keys, (count, weights, tolerance, loss) = TABLES[name]
    rows = load(DataSpec(path=public_data(name), **keys)).split().train
    fit = sm.Logit(rows.y, sm.add_constant(rows.X)).fit(disp=False)
    assert len(fit.params) == count
    np.testing.assert_allclose(fit.params[: len(weights)], weights, atol=tolerance)
    assert -fit.llf / len(rows.y) == pytest.approx(loss, abs=1e-9)


def test_quasi_separated_table(public_data):
    dataset = load(DataSpec(path=public_data("endometrial.csv"), label="HG"))
    assert dataset.features == ("NV", "PI", "EH")
    rows = dataset.split().train
    rest = rows.X[:, 0] == 0
    assert rows.y[~rest].all()
    fit = sm.Logit(rows.y[rest], sm.add_constant(rows.X[rest, 1:])).fit(disp=False)
    np.testing.assert_allclose(fit.params, [4.30452, -0.04218, -2.90261], atol=1e-5)
    assert -fit.llf / len(rows.y) == pytest.approx(0.350590255, abs=1e-9)


def test_usps_one_against_five(public_data):
    files = {"path": public_data("features.train"), "test": public_data("features.test")}
    split = load(DataSpec(**files, label=0, classes=(1, 5), positive=(1,))).split()
    fit = sm.Logit(split.train.y, sm.add_constant(split.train.X)).fit(disp=False)
    np.testing.assert_allclose(fit.params, [9.590064, 9.944324, 4.530430], atol=1e-5)
    wrong = (fit.predict(sm.add_constant(split.test.X)) > 0.5) != split.test.y
    assert (len(split.train.y), len(wrong), wrong.sum()) == (1561, 424, 8)


@pytest.mark.parametrize("name", ["heart_scale", "a9a", "w8a", "mushrooms", "ijcnn1.trn.bz2"])
def test_libsvm_sets_match_scikit_learn(public_data, name):
    X, y = load_svmlight_file(public_data(name))
    rows = load(DataSpec(name=name.removesuffix(".bz2"))).split().train
    assert rows.X.shape == X.shape and (rows.X != X).nnz == 0
    np.testing.assert_array_equal(rows.y, y == y.max())


def test_narrower_test_file(public_data):
    split = load(DataSpec(path=public_data("a9a"), test=public_data("a9a.t"))).split()
    assert split.test.X.shape == (16281, 123)


@pytest.mark.parametrize(
    ("name", "label", "width"),
    [
        ("binary.csv", "admit", 3),
        ("SAheart.data", "chd", 9),
        ("bank.csv", "y", 42),
        ("breast-cancer-wisconsin.data", 10, 9),
        ("endometrial.csv", "HG", 3),
        ("features.train", 0, 2),
    ],
)
def test_suggestions(public_data, name, label, width):
    section, _ = suggest(public_data(name))
    assert section["label"] == label
    assert len(load(DataSpec(**section)).features) == width
