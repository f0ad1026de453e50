import csv
import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax

import gdlab
from gdlab.cli import main
from gdlab.results import prediction
from tests.plain import close, losses, sample, weights_of, with_ones

FRUIT = Path(__file__).parents[2] / "configs"
TABLE = "x,town,y\n1,u,{0}\n2,v,{1}\n3,u,{1}\n6,v,{0}\n"
SCORES = [-1, 1, 0]  # intercept, x, town=v


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fixed(text=None, init=SCORES, **data):
    """Results whose one run has the weights `init`."""
    Path("train.csv").write_text(text or TABLE.format("no", "yes"), encoding="utf-8")
    data = {"path": "train.csv", "label": "y", "features": ["x", "town"], **data}
    return run({"data": data, "model": {"init": init}, "steps": 0})


def run(config, data=None):
    return gdlab.run(
        {"methods": [{"use": "gd"}], "gap": False} | config, data, out="out", report=False
    )


@pytest.fixture
def predict(capsys):
    def call(text, *options):
        Path("new.csv").write_text(text, encoding="utf-8")
        with pytest.raises(SystemExit) as caught:
            main(["predict", "out", "new.csv", *options])
        out, err = capsys.readouterr()
        header, *rows = csv.reader(io.StringIO(out or "\n"))
        columns = {name: [row[j] for row in rows] for j, name in enumerate(header)}
        return SimpleNamespace(status=caught.value.code, err=err, header=header, **columns)

    return call


def numbers(cells):
    return [float(cell or "nan") for cell in cells]


def test_the_worked_example(predict):
    gdlab.run(FRUIT / "fruit.yaml", out="out", overrides=["steps=0"], report=False)
    header, row = (FRUIT / "fruit-test.csv").read_text().split()
    found = predict(f"{header}\n{row}\n")
    assert found.header == ["prediction", "probability", "loss"]
    assert found.prediction == row.split(",")[-1:]
    close(numbers(found.probability + found.loss), [0.167981614866, 0.183900740888])


def test_columns_are_matched_by_name_and_no_label_is_needed(predict):
    fixed(init=[-1, 1, 0.5], standardize=True)
    found = predict("note;TOWN;X\na;v;2,5\nb;u;-3\n")
    assert (found.header, found.prediction) == (["prediction", "probability"], ["yes", "no"])
    close(numbers(found.probability), expit([2, -4]))


def test_both_tails_keep_their_precision(predict):
    fixed()
    found = predict("x,town,y\n41,u,yes\n-799,u,yes\n-39,u,\n")
    np.testing.assert_allclose(numbers(found.loss), [4.24835425529e-18, 800, np.nan], rtol=1e-10)
    np.testing.assert_allclose(numbers(found.probability), [1, 0, 4.24835425529e-18], rtol=1e-10)


@pytest.mark.parametrize(
    ("threshold", "positives"), [("0.5", 2), ("0.8", 1), ("0.2", 4), ("0", 5), ("1", 0)]
)
def test_a_row_is_positive_only_above_the_threshold(predict, threshold, positives):
    fixed()
    found = predict("x,town\n-900,u\n0,u\n1,u\n2,u\n900,u\n", "--threshold", threshold)
    assert found.prediction == ["no"] * (5 - positives) + ["yes"] * positives


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        (("-1", "+1"), ["-1", "1"]),
        (("2", "4"), ["2", "4"]),
        (("-2.5", "high"), ["-2.5", "high"]),
        (("=1+1", "@größe"), ["'=1+1", "'@größe"]),
        (("+A1", "-2+3"), ["'+A1", "'-2+3"]),
        (('"a, ""b"""', "c;=1"), ['a, "b"', "c;=1"]),
    ],
)
def test_labels_come_back_as_the_users_and_never_as_formulas(predict, written, printed):
    fixed(TABLE.format(*written))
    assert predict("x,town\n-5,u\n5,u\n").prediction == printed


@given(st.lists(st.floats(0, 1), min_size=1), st.text(st.characters(categories="LNP"), min_size=1))
def test_the_csv_reads_back_exactly(probabilities, text):
    table = pd.DataFrame({"probability": probabilities})
    table.insert(0, "prediction", pd.Categorical(["a" + text] * len(table)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prediction, "CSV_BLOCK_ROWS", 3)
        prediction.write_csv(table, out := io.BytesIO())
    _, *rows = csv.reader(io.StringIO(out.getvalue().decode()))
    assert [(label, float(p)) for label, p in rows] == [("a" + text, p) for p in probabilities]


@pytest.mark.parametrize(("missing", "middle"), [("mean", expit(2)), ("drop", np.nan)])
def test_a_row_with_an_empty_cell_keeps_its_place(predict, missing, middle):
    fixed(missing=missing)
    found = predict("x,town\n0,u\n?,v\n2,u\n")
    close(numbers(found.probability), [expit(-1), middle, expit(1)])
    assert found.prediction == ["no", "yes" * (missing == "mean"), "yes"]
    assert ("No prediction for 1 row" in found.err) == (missing == "drop")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,town\n1,u\n2,w\n", [], "line 3, column 'town': unknown level 'w'"),
        ("x,city\n1,u\n", [], "unknown column 'town'"),
        ("x,town\n1,u\n,v\n", [], "line 3: 'x' is empty"),
        ("x,town\n1,u\n", ["--run", "best"], "there is no run 'best'"),
        ("x,town\n1,u\n", ["--threshold", "50"], "--threshold"),
    ],
)
def test_bad_input_is_named_and_prints_no_row(predict, text, options, message):
    fixed()
    found = predict(text, *options)
    assert (found.status, found.header) == (2, []) and message in found.err


