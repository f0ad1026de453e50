import io
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from gdlab import InputError
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec

STORAGE = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


def sample(n=40, d=3, classes=2):
    rng = np.random.default_rng(0)
    return rng.normal(3, 2, (n, d)) * (rng.random((n, d)) < 0.7), rng.permutation(n) % classes


def of(X, y, **keys):
    return load(DataSpec(**keys), (X, y))


@pytest.mark.parametrize(
    "pair", [(0, 1), (-1, 1), (1, 2), ("no", "yes"), (False, True), (0.0, 1.0), ("2", "10")]
)
def test_the_greater_label_is_positive(read, pair):
    y = [pair[1], pair[1], pair[0], pair[1]]
    text = "x,y\n" + "".join(f"1,{label}\n" for label in y)
    for dataset in of(np.ones((4, 1)), y), read(text, label="y"):
        assert dataset.split().train.y.tolist() == [1, 1, 0, 1]
        assert f"positive label is {dataset.classes[1]} " in dataset.notes[1]
        json.dumps(dataset.classes)


@pytest.mark.parametrize(("label", "number"), [(0, 0), (1, 1), (-1, 0), (True, 1)])
def test_lone_label_in_arrays_is_read_as_written(label, number):
    split = load(DataSpec(), ([[1], [2]], [label] * 2, [[1], [2]], [1, -1])).split()
    assert split.train.y.tolist() == [number] * 2 and split.test.y.tolist() == [1, 0]


def test_positive_and_classes():
    X, y = np.arange(8)[:, None], list("abcdabcd")
    assert of(X, y).classes == ("a", "b", "c", "d")
    against_rest = of(X, y, positive=("A", "c"))
    assert against_rest.classes == ("rest", "a or c")
    assert against_rest.split().train.y.tolist() == [1, 0] * 4
    pair = of(X, y, classes=("d", "b"), positive=("b",))
    assert pair.classes == ("d", "b")
    assert pair.split().train.X[:, 0].tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.5, 1.5, 2.25], "continuous"),
        ([*range(100, 130), 100], "continuous"),
        (range(100, 106), "continuous"),
        ([0, 1, 0, "l", 1], "line 5: the label 'l'"),
        (["yes", "no"] * 6 + ["yse"], "line 14: the label 'yse'"),
    ],
)
def test_labels_that_are_no_classes(read, labels, message):
    with pytest.raises(InputError, match=message):
        read("x,y\n" + "".join(f"5,{label}\n" for label in labels), label="y")


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (([[1, np.nan], [2, 3]], [0, 1]), {}, "row 0: 'x1' is empty, NaN"),
        ((sparse.csr_array([[1, 0], [0, np.inf]]), [0, 1]), {}, "row 1: 'x1' is infinite"),
        (([[1], [2], [3]], [0, np.nan, 1]), {}, "row 1: the label"),
        (([[1], [2], [3]], ["a", None, "b"]), {}, "row 1: the label"),
        (([1, 2], [0, 1]), {}, "reshape"),
        (([[1], [2, 3]], [0, 1]), {}, "rectangular"),
        (([[1j], [2]], [0, 1]), {}, "real numbers"),
        (([[1], [2]], [0, 1, 1]), {}, "2 rows"),
        (([[1], [2]], [5, 5]), {}, "one class"),
        (([[1], [2]], [0, 1], [[1, 2]], [0]), {}, "2 columns"),
        (([[1], [2]], [0, 1], [[1]], [2]), {}, "unknown label 2"),
        (([[1], [2]], [0, 1]), {"positive": (3,)}, "unknown label 3"),
        (([[1], [2]], [0, 1]), {"test": 0.1}, "no row to test"),
        (([[1], [2]], [0, 1]), {"folds": 3}, "folds"),
        (([[1, -1], [2, 1]], [0, 1]), {"weight": 1}, "row 0: a row weight"),
        (([[1, 0], [2, 0]], [0, 1]), {"weight": 1}, "all zero"),
        ((np.ones((2, 500)), [0, 1]), {"polynomial": 9}, "terms"),
        (([[1e200], [2]], [0, 1]), {"polynomial": 2}, "overflow"),
        (([[np.nan], [np.nan]], [0, 1]), {"missing": "mean"}, "no mean"),
        (np.ones((2, 2)), {}, r"\(X, y\)"),
        (None, {}, "one source"),
    ],
)
def test_bad_arrays(data, keys, message):
    with pytest.raises(InputError, match=message):
        load(DataSpec(**keys), data).split()


