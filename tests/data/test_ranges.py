"""Reading .npy files, and ranges of rows."""

import numpy as np
import pandas as pd
import pytest

from gdlab import InputError
from gdlab.data.encoding import read_for_prediction
from gdlab.data.loading import load
from gdlab.data.readers import ranges
from gdlab.data.spec import DataSpec
from gdlab.data.suggest import suggest

X = np.random.default_rng(0).normal(size=(50, 3))
y = (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize("label", [-1, "y.npy"])
def test_a_npy_file_gives_its_arrays(label, tmp_path):
    path = tmp_path / "X.npy"
    np.save(path, np.asfortranarray(np.c_[X, y]) if label == -1 else X)
    if label != -1:
        np.save(tmp_path / label, np.array(["no", "yes"])[y])
    dataset = load(DataSpec(path=path, label=label))
    np.testing.assert_array_equal(dataset.split().train.X, X)
    np.testing.assert_array_equal(dataset.split().train.y, y)
    assert suggest(path)[0]["label"] in (label, 3)
    np.save(tmp_path / "new.npy", X[:5])
    found, _ = read_for_prediction(dataset.encoding(), tmp_path / "new.npy")
    np.testing.assert_array_equal(found, X[:5])


@pytest.mark.parametrize(
    ("matrix", "labels", "label", "message"),
    [
        (X, y, None, "needs data.label"),
        (X, y[:-1], "y.npy", r"y.npy has shape \(49,\), but X has 50 rows"),
        (X, y, "z.npy", "z.npy cannot be read"),
        (X[:, 0], y, "y.npy", "needs rows and columns"),
        (X.astype(object), y, "y.npy", "X.npy cannot be read"),
        (np.float64(1), y, "y.npy", "a single number"),
    ],
)
def test_bad_npy_files_are_named(matrix, labels, label, message, tmp_path):
    np.save(tmp_path / "X.npy", matrix)
    np.save(tmp_path / "y.npy", labels)
    with pytest.raises(InputError, match=message):
        load(DataSpec(path=tmp_path / "X.npy", label=label))


@pytest.mark.parametrize("group", [1, 7, 20, 100])
@pytest.mark.parametrize(("start", "stop"), [(0, 20), (13, 14), (20, 40), (33, 64)])
def test_a_range_of_parquet_rows(group, start, stop, tmp_path):
    pd.DataFrame({"a": X[:, 0]}).to_parquet(tmp_path / "t", row_group_size=group)
    table = ranges.read_range(tmp_path / "t", DataSpec(), slice(start, stop))
    np.testing.assert_array_equal(table.numbers(0), X[start:stop, 0])
    assert table.locate(0) == f"t, row {start}"
