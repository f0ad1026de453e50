import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gdlab
from gdlab.data.rows import Examples
from gdlab.study.collinearity import collinear_groups


def groups(X, intercept=True, weights=None):
    return collinear_groups(
        Examples(X, np.zeros(X.shape[0]), weights), "abcdefghij"[: X.shape[1]], intercept
    )


def test_the_summary_names_two_collinear_columns():
    rng = np.random.default_rng(0)
    metres = rng.integers(-99, 99, size=50)
    table = {"metres": metres, "age": rng.normal(size=50), "hectometres": metres / 100}
    frame = pd.DataFrame(table | {"y": rng.integers(2, size=50)})
    summary = gdlab.run({"data": {"label": "y"}, "steps": 0, "methods": [{"use": "gd"}]}, frame)
    assert "collinear: metres, hectometres." in summary.summary()


def test_many_collinear_columns_are_counted():
    rows = np.arange(100)
    config = {"steps": 0, "model": {"l2": 0.1}, "methods": [{"use": "gd"}]}
    summary = gdlab.run(config, (np.eye(20)[rows % 20], rows % 3 == 0)).summary()
    assert "collinear: 20 columns." in summary


@given(st.integers(0, 999), st.sampled_from([np.array, sparse.csr_array]), st.booleans())
def test_a_column_is_named_exactly_where_the_others_span_it(seed, form, intercept):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 8)) * (rng.random((300, 8)) < rng.choice([0.01, 1]))
    X[:8] += np.eye(8)
    for column in rng.choice(8, rng.integers(3), replace=False):
        X[:, column] = X[:, rng.choice(8, 2, replace=False)] @ [1, rng.integers(2)]
    rank = np.linalg.matrix_rank
    spanned = [name for j, name in enumerate("abcdefgh") if rank(np.delete(X, j, 1)) == rank(X)]
    found = groups(form(X * 10.0 ** rng.integers(-8, 8, size=8)), intercept)
    assert sorted(name for group in found for name in group) == spanned


def test_groups_are_told_apart_and_may_hold_the_intercept():
    x, z = np.random.default_rng(0).normal(size=(2, 40))
    X = np.column_stack([x, z > 0, 3 * x, z <= 0, z])
    assert groups(X) == [["a", "c"], ["b", "d", "the intercept"]]
    assert groups(X, intercept=False) == [["a", "c"]]


def test_rows_without_weight_do_not_tell_columns_apart():
    X = np.random.default_rng(0).normal(size=(40, 1)) * [1, 2]
    X[0, 0] += 1
    assert (groups(X), groups(X, weights=np.arange(40.0))) == ([], [["a", "b"]])


@pytest.mark.parametrize("n", [200, 200_000])
def test_powers_of_a_year_are_not_collinear(n):
    years = np.random.default_rng(0).integers(1990, 2021, size=(n, 1)).astype(float)
    assert groups(years ** np.arange(1, 5)) == []
    assert groups(np.c_[years, years / 7 - 3]) == [["a", "b", "the intercept"]]
