"""Rows that chose a winner are never presented as its test."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import gdlab
from gdlab.report import model, tables
from gdlab.results.prediction import selected_run
from gdlab.results.selection import Ranking
from tests.plain import sample
from tests.report.studies import descent
from tests.synthetic import run, stored


@pytest.mark.slow
def test_folds_and_test_rows_each_give_a_score_under_its_own_name():
    X, y = sample()
    config = {"data": {"folds": 3}, "model": {"l2": [0.01, 9]}, "methods": [{"use": "gd"}]}
    results = gdlab.run(config | {"steps": 9, "gap": False}, (X[:45], y[:45], X[45:], y[45:]))
    (best,) = results.best().itertuples()
    folds = results.runs.dropna(subset="fold").groupby("l2")["test_loss"].mean()
    assert best.cv_loss == pytest.approx(folds.min())
    assert best.test_loss == pytest.approx(log_loss(y[45:], results.predict(X[45:])["probability"]))
    assert "by cv_loss" in results.summary() and "validation" not in results.summary()


def test_folds_alone_give_no_test_score():
    rows = [run(fold=fold, test_loss=0.4) for fold in (0, 1)] + [run()]
    best = gdlab.Results(stored(rows)).best()
    assert best["cv_loss"].tolist() == [0.4] and "test_loss" not in best


def test_the_objective_ranks_the_settings_of_one_problem_by_default():
    rows = [run("sgd", 0.1 / rate, learning_rate=rate, test_loss=rate / 9) for rate in (1, 2)]
    results = stored([*rows, newton := run("newton", 1e-17, test_loss=0.7)])
    assert gdlab.Results(results).best()["test_loss"].tolist() == [2 / 9, 0.7]
    assert selected_run(results) == newton["run_id"]


def test_test_rows_choose_between_the_winners_of_problems_and_are_then_validation():
    scores = {("sgd", 1): 0.1, ("newton", 1): 0.6, ("sgd", 2): 0.2, ("newton", 2): 0.5}
    rows = [
        run(method, 0.1 if method == "sgd" else 1e-17, l2=l2, test_loss=score)
        for (method, l2), score in scores.items()
    ]
    results = gdlab.Results(stored(rows))
    assert selected_run(results.stored) == rows[3]["run_id"]
    assert results.best()["validation_loss"].tolist() == [0.1, 0.5]
    assert "test_loss" not in results.summary()


def test_the_luckiest_of_many_settings_has_no_test_accuracy():
    luck = np.random.default_rng(0).binomial(100, 0.5, size=90) / 100
    rows = [run(learning_rate=i + 1, test_loss=0.7, test_accuracy=a) for i, a in enumerate(luck)]
    results = gdlab.Results(stored(rows, select="test_accuracy"))
    assert results.best()["validation_accuracy"].tolist() == [luck.max()]
    assert "test_" not in results.summary() + tables.as_csv(results.best())
    alone = gdlab.Results(stored(rows[:1], select="test_accuracy"))
    assert alone.best()["test_accuracy"].tolist() == [luck[0]]


@pytest.mark.parametrize(("select", "tested"), [(None, True), ("test_loss", False)])
def test_figures_say_which_rows_they_show(select, tested):
    results, _ = descent(steps=2)
    results.manifest["select"] = select
    _, *pictures = model.pictures(Ranking(results))
    assert ["the test set" in picture.caption for picture in pictures] == [tested] * 2
