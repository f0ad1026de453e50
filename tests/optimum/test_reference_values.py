"""Minima that Newton's method, LIBLINEAR, R and statsmodels agree on."""

import math

import numpy as np
import pytest

import gdlab
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.model.design import Design
from tests.optimum.judges import optimum_of


def rows_of(path, **spec):
    split = load(DataSpec(path=path, **spec)).split()
    return split.train.X, split.train.y


@pytest.mark.parametrize(
    ("name", "smoothness", "minimum"),
    [
        ("heart_scale", 0.693614682, 0.3638029611412),
        ("a9a", 1.571919699, 0.3233795824648),
        ("w8a", 0.661199384, 0.1261806865105),
        ("mushrooms", 2.586214234, 0.0144858661283),
        ("ijcnn1.trn.bz2", 0.057632673, 0.1881201046409),
    ],
)
@pytest.mark.slow_after_first
def test_libsvm_sets(public_data, name, smoothness, minimum):
    X, y = rows_of(public_data(name))
    optimum = optimum_of(X, y, 1 / len(y), intercept=False)
    assert optimum.value == pytest.approx(minimum, abs=1e-13)
    assert optimum.error < 1e-12
    L = Design(X, y, intercept=False).largest_eigenvalue / 4
    assert pytest.approx(smoothness, abs=1e-9) == L


def test_the_minimiser_of_a9a_gets_13837_test_rows_right(public_data):
    split = load(DataSpec(path=public_data("a9a"), test=public_data("a9a.t"))).split()
    X, y = split.train.X, split.train.y
    weights = optimum_of(X, y, 1 / len(y), intercept=False).minimiser[:, 0]
    assert np.sum((split.test.X @ weights > 0) == split.test.y) == 13837


def test_heart_scale_with_l1(public_data):
    optimum = optimum_of(*rows_of(public_data("heart_scale")), l1=1 / 270, intercept=False)
    assert 270 * optimum.value == pytest.approx(102.667828, abs=1e-6)
    assert np.count_nonzero(optimum.minimiser) == 12


@pytest.mark.slow
def test_w8a_as_in_the_paper_on_random_reshuffling(public_data):
    X, y = rows_of(public_data("w8a"))
    l2 = Design(X, y, intercept=False).largest_eigenvalue / 4 / math.sqrt(len(y))
    assert optimum_of(X, y, l2, intercept=False).value == pytest.approx(0.21370563238749, abs=1e-14)


@pytest.mark.parametrize("name", ["a9a", "w8a"])
def test_a9a_and_w8a_have_no_minimiser(public_data, name):
    X, y = rows_of(public_data(name))
    optimum = optimum_of(X, y)
    assert optimum.separation == "quasi-complete" and optimum.error < 1e-12
    assert len(set(y[(X[:, [optimum.separating[0] - 1]] @ np.ones(1)) != 0])) == 1
    assert 0 < optimum_of(X, y, 1e-12).value - optimum.value < 1e-7


SAHEART = ("sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age")


@pytest.mark.parametrize(
    ("name", "spec", "loss", "weights", "digits"),
    [
        (
            "binary.csv",
            {"label": "admit", "categorical": ("rank",)},
            0.573146866,
            [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464],
            6,
        ),
        (
            "SAheart.data",
            {"label": "chd", "features": SAHEART},
            0.522915619,
            [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043],
            3,
        ),
        (
            "breast-cancer-wisconsin.data",
            {"label": -1, "features": tuple(range(1, 10)), "missing": "drop"},
            0.075320784,
            [-10.10394, 0.53501, -0.00628],
            5,
        ),
        ("bank.csv", {"label": "y"}, 0.240394973, [-2.461834], 6),
    ],
)
def test_tables(public_data, name, spec, loss, weights, digits):
    optimum = optimum_of(*rows_of(public_data(name), **spec))
    assert optimum.value == pytest.approx(loss, abs=1e-9) and not optimum.separation
    assert optimum.minimiser[: len(weights), 0] == pytest.approx(weights, abs=10.0**-digits)


def test_endometrial_is_separated_by_nv(public_data):
    results = gdlab.run({"data": {"path": str(public_data("endometrial.csv")), "label": "HG"}})
    run, weights = results.runs.iloc[0], results.weights.set_index("feature")
    assert run["optimum"] == pytest.approx(0.350590255, abs=1e-9)
    assert run["status"] == "no_minimiser" and "separated by NV." in results.manifest["notes"][0]
    others = weights.drop("NV")
    assert others["weight"].tolist() == pytest.approx([4.30452, -0.04218, -2.90261], abs=1e-5)
    assert np.isnan(weights["standard_error"]["NV"]) and others["standard_error"].notna().all()


@pytest.mark.parametrize(
    ("x", "y", "options", "weights"),
    [
        ([1, 1, 1, 1], [1, 1, 1, 0], {"intercept": False}, [math.log(3)]),
        ([0, 0, 0, 0], [1, 1, 1, 0], {"l2": 1e6}, [math.log(3), 0]),
        ([1, 1], [1, 0], {"intercept": False, "row_weights": np.r_[3.0, 1]}, [math.log(3)]),
        ([1, -1, 0, 0], [1, 1, 1, 0], {"l1": 0.1}, [math.log(3), 0]),
    ],
)
def test_three_to_one(x, y, options, weights):
    optimum = optimum_of(x, y, **options)
    assert optimum.minimiser[:, 0] == pytest.approx(weights, abs=1e-14)
    assert optimum.value == pytest.approx(math.log(4) - 0.75 * math.log(3), abs=1e-15)


@pytest.mark.parametrize("x", [[0, 0, 1, 1], [7, 7, 9, 9]])
def test_quasi_complete_separation_names_the_feature(x):
    optimum = optimum_of(x, [0, 1, 1, 1])
    assert optimum.value == pytest.approx(math.log(2) / 2, abs=1e-15)
    assert optimum.separation == "quasi-complete" and set(optimum.separating) - {0} == {1}
    assert np.isnan(optimum.distance(np.zeros(2)))


def test_a_row_of_weight_zero_does_not_prevent_separation():
    optimum = optimum_of([-1, 1, 2], [0, 1, 0], row_weights=np.r_[1.0, 1, 0])
    assert (optimum.separation, optimum.value) == ("complete", 0)


def test_rows_that_overlap_by_a_hair_are_not_separated():
    optimum = optimum_of([-1, 1e-7, 0, 1], [0, 0, 1, 1])
    assert not optimum.separation and optimum.value > math.log(2) / 2


def test_the_distance_is_to_the_nearest_of_many_minimisers():
    optimum = optimum_of([[1, 2]] * 4, [1, 1, 1, 0], intercept=False)
    assert optimum.distance(np.r_[1.0, 1]) == pytest.approx((3 - math.log(3)) / math.sqrt(5))