def test_arrays_are_neither_copied_nor_changed():
    X, y = sample()
    X.flags.writeable = False
    assert of(X, y, standardize=True).split().train.X is X
    unsorted = sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert of(unsorted, [0, 1]).split().train.X.toarray().tolist() == [[2, 4], [0, 0]]
    assert unsorted.indices.tolist() == [1, 0, 1]


def test_digest_follows_content_alone():
    X, y = sample()
    assert of(X, y).digest == of(np.asfortranarray(X), y.astype(float).tolist()).digest
    changed = X.copy()
    changed[-1, -1] += 1e-12
    keys = [{}, {"standardize": True}, {"polynomial": 2}, {"folds": 2}, {"folds": 2, "seed": 1}]
    others = [of(changed, y), of(X, 1 - y), load(DataSpec(), (X, y), row_weights=y + 1)]
    assert len({each.digest for each in [*(of(X, y, **k) for k in keys), *others]}) == 8


@STORAGE
def test_row_weights_act_as_repeats(store):
    X, y = sample()
    repeats = np.arange(len(y)) % 4
    split = of(store(np.column_stack([X, repeats])), y, weight=-1, standardize=True).split()
    scaler = StandardScaler().fit(np.repeat(X, repeats, axis=0))
    np.testing.assert_array_equal(split.train.weights, repeats)
    np.testing.assert_allclose([split.center, split.scale], [scaler.mean_, scaler.scale_])


@STORAGE
def test_constant_column_standardises_to_zero(store):
    X = np.full((1000, 2), 14.62)
    X[::7, 1] = np.nan
    split = of(store(X), np.arange(1000) % 2, standardize=True, missing="mean").split()
    assert split.center.tolist() == [14.62] * 2 and split.scale.tolist() == [1, 1]


@STORAGE
def test_polynomial_matches_scikit_learn(store, dense):
    X, y = sample()
    peer = PolynomialFeatures(3, include_bias=False).fit(X)
    dataset = of(store(X), y, polynomial=3)
    np.testing.assert_allclose(dense(dataset.split().train.X), peer.transform(X))
    assert list(dataset.features) == [n.replace(" ", "*") for n in peer.get_feature_names_out()]


def test_polynomial_skips_products_within_one_category(read):
    dataset = read("g,a,y\nu,1,0\nv,2,1\nw,3,1\nu,5,0\n", label="y", polynomial=2)
    assert dataset.features == ("g=v", "g=w", "a", "g=v*a", "g=w*a", "a^2")


@given(st.lists(st.integers(4, 30), min_size=2, max_size=4), st.integers(2, 4), st.floats(0.1, 0.4))
def test_splits_are_stratified_partitions(counts, folds, share):
    y = np.repeat(np.arange(len(counts)), counts)
    dataset = of(np.arange(len(y))[:, None], y, folds=folds, test=share)
    whole, parts = dataset.split(), [dataset.split(k) for k in range(folds)]
    assert len(whole.test.y) == round(share * len(y))
    assert (
        abs(np.bincount(whole.test.y, minlength=len(counts)) - share * np.array(counts)) <= 1
    ).all()
    assert sorted([*whole.train.X, *whole.test.X]) == list(range(len(y)))
    assert sorted(row for part in parts for row in part.test.X) == sorted(whole.train.X)
    for part in parts:
        assert sorted([*part.train.X, *part.test.X]) == sorted(whole.train.X)
        np.testing.assert_array_equal(part.test.y, y[part.test.X[:, 0].astype(int)])
    sizes = [np.bincount(part.test.y, minlength=len(counts)) for part in parts]
    assert np.ptp(sizes, axis=0).max() <= 1


