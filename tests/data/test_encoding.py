import json

import numpy as np
import pytest

from gdlab import InputError
from gdlab.data.encoding import read_for_prediction
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.data.suggest import suggest

TRAIN = "a,town,y\n1.5,u,no\n2.5,v,yes\n5,u,yes\n?,v,no\n"


@pytest.fixture
def predict(write):
    def predict(dataset, text):
        stored = json.loads(json.dumps(dataset.encoding(), allow_nan=False))
        return read_for_prediction(stored, write(text, "new.csv"))

    return predict


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("a,town,y\n7.5,v,yes\n,u,no\n", [1, 0]),
        ("Y;extra;TOWN;A\nYES;1;V;7,5\n;2;u;NA\n", [1, -1]),
        ("town,a\nv,7.5\nu,\n", None),
        ("a,town,y\n7.5,v,\n?,u,\n", None),
        ("7.5,v,yes\n?,u,no\n", [1, 0]),
        ("7.5,v\n?,u\n", None),
    ],
)
def test_columns_are_matched_and_filled(read, predict, text, y):
    X, found = predict(read(TRAIN, label="y", missing="mean"), text)
    assert X.tolist() == [[7.5, 1], [3, 0]]
    assert (found if found is None else found.tolist()) == y


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,town\n1,u\n2,w\n", "line 3, column 'town': unknown level 'w'"),
        ("a,tow\n1,u\n", "unknown column 'town'"),
        ("a,town\n1,u\n,v\n", "line 3: 'a' is empty"),
        ("a,town\nx,u\n", "line 2: 'x'"),
        ("a,town,y\n1,u,maybe\n", "line 2: unknown label 'maybe'"),
    ],
)
def test_refusals(read, predict, text, message):
    with pytest.raises(InputError, match=message):
        predict(read(TRAIN, label="y", missing="drop"), text)


def test_training_file_gives_the_training_matrix(read, predict):
    dataset = read(TRAIN, label="y", missing="mean", polynomial=3, standardize=True)
    np.testing.assert_array_equal(predict(dataset, TRAIN)[0], dataset.split().train.X)


@pytest.mark.parametrize("text", ["a\n1,5\n2\n", "A\r\n1.5\r\n2\r\n", "1.5\n2\n"])
def test_single_column(read, predict, text):
    assert predict(read("a,y\n1,0\n2,1\n", label="y"), text)[0].tolist() == [[1.5], [2]]


def test_single_row_of_words(read, predict):
    dataset = read("g,h,y\nu,p,0\nv,q,1\nu,q,1\n", label="y")
    assert predict(dataset, "h,g\np,v\n")[0].tolist() == [[1, 0]]


def test_models_trained_on_matrices(read, predict):
    X, y = predict(read("1 1:1 3:1\n-1 2:1\n"), "2:5\n1:1\n")
    assert X.toarray().tolist() == [[0, 5, 0], [1, 0, 0]] and y is None
    arrays = load(DataSpec(), (np.eye(2), [0, 1]))
    for text in "3,4\n", "x1,x0\n4,3\n":
        assert predict(arrays, text)[0].tolist() == [[3, 4]]


def test_suggestion_for_an_untidy_table(write):
    rows = [
        f"P{i};{i % 2};{['yes', 'no', 'no'][i % 3]};{['0', '1', '2', '3+'][i % 4]};{i % 9 or ''}"
        for i in range(60)
    ]
    path = write("Trial\nname;sex;Outcome;children;dose\n" + "\n".join(rows))
    assert suggest(path)[0] == {
        "path": str(path),
        "label": "Outcome",
        "categorical": ["children"],
        "missing": "mean",
        "standardize": True,
        "test": 0.2,
    }


def test_no_suggestion_without_a_label(write):
    with pytest.raises(InputError, match="data.label"):
        suggest(write("a,b\n0.5,1.5\n0.25,2.5\n0.75,3.5\n"))
