"""Figures and notes that would mislead if they took the tables at face value."""

import numpy as np
import pandas as pd
import pytest

from gdlab.data.rows import Examples, Split
from gdlab.report import advice, curves, model, sweeps
from gdlab.report.results import Results
from gdlab.results.geometry import influence
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored
from gdlab.study.views import views
from tests.synthetic import run, stored


def test_weights_are_chosen_by_their_effect_on_the_score():
    names, scales = [f"f{j}" for j in range(20)], 10.0 ** np.arange(20)
    results = stored([run()])
    results.manifest["data"][run()["data_id"]]["features"] = names
    weights = {"feature": ["(intercept)", *names], "weight": [9, *np.arange(1, 21) / scales]}
    results.tables["weights"] = pd.DataFrame({"run_id": run()["run_id"], "class": "yes"} | weights)
    split = Split(Examples(np.outer([-1, 1], scales), np.arange(2)), None)
    extra = views(results, lambda _: split, None)

    def shown(tables):
        picture = next(model.pictures(Ranking(Stored(tables, results.manifest))))
        return [text.get_text() for text in picture.figure.axes[0].texts]

    assert shown(results.tables | extra) == names[:4:-1]
    assert shown(results.tables) == ["(intercept)", *names[:14]]


@pytest.mark.parametrize(
    ("classes", "expected"), [("aaabbb", [0, 2, 5] * 2), ("ababab", [0, 0, 2, 2, 5, 5])]
)
def test_each_class_weight_meets_its_own_feature(classes, expected):
    table = pd.DataFrame({"class": list(classes), "weight": -1.0})
    assert influence(table, np.array([2.0, 5.0])).tolist() == expected


def test_runs_that_blew_up_are_advised_a_smaller_rate_alone():
    ranking = Ranking(stored([run(final=1e11, learning_rate=5), run(final=1e78, learning_rate=9)]))
    (note,) = advice.notes(ranking)
    assert note.startswith("2 runs ended") and "gd at learning_rate=5, 9." in note
    assert note.endswith("a smaller learning_rate.")


def test_the_step_size_figure_marks_blown_up_runs_and_names_absent_methods():
    rows = [
        run(final=final, learning_rate=rate) for rate, final in [(1, 0.1), (2, 0.01), (9, 1e11)]
    ]
    ranking = Ranking(stored(rows + [run("sgd", learning_rate=f"{k}/(1+t)") for k in (1, 2)]))
    (picture,) = sweeps.step_size(ranking, ranking.settings)
    marks = [line for line in picture.figure.axes[0].lines if line.get_marker() == "^"]
    assert [x for line in marks for x in line.get_xdata()] == [9]
    assert picture.caption.endswith("to compare: sgd.")


@pytest.mark.parametrize(("factor", "hidden"), [(1.01, True), (10, False)])
def test_a_line_under_another_is_wider(factor, hidden):
    finals = {"saga": 1e-3, "svrg": 1e-3 * factor}
    rows = [run(name, finals[name] / k, learning_rate=k) for name in finals for k in (1, 2, 3)]
    ranking = Ranking(stored(rows))
    (picture,) = sweeps.step_size(ranking, ranking.settings)
    under, over = picture.figure.axes[0].lines[:2]
    assert (under.get_linewidth() > over.get_linewidth()) == hidden


def test_a_gap_within_the_optimums_error_is_no_lead():
    finals = {"saga": 1e-9, "svrg": 1e-7, "sgd": 1e-5}
    rows = [run(name, final) | {"optimum_error": 1e-6} for name, final in finals.items()]
    assert Results(stored(rows)).best()["gap"].tolist() == pytest.approx([0, 0, 1e-5])


def test_a_method_keeps_its_colour_beside_a_swept_one():
    rows = [run(final=0.1 / rate, learning_rate=rate) for rate in (1, 2, 3)]
    ranking = Ranking(stored([*rows, run("sgd"), run("newton")]))
    every, best = (curves.looks(ranking, shown) for shown in (ranking.settings, ranking.best))
    assert best == {index: every[index] for index in (2, 3, 4)}
    assert len({look["color"] for look in every.values()}) == 5
