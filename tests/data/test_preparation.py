"""`data.rows`, `data.transform` and `data.normalize`, against scikit-learn's pipelines."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition, feature_selection, kernel_approximation, random_projection
from sklearn import preprocessing as pre
from sklearn.pipeline import make_pipeline

from gdlab.data import preparation, recipes, transforms
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec, TransformSpec
from gdlab.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(2, [1, 5, 0.2, 3, 1], (60, 5)) * (RNG.random((60, 5)) < 0.7)
X[7] = 0
Y = (X[:, 0] + RNG.normal(size=60) > 1.4).astype(int)
STORAGES = pytest.mark.parametrize("stored", [np.array, sparse.csr_array])
RBF, PCA = kernel_approximation.RBFSampler, decomposition.PCA


def using(make, **arguments):
    return TransformSpec(make.__name__, make, arguments)


def loaded(arrays=(X, Y), row_weights=None, **keys):
    return load(DataSpec(**keys), arrays, row_weights=row_weights)


@STORAGES
def test_the_first_rows_are_the_data_set_that_holds_no_others(stored):
    weights, keys = np.arange(1.0, 61), {"test": 0.25, "folds": 3, "standardize": True}
    cut = loaded((stored(X), Y), weights, rows=40, **keys)
    assert cut.digest == loaded((stored(X[:40]), Y[:40]), weights[:40], **keys).digest
    assert "Kept the first 40 of its 60 rows." in cut.notes


def test_later_rows_of_a_table_add_no_level_class_or_fault(read):
    head = "dose,site,y\n1,a,no\n2,b,yes\n3,a,yes\n4,b,no\n"
    cut = read(head + "oops,c,maybe\n", label="y", rows=4)
    assert cut.features == ("dose", "site=b") and cut.digest == read(head, label="y").digest


def test_the_first_rows_of_a_frame_keep_their_ordered_categories():
    order = pd.CategoricalDtype(["low", "high"], ordered=True)
    column = pd.Series(["high", "low"] * 4, dtype=order, index=range(8, 0, -1))
    cut = loaded((pd.DataFrame({"level": column}), column), rows=3)
    assert (cut.features, cut.classes) == (("level=high",), ("low", "high"))
    assert cut.split().train.y.tolist() == [1, 0, 1]


def test_test_rows_of_their_own_are_not_cut():
    split = loaded(None, generator=lambda rng: (X, Y, X, Y), rows=10).split()
    assert (X[:10] == split.train.X).all() and (split.test.X == X).all()


@STORAGES
@pytest.mark.parametrize("seed", range(5))
def test_rows_of_any_size_get_length_one_and_empty_ones_stay(stored, seed, dense):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, 4)) * (rng.random((30, 4)) < 0.2 * seed)
    sized = stored(rows * 10.0 ** rng.integers(-300, 300, (30, 1)))
    unit = transforms.unit_rows(sized)
    assert type(unit) is type(sized)
    np.testing.assert_allclose(dense(unit), pre.normalize(rows), rtol=1e-14)


@STORAGES
@pytest.mark.parametrize(
    "keys, steps",
    [
        ({"normalize": True}, [pre.Normalizer()]),
        ({"standardize": True, "normalize": True}, [pre.StandardScaler(), pre.Normalizer()]),
        ({"transform": using(pre.MinMaxScaler)}, [pre.MinMaxScaler()]),
        (
            {"polynomial": 2, "standardize": True, "transform": using(RBF), "normalize": True},
            [
                pre.PolynomialFeatures(include_bias=False),
                pre.StandardScaler(),
                RBF(random_state=3),
                pre.Normalizer(),
            ],
        ),
        (
            {"transform": using(feature_selection.SelectKBest, k=2)},
            [feature_selection.SelectKBest(k=2)],
        ),
    ],
)
def test_each_split_is_a_pipeline_fitted_on_its_training_rows(stored, keys, steps, dense):
    splitting = {"test": 0.2, "folds": 3, "seed": 3}
    plain, data = loaded(**splitting), loaded((stored(X), Y), **splitting, **keys)
    for fold in (None, 0, 1, 2):
        raw, split = plain.split(fold), data.split(fold)
        pipeline = make_pipeline(*steps).fit(raw.train.X, raw.train.y)
        assert split.center is None and split.scale is None
        for found, rows in ((split.train, raw.train), (split.test, raw.test)):
            np.testing.assert_allclose(dense(found.X), pipeline.transform(rows.X), atol=1e-12)


def test_without_an_intercept_only_a_transformers_input_is_centred():
    split = loaded((sparse.csr_array(X), Y), standardize=True, normalize=True).split(None, False)
    np.testing.assert_allclose(split.train.X.toarray(), pre.normalize(X / X.std(axis=0)))
    split = loaded(standardize=True, transform=using(pre.FunctionTransformer)).split(None, False)
    np.testing.assert_allclose(split.train.X, pre.scale(X))


def test_wide_sparse_rows_stay_sparse_or_are_refused():
    wide = sparse.csr_array(sparse.hstack([X, sparse.csr_array((60, 600_000))])), Y
    kept = loaded(wide, transform=using(pre.MaxAbsScaler), normalize=True)
    assert kept.split().train.X.nnz == np.count_nonzero(X) and kept.nbytes < 10_000
    for key, keys in {
        "data.standardize": {"standardize": True, "normalize": True},
        "data.transform": {"transform": using(pre.MinMaxScaler)},
    }.items():
        with pytest.raises(InputError, match="dense.* pass the limit") as error:
            loaded(wide, **keys).split()
        assert error.value.key == key


def test_row_weights_are_repeats_for_a_transformer_that_takes_them():
    weights = np.arange(60) % 3
    repeated = np.repeat(X, weights, axis=0)
    scaled = loaded(row_weights=weights, transform=using(pre.StandardScaler))
    np.testing.assert_allclose(scaled.split().train.X, (X - repeated.mean(0)) / repeated.std(0))
    unweighted = loaded(row_weights=weights, transform=using(PCA))
    np.testing.assert_allclose(unweighted.split().train.X, PCA().fit(X[weights > 0]).transform(X))
    assert "PCA takes no row weights, so was fitted without." in unweighted.notes
    assert not any("row weights" in note for note in scaled.notes)


def test_a_transformer_is_repeatable_and_part_of_the_digest():
    def nested():
        return make_pipeline(pre.StandardScaler(), RBF())

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    variants = [
        {},
        {"normalize": True},
        {"transform": using(RBF)},
        {"transform": using(RBF), "normalize": True},
        {"transform": using(RBF), "seed": 1},
        {"transform": using(RBF, random_state=5)},
        {"transform": using(RBF, gamma=2)},
        {"transform": using(nested)},
        {"transform": using(pre.FunctionTransformer, func=lambda X: X + 1)},
        {"transform": using(pre.FunctionTransformer, func=lambda X: X + 2)},
    ]
    digests = [loaded(**keys).digest for keys in variants]
    assert len(set(digests)) == len(variants)
    assert digests == [loaded(**keys).digest for keys in variants]
    assert len({loaded(**keys).rows_digest for keys in variants}) == 1
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_a_transformer_that_is_not_repeatable_is_refused():
    noise = np.random.default_rng(0)
    noisy = using(pre.FunctionTransformer, func=lambda X: X + noise.normal())
    with pytest.raises(InputError, match="other rows when it was fitted again"):
        loaded(transform=noisy).split()


def test_the_callers_rows_and_transformer_are_left_as_they_were():
    rows, own = X.copy(), pre.StandardScaler(copy=False)
    loaded((rows, Y), transform=using(lambda: own)).split()
    assert (rows == X).all() and not hasattr(own, "mean_")


def test_features_are_named_only_where_every_fold_agrees():
    best = using(feature_selection.SelectKBest, k=1)
    assert loaded(transform=best, folds=3).features == ("x0",)
    assert loaded((X[:, 1:], Y), transform=best, folds=3).features == ("selectkbest0",)
    with pytest.raises(InputError, match="Give it a fixed number"):
        loaded(transform=using(pre.OneHotEncoder, handle_unknown="ignore"), folds=3)


@STORAGES
@pytest.mark.parametrize(
    "transform",
    [
        using(pre.StandardScaler),
        using(pre.StandardScaler, with_mean=False),
        using(pre.RobustScaler),
        using(pre.MinMaxScaler, feature_range=(-1, 2)),
        using(pre.MaxAbsScaler),
        using(PCA, n_components=3),
        using(PCA, n_components=3, whiten=True),
        using(decomposition.TruncatedSVD),
        using(random_projection.GaussianRandomProjection, n_components=3),
        using(random_projection.SparseRandomProjection, n_components=3),
        using(RBF, gamma="scale"),
        using(kernel_approximation.Nystroem, n_components=9),
        using(kernel_approximation.Nystroem, n_components=9, gamma=0.1),
        using(feature_selection.SelectKBest, k=2),
    ],
    ids=lambda each: each.name,
)
def test_a_stored_recipe_repeats_the_transformer_on_new_rows(stored, transform, dense):
    new = stored(3 * X[:9] - 1)
    data = loaded((stored(X), Y, new, Y[:9]), transform=transform, normalize=True)
    again = preparation.from_json(json.loads(json.dumps(data.encoding()))["preparation"])
    np.testing.assert_allclose(again(new), dense(data.split().test.X), atol=1e-10)


class PCAWithATwist(PCA):
    def transform(self, X):
        return np.minimum(super().transform(X), 1000)


@pytest.mark.parametrize(
    "transform",
    [
        using(pre.QuantileTransformer, n_quantiles=5),
        using(pre.MinMaxScaler, clip=True),
        using(PCAWithATwist),
        using(kernel_approximation.Nystroem, n_components=9, kernel_params={"gamma": 3}),
        using(RBF, n_components=1000),
    ],
    ids=lambda each: each.name,
)
def test_a_transformer_without_a_recipe_says_so(transform, monkeypatch):
    monkeypatch.setattr(recipes, "MAX_NUMBERS", 1000)
    with pytest.raises(InputError, match=f"{transform.name}, which cannot be rebuilt without a"):
        preparation.from_json(loaded(transform=transform).encoding()["preparation"])


def test_a_stored_name_is_looked_up_among_the_formulas_alone():
    stored = loaded(transform=using(PCA)).encoding()["preparation"]
    stored["recipe"]["formula"] = "numpy:cos"
    with pytest.raises(InputError, match="damaged"):
        preparation.from_json(stored)
