"""Labels that are any numbers."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gdlab.data.encoding import read_for_prediction
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError
from gdlab.results.prediction import Model, write_csv
from gdlab.results.store import Stored

X = np.arange(12.0).reshape(6, 2) ** 1.5
Y = np.array([-1, 0.25, 1e6, -1, 3, 0.5])
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})


def numeric(arrays=None, **keys):
    return load(DataSpec(numeric_labels=True, **keys), arrays)


def test_every_source_keeps_the_numbers(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    FRAME.to_csv(tmp_path / "de.csv", index=False, sep=";", decimal=",")
    FRAME.to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", FRAME.to_numpy())
    np.savez(tmp_path / "t.npz", X=X, y=Y)
    (tmp_path / "t.svm").write_text("".join(f"{y} 1:{a} 2:{b}\n" for a, b, y in FRAME.to_numpy()))
    tables = ("t.csv", "de.csv", "t.parquet", "t.npy")
    for data in (
        *(numeric(path=tmp_path / name, label=-1) for name in tables),
        *(numeric(path=tmp_path / name) for name in ("t.npz", "t.svm")),
        *(numeric(given) for given in [(X, Y), (sparse.csr_array(X), Y), (X, Y.astype(str))]),
        numeric(FRAME, label="y"),
        numeric((FRAME[["a", "b"]], FRAME["y"])),
        numeric(generator=lambda rng: (X, Y)),
    ):
        assert data.numeric_labels and data.classes == ()
        assert data.split().train.y.tolist() == Y.tolist()
        assert data.notes[1] == "The labels are numbers, from -1 to 1e+06."


def test_zeros_and_ones_are_other_data_as_numbers_than_as_classes():
    y = np.arange(6) % 2
    assert numeric((X, y)).split().train.y.dtype == np.float64
    assert numeric((X, y)).digest != load(DataSpec(), (X, y)).digest


def test_weighted_shares_are_not_taken_for_proportions():
    frame = FRAME.assign(y=np.linspace(0, 1, 6))
    train = numeric(frame, label="y", weight="b").split().train
    assert train.y.tolist() == frame["y"].tolist() and train.weights.tolist() == X[:, 1].tolist()


def test_test_rows_and_folds_share_out_the_rows():
    y = np.random.default_rng(0).normal(size=40)
    data = numeric((y[:, None], y), test=0.25, folds=3)
    parts = [data.split().test, *(data.split(fold).test for fold in range(3))]
    assert [len(part.y) for part in parts] == [10] * 4
    assert sorted(np.concatenate([part.y for part in parts])) == sorted(y)
    assert all((part.X[:, 0] == part.y).all() for part in parts)


def test_a_row_without_a_label_is_refused_or_left_out():
    y = np.where(Y == 3, np.nan, Y)
    with pytest.raises(InputError, match="row 4: the label is empty"):
        numeric((X, y))
    assert numeric((X, y), missing="drop").split().train.y.tolist() == np.delete(Y, 4).tolist()


@pytest.mark.parametrize(
    "y, keys, key, message",
    [
        (list("ababab"), {}, "data.label", "'a' is not a number, and model.loss"),
        (["1", "2", "high", "4", "5", "6"], {}, "data.label", "row 2: the label 'high'"),
        ([1, 2, np.inf, 4, 5, 6], {}, None, "row 2: the label is infinite"),
        (Y, {"positive": (3,)}, "data.positive", "no classes"),
        (Y, {"classes": (3, -1)}, "data.classes", "no classes"),
    ],
)
def test_what_is_no_number_is_refused(y, keys, key, message):
    with pytest.raises(InputError, match=message) as error:
        numeric(FRAME.assign(y=y), label="y", **keys)
    assert error.value.key == key


def test_the_prediction_is_the_score():
    data = numeric(FRAME, label="y", missing="drop")
    assert read_for_prediction(data.encoding(), FRAME)[1].tolist() == Y.tolist()
    weights = pd.DataFrame({"run_id": "r", "weight": [0.5, 2, -1]})
    about = {"classes": [], "features": data.features, "encoding": data.encoding()}
    run = pd.Series({"run_id": "r", "data_id": "d", "settings": '{"data.missing": "drop"}'})
    model = Model(Stored({"weights": weights}, {"data": {"d": about}}), run)
    predictions, notes = model.predict(pd.DataFrame({"a": [1, np.nan, 0], "b": [4, 1, 0]}))
    write_csv(predictions, out := io.BytesIO())
    assert out.getvalue() == b"prediction\n-1.5\nnan\n0.5\n"
    assert notes == ["No prediction for 1 row with empty cells."]
    with pytest.raises(InputError, match="predicts a number"):
        model.predict(FRAME, threshold=0.3)