def test_libsvm_rows_may_have_a_placeholder_label_or_none(predict):
    Path("train").write_text("+1 1:1 3:2\n-1 2:1\n+1 1:2\n-1 3:1\n")
    run({"data": {"path": "train"}, "model": {"init": [0, 1, -1, 0]}, "steps": 0})
    for label in ("", "0 ", "-1 "):
        found = predict(f"{label}1:3\n{label}2:1 9:1\n")
        assert found.prediction == ["1", "-1"] and "above 3" in found.err
        close(numbers(found.probability), expit([3, -1]))
    assert "unknown label 0" in predict("1 1:3\n0 2:1\n").err


def test_several_problems_need_a_choice_of_run(predict):
    X, y = sample()
    results = run({"model": {"l2": [0.01, 1]}, "steps": 9}, (X, y))
    text = pd.DataFrame(X).to_csv(index=False, header=False)
    assert "--run" in predict(text).err
    for i, run_id in enumerate(results.runs["run_id"]):
        found = predict(text, "--run", run_id)
        close(numbers(found.probability), expit(with_ones(X) @ weights_of(results, i)))
        assert run_id in found.err


def test_folds_predict_with_the_refitted_winner():
    X, y = sample()
    results = run({"data": {"folds": 3}, "model": {"l2": [9, 0.01]}, "steps": 9}, (X, y))
    assert results.runs["l2"][6] == 0.01 and results.runs["n"][6] == 60
    for rows in (X, X.tolist(), sparse.csc_array(X)):
        close(results.predict(rows)["probability"], expit(with_ones(X) @ weights_of(results, 6)))


def test_softmax_gives_the_probability_of_the_predicted_class():
    X, y = sample(classes=3)
    names = np.array(["ant", "bee", "cat"])
    frame = pd.DataFrame(X, np.arange(60)[::-1], list("abcd")).assign(kind=names[y])
    results = run({"data": {"label": "kind"}, "steps": 9}, frame)
    found, w = results.predict(frame[frame.columns[::-1]]), weights_of(results)
    probabilities = softmax(with_ones(X) @ w, axis=1)
    assert found.index.equals(frame.index)
    assert found["prediction"].tolist() == names[probabilities.argmax(axis=1)].tolist()
    close(found["probability"], probabilities.max(axis=1))
    close(found["loss"], losses(w, with_ones(X), y))
    with pytest.raises(gdlab.InputError, match="two classes"):
        results.predict(frame, threshold=0.3)
    with pytest.raises(gdlab.InputError, match="from 0 to 1"):
        results.predict(frame, threshold=np.nan)


def test_the_mean_loss_is_the_engines_with_a_polynomial_and_no_intercept():
    X, y = sample(d=2)
    frame = pd.DataFrame({"a": X[:, 0] + 3, "b": X[:, 1], "y": y})
    data = {"label": "y", "polynomial": 2, "standardize": True}
    results = run({"data": data, "model": {"intercept": False}, "steps": 9}, frame)
    close(results.predict(frame)["loss"].mean(), results.runs["loss"][0])


def test_runs_that_have_no_model_are_refused():
    X, y = sample()
    method = {"use": "gd", "learning_rate": 1e3}
    results = run({"model": {"l2": 1e3}, "methods": [method]}, (X, y))
    for run_id in (None, results.runs["run_id"][0]):
        with pytest.raises(gdlab.InputError, match="diverged"):
            results.predict(X, run_id)
    results = run({"model": {"objective": lambda w: w @ w, "init": [1]}, "methods": [method]})
    with pytest.raises(gdlab.InputError, match="model.objective"):
        results.predict(X, results.runs["run_id"][0])


@pytest.mark.slow
def test_predicting_imports_neither_jax_nor_the_users_code():
    Path("mine.py").write_text("def loss(scores, labels):\n    return (scores - labels) ** 2\n")
    Path("train.csv").write_text(TABLE.format("no", "yes"))
    run({"data": {"path": "train.csv", "label": "y"}, "model": {"loss": "mine.py:loss"}})
    Path("mine.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, "-X", "importtime", "-m", "gdlab", "predict", "out", "train.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"jax", "matplotlib", "sklearn"}
    assert len(done.stdout.splitlines()) == 5


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_empty_cell_under_a_polynomial_gives_an_empty_row(form):
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    data = {"missing": "drop", "polynomial": 2}
    results = gdlab.run(
        {"data": data, "steps": 1, "gap": False, "methods": [{"use": "gd"}]}, (X, y)
    )
    found = results.predict(form(np.array([[1, 2], [np.nan, 0], [3, 4]])))
    assert found.isna().all(axis=1).tolist() == [False, True, False]
    close(found["probability"][[0, 2]], results.predict(np.array([[1, 2], [3, 4]]))["probability"])
    with pytest.raises(gdlab.InputError, match="overflow"):
        results.predict(form(np.array([[1e200, 2], [np.nan, 0]])))
