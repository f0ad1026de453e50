"""People's own data, from the file through a config to weights and predictions."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import gdlab
from gdlab.cli import main
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.model.features import layout
from tests.data.test_reference_tables import TABLES
from tests.plain import close, sample, weights_of, with_ones

pytestmark = pytest.mark.slow

FULL_BATCH = [{"use": "gd", "steps": 20}, {"use": "newton"}]


def table(n=61):
    """With gaps, a text column, and a column whose mean and spread depend on the rows kept."""
    X, y = sample(n, 2)
    frame = pd.DataFrame({"row": np.arange(n), "a": np.exp(2 * X[:, 0]), "b": X[:, 1], "y": y})
    frame.loc[::7, "a"] = np.nan
    return frame.assign(town=np.resize(["u", "v", "w"], n))


def study(frame, methods=FULL_BATCH, data=None, **config):
    data = {"label": "y", "features": ["a", "b", "town"], "missing": "mean"} | (data or {})
    config = {"model": {"l2": 0.05}, "methods": methods, "gap": False} | config
    return gdlab.run(config | {"data": {"standardize": True} | data}, frame)


def held_out(frame, folds, fold):
    spec = DataSpec(label="y", features=("row",), folds=folds)
    return frame["row"].isin(load(spec, frame).split(fold).test.X[:, 0])


@pytest.mark.parametrize("name", TABLES)
def test_an_unedited_file_gives_rs_weights_and_statsmodels_errors(public_data, name):
    keys, (count, weights, tolerance, loss) = TABLES[name]
    results = gdlab.run({"data": {"path": public_data(name), **keys}})
    found = results.weights
    assert len(found) == count and results.runs["status"][0] == "converged"
    np.testing.assert_allclose(found["weight"][: len(weights)], weights, atol=tolerance)
    assert results.predict(public_data(name))["loss"].mean() == pytest.approx(loss, abs=1e-9)
    rows = load(DataSpec(path=public_data(name), **keys)).split().train
    fit = sm.Logit(rows.y, with_ones(rows.X)).fit(disp=False, tol=1e-12)
    close(found["standard_error"], fit.bse, 1e-6)
    close(found["odds_ratio"], np.exp(fit.params), 1e-6)


def test_a_quasi_separated_file_is_named_and_its_other_weights_are_right(public_data):
    results = gdlab.run({"data": {"path": public_data("endometrial.csv"), "label": "HG"}})
    weights = results.weights.set_index("feature")["weight"]
    np.testing.assert_allclose(weights.drop("NV"), [4.30452, -0.04218, -2.90261], atol=1e-5)
    assert results.runs["status"][0] == "no_minimiser" and "by NV" in results.summary()


def test_softmax_agrees_with_statsmodels():
    X, y = sample(classes=3)
    found = weights_of(gdlab.run({}, (X, y)))
    fit = sm.MNLogit(y, with_ones(X)).fit(disp=False, tol=1e-12)
    close(found[:, 1:] - found[:, :1], fit.params, 1e-7)


def test_a_fold_equals_training_on_its_rows_with_their_own_means_and_scales():
    frame = table()
    folded = study(frame, data={"folds": 3})
    for fold in range(3):
        held = held_out(frame, 3, fold)
        means = frame[~held][["a"]].mean()
        train, test = frame[~held].fillna(means), frame[held].fillna(means)
        alone = study(train)
        for i, run in enumerate(folded.runs.index[folded.runs["fold"] == fold]):
            close(weights_of(folded, run), weights_of(alone, i))
            loss = alone.predict(test, alone.runs["run_id"][i])["loss"].mean()
            close(folded.runs["test_loss"][run], loss)


def test_a_weight_column_equals_repeated_rows():
    frame = table(35).assign(count=lambda rows: rows["row"] % 4)
    weighted = study(frame, data={"weight": "count"})
    repeated = study(frame.loc[frame.index.repeat(frame["count"])])
    close(weighted.weights["weight"], repeated.weights["weight"])
    for measure in ("objective", "accuracy"):
        close(weighted.runs[measure], repeated.runs[measure])


def test_a_minibatch_never_draws_a_held_out_row():
    """Each row has a feature of its own, whose weight moves if and only if the row is drawn."""
    X, y = np.eye(31), np.arange(31) % 2
    samplings = ["reshuffle", "shuffle_once", "replacement", "cyclic"]
    method = {"use": "sgd", "batch_size": 4, "learning_rate": 1, "sampling": samplings}
    config = {"data": {"folds": 3}, "model": {"intercept": False}, "epochs": 30, "seeds": 2}
    results = gdlab.run(config | {"methods": [method], "gap": False}, (X, y))
    dataset, folds = load(DataSpec(folds=3), (X, y)), results.runs["fold"].dropna()
    assert len(folds) == 24
    for run, fold in folds.items():
        held = dataset.split(fold).test.X.any(axis=0)
        assert ((weights_of(results, run) == 0) == held).all()


@pytest.mark.parametrize(("classes", "standardize"), [(2, False), (3, True)])
def test_storage_changes_no_result_beyond_rounding(monkeypatch, classes, standardize):
    X, y = sample(90, 30, density=0.08, classes=classes)
    methods = [*FULL_BATCH, {"use": "sgd", "batch_size": 4, "epochs": 3}]
    config = {"data": {"test": 0.2, "standardize": standardize}, "model": {"l2": 0.05}}
    config |= {"methods": methods, "gap": False}
    dense = gdlab.run(config, (X, y))
    pieces, cut = [], layout._sparse
    monkeypatch.setattr(layout, "SMALLEST_SPARSE", 0)
    monkeypatch.setattr(layout, "_sparse", lambda *given: pieces.append(1) or cut(*given))
    stored = gdlab.run(config, (sparse.csr_array(X), y))
    assert pieces
    close(stored.weights["weight"], dense.weights["weight"], 1e-8)
    for measure in ("objective", "test_loss", "test_accuracy"):
        close(stored.runs[measure], dense.runs[measure])


@pytest.mark.parametrize(
    ("name", "rows", "labels"),
    [("breast-cancer-wisconsin.data", 699, {2, 4}), ("heart_scale", 270, {-1, 1})],
)
def test_init_run_predict(public_data, tmp_path, capsys, name, rows, labels):
    def command(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        assert caught.value.code == 0
        return capsys.readouterr().out

    (tmp_path / "s.yaml").write_text(command("init", public_data(name)))
    command("run", tmp_path / "s.yaml", "--out", tmp_path / "out", "--no-report")
    found = pd.read_csv(io.StringIO(command("predict", tmp_path / "out", public_data(name))))
    assert len(found) == rows and set(found["prediction"].dropna()) == labels
    assert found["loss"].mean() < 0.4