@STORAGE
@pytest.mark.parametrize("fold", [None, 0, 2])
def test_held_out_rows_do_not_leak(store, fold, dense):
    X, y = sample(60)
    X[::5, 1], X[:, 0] = np.nan, np.arange(60)
    split = of(store(X), y, missing="mean", standardize=True, test=0.25, folds=3).split(fold)
    means = np.nanmean(X[dense(split.train.X)[:, 0].astype(int)], axis=0)
    for rows in split.train, split.test:
        original = X[dense(rows.X)[:, 0].astype(int)]
        np.testing.assert_allclose(dense(rows.X), np.where(np.isnan(original), means, original))
    np.testing.assert_allclose(split.center, means)
    np.testing.assert_allclose(split.scale, dense(split.train.X).std(axis=0))


def test_typed_tables_equal_their_csv(read, write):
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None, 3, 4], "Int64"),
            "b": [0.5, "1.5", 2, None],
            "rank": pd.Categorical([10, 2, 2, 10]),
            "town": ["u", "v", None, "u"],
            "y": [True, False, True, False],
        },
        index=[7, 3, 9, 1],
    )
    keys = {"label": "y", "missing": "mean"}
    expected = read(frame.to_csv(), categorical=("rank",), **keys)
    assert expected.features == ("a", "b", "rank=10", "town=v")
    stored = write(frame.astype({"b": float}).to_parquet(), "t.parquet")
    for dataset in (
        load(DataSpec(**keys), frame),
        load(DataSpec(missing="mean"), (frame.drop(columns="y"), frame["y"])),
        load(DataSpec(path=stored, categorical=("rank",), **keys)),
    ):
        assert dataset.features == expected.features
        np.testing.assert_array_equal(dataset.split().train.X, expected.split().train.X)
        np.testing.assert_array_equal(dataset.split().train.y, [1, 0, 1, 0])


def test_categorical_column_of_an_array():
    dataset = of([[3, 0.5], [1, 0.25], [2, 1]], [0, 1, 1], categorical=(0,))
    assert dataset.features == ("x0=2", "x0=3", "x1")
    assert dataset.split().train.X[0].tolist() == [0, 1, 0.5]


def test_npz(write):
    def saved(**arrays):
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        return DataSpec(path=write(buffer.getvalue(), "set.npz"))

    X, y = sample()
    assert load(saved(X=X, y=y)).digest == of(X, y).digest
    with pytest.raises(InputError, match="named X and y"):
        load(saved(data=X))
    with pytest.raises(InputError, match="(?i)pickle"):
        load(saved(X=X.astype(object), y=y))


@pytest.mark.parametrize("name", ["breast_cancer", "digits"])
def test_bundled_sets_match_scikit_learn(name):
    peer, dataset = getattr(datasets, f"load_{name}")(), load(DataSpec(name=name))
    np.testing.assert_array_equal(dataset.split().train.X, peer.data)
    np.testing.assert_array_equal(dataset.split().train.y, peer.target)
    assert list(dataset.features) == list(peer.feature_names)


def test_digit_features():
    dataset = load(DataSpec(name="digit_features"))
    rows, ink = dataset.split().train, datasets.load_digits().images[5] / 16
    change = abs(ink - np.fliplr(ink)).mean() + abs(ink - np.flipud(ink)).mean()
    assert dataset.features == ("intensity", "symmetry")
    np.testing.assert_allclose(rows.X[5], [ink.mean(), -change / 2])
    assert rows.X[rows.y == 1, 1].mean() > rows.X[rows.y == 5, 1].mean()


def test_missing_file_names_its_neighbour(write):
    path = write("a,y\n", "scores.csv").with_name("score.csv")
    with pytest.raises(InputError, match="Did you mean 'scores.csv'") as caught:
        load(DataSpec(path=path))
    assert caught.value.key == "data.path"


def test_a_damaged_archive_is_refused_wherever_the_damage_is(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, X=np.arange(12.0).reshape(6, 2), y=np.arange(6) % 2)
    whole = path.read_bytes()
    for at in range(len(whole)):
        for bits in (1, 14, 255):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :])
            with suppress(InputError):  # some bytes, such as the dates, do not matter
                assert load(DataSpec(path=path)).split().train.X.sum() == 66


def test_a_missing_file_is_answered_with_the_nearest(tmp_path):
    (tmp_path / "Q1. sale.csv").touch()
    with pytest.raises(InputError) as caught:
        load(DataSpec(path=(path := tmp_path / "Q1. sales.csv")))
    assert str(caught.value) == f"there is no file {path}. Did you mean 'Q1. sale.csv'?"
