"""A label from 0 to 1, with the number of trials as its weight."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import gdlab
from gdlab import InputError
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec

DOSES = pd.DataFrame(
    {"dose": [0, 1, 2, 3, 4, 6], "p": [0, 0.2, 0.35, 0.5, 0.75, 1], "n": [8, 10, 20, 30, 12, 5]}
)
KEYS = {"label": "p", "weight": "n"}


def test_the_fit_is_the_binomial_one(write):
    path = write(DOSES.to_csv(index=False))
    results = gdlab.run({"data": {"path": path, **KEYS}})
    outcomes = np.column_stack([DOSES["p"], 1 - DOSES["p"]]) * DOSES[["n"]].to_numpy()
    peer = sm.GLM(outcomes, sm.add_constant(DOSES["dose"]), sm.families.Binomial()).fit(tol=1e-13)
    np.testing.assert_allclose(results.weights["weight"], peer.params, rtol=1e-7)
    np.testing.assert_allclose(results.weights["standard_error"], peer.bse, rtol=1e-6)
    found, fit, p = results.predict(path), peer.fittedvalues, DOSES["p"]
    np.testing.assert_allclose(found["probability"], fit, rtol=1e-7)
    loss = -special.xlogy(p, fit) - special.xlogy(1 - p, 1 - fit)
    np.testing.assert_allclose(found["loss"], loss, rtol=1e-6)


@given(st.integers(0, 99), st.integers(2, 4))
def test_a_row_is_on_one_side_of_each_split_with_all_its_trials(seed, folds):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 9, 20)
    successes = rng.integers(0, n + 1)
    frame = pd.DataFrame({"x": np.arange(20.0), "p": successes / n, "n": n})
    dataset = load(DataSpec(**KEYS, test=0.25, folds=folds, seed=seed), frame)
    for fold in (None, *range(folds)):
        split = dataset.split(fold)
        assert set(split.train.X[:, 0]).isdisjoint(split.test.X[:, 0])
        for rows in split.train, split.test:
            origins = rows.X[:, 0].astype(int)
            for weights, expected in (rows.weights, n), (rows.weights * rows.y, successes):
                np.testing.assert_allclose(
                    np.bincount(origins, weights)[origins], expected[origins]
                )
    assert len(set(dataset.split().test.X[:, 0])) == 5


def test_two_proportions_are_not_two_classes(read, write):
    text = "x,p,n\n0,0.2,10\n1,0.75,4\n2,,3\n"
    split = read(text, **KEYS, missing="drop", test=write("x,p,n\n5,0.5,6\n", "t.csv")).split()
    assert split.train.y.tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose([*split.train.weights, *split.test.weights], [8, 2, 1, 3, 3, 3])
    assert read(text, **KEYS, missing="drop", classes=(0.2, 0.75)).classes == (0.2, 0.75)


@pytest.mark.parametrize(("scale", "keys"), [(1, {"label": "p"}), (100, KEYS)])
def test_other_forms_are_told_what_to_write(read, scale, keys):
    with pytest.raises(InputError, match="from 0 to 1.*data.weight"):
        read(DOSES.assign(p=DOSES["p"] * scale).to_csv(index=False), **keys)
