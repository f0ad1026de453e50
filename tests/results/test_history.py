"""A folder's earlier runs keep a name of their own, and never stand for the last config."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gdlab
from gdlab.report import curves
from gdlab.results import store
from gdlab.results.prediction import selected_run
from gdlab.results.selection import Ranking
from tests.synthetic import run, stored


def command(*rows):
    asked = {name: [row[name] for row in rows] for name in ("setting_id", "problem_id", "seed")}
    return stored(rows, last_command=asked, sources=[r["source"] for r in rows if r["source"]])


def saved(path, *commands):
    with store.Folder(path) as folder:
        for each in commands:
            folder.add(each)
    return path


def of_problem(row, problem):
    return row | {"problem_id": problem, "run_id": row["run_id"] + problem}


OTHER_DATA = run(data="old")


@pytest.mark.parametrize(
    ("old", "new", "mark"),
    [
        (run(source="aaaaaaaa"), run(source="bbbbbbbb"), " (earlier code aaaaaa)"),
        (run(), run(source="bbbbbbbb"), " (earlier code)"),
        (OTHER_DATA, run(), f" (earlier data {OTHER_DATA['data_id'][:6]})"),
        (of_problem(run(), "1"), of_problem(run(), "2"), " (earlier model)"),
        (run(l2=1), run(l2=2), ""),
        (run(data__name="a"), run(data__name="b"), ""),
        (run(), run(loss="mine.py:loss", source="bbbbbbbb"), ""),
        (run(data__n=1, source="a") | {"n": 1}, run(data__n=9, source="b") | {"n": 9}, ""),
    ],
)
def test_loaded_tables_name_earlier_runs_as_the_report_does(tmp_path, old, new, mark):
    results = gdlab.load(saved(tmp_path, command(old), command(new)))
    assert results.runs["method"].tolist() == ["gd" + mark, "gd"]
    assert results.best()["method"].tolist() == ["gd" + mark, "gd"]
    assert selected_run(results.stored) == new["run_id"]
    assert pd.read_parquet(tmp_path / "runs.parquet")["method"].tolist() == ["gd", "gd"]
    changed_back = gdlab.load(saved(tmp_path, command(old)))
    assert changed_back.runs.set_index("run_id").at[old["run_id"], "method"] == "gd"


@pytest.mark.parametrize(
    "schedule", [{"learning_rate__use": "mine.py:decay"}, {"momentum": "mine.py:ramp"}]
)
def test_trying_a_schedule_of_ones_own_outdates_nothing(tmp_path, schedule):
    plain, scheduled = command(run()), command(run(source="aaaaaaaa", **schedule))
    for commands in ([plain, scheduled], [plain]):
        assert gdlab.load(saved(tmp_path, *commands)).runs["method"].tolist() == ["gd", "gd"]


def test_an_edit_outdates_the_runs_on_other_data_but_other_data_is_no_edit(tmp_path):
    def on(name, source):
        made = command(run(data__name=name, source=source))
        for entry in made.manifest["data"].values():
            entry["features"] = list(name)
        return made

    saved(tmp_path, on("ab", "1"), on("abc", "2"))
    assert gdlab.load(tmp_path).runs["method"].tolist() == ["gd", "gd"]
    saved(tmp_path, on("abc", "3"), on("abcd", "4"))
    earlier = ["gd (earlier code 1)", "gd (earlier code 2)"]
    assert gdlab.load(tmp_path).runs["method"].tolist() == [*earlier, "gd", "gd"]


def test_predict_takes_the_last_configs_model_though_an_earlier_one_is_better(tmp_path):
    last = run("sgd", 0.1, seed=3)
    saved(tmp_path, command(run("newton", 1e-9), run("sgd", 0.01)), command(last))
    assert selected_run(store.read(tmp_path)) == last["run_id"]


def test_a_last_command_that_saved_no_run_leaves_no_model():
    unsaved = store.Stored({}, command(run(l2=1)).manifest)
    with pytest.raises(gdlab.InputError, match="last config"):
        selected_run(store.merge(command(run()), unsaved))


def test_pooled_folders_compete_for_the_prediction(tmp_path):
    best = run("newton", 1e-9)
    pooled = gdlab.load(saved(tmp_path / "a", command(best)), saved(tmp_path / "b", command(run())))
    assert selected_run(pooled.stored) == best["run_id"]


def test_an_interrupted_run_takes_its_gap_from_its_problems_optimum():
    old = run(source="aaaaaaaa", status="interrupted", optimum=np.nan, final=0.5)
    results = reduce(store.merge, [command(old), command(run(source="bbbbbbbb"))])
    ranking = Ranking(results)
    main = next(curves.pictures(ranking, ranking.settings)).figure.axes[0]
    for ax in (main, gdlab.Results(results).plot(y="gap", ax=Figure().subplots())):
        assert (ax.get_ylabel(), ax.get_yscale()) == ("gap to the optimum", "log")
        assert [line.get_ydata()[-1] for line in ax.lines[:2]] == pytest.approx([0.5, 0.1])


def test_a_problem_without_an_optimum_leaves_the_others_their_gap():
    results = gdlab.Results(stored([run(l2=1), run(l2=2, optimum=np.nan)]))
    ax = results.plot(y="gap", ax=Figure().subplots())
    assert ax.get_ylabel() == "gap to the optimum"
    assert ax.get_legend().get_texts()[-1].get_text() == "not drawn, with no gap: gd: l2=2"
