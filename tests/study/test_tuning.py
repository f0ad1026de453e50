"""`learning_rate: tune`."""

import numpy as np
import pytest

import gdlab
from gdlab.study import driving
from tests import plain

X, Y = plain.sample()
A = plain.with_ones(X)


def scaled(learning_rate, factor):
    return gdlab.methods.gd(learning_rate * factor)


def study(rate, factor, **more):
    method = {"use": scaled, "learning_rate": rate, "factor": factor}
    return {"steps": 5, "model": {"l2": 0.05}, "methods": [method]} | more


def best_rate(l2):
    rates = 2.0 ** np.arange(-10, 8)
    ends = [plain.objective(plain.descend(A, Y, rate, 5, l2)[-1], A, Y, l2) for rate in rates]
    return rates[np.argmin(ends)]


@pytest.mark.parametrize(("power", "count"), [(0, 8), (-9, 16), (17, 24)])
def test_the_grid_widens_until_its_winner_is_inside(power, count):
    results = gdlab.run(study("tune", 2.0**power), (X, Y))
    powers, (best,) = (
        np.log2(np.sort(results.runs["learning_rate"])),
        results.best()["learning_rate"],
    )
    assert best * 2.0**power == best_rate(0.05) and powers[0] < np.log2(best) < powers[-1]
    assert np.diff(powers).tolist() == [1] * (count - 1)
    assert "edge" not in results.summary()


def test_each_problem_has_a_grid_of_its_own():
    results = gdlab.run(study("tune", 2.0**-5, model={"l2": [0.01, 30]}), (X, Y))
    assert (results.best()["learning_rate"] / 32).tolist() == [best_rate(0.01), best_rate(30)]
    gentle, steep = results.runs.groupby("l2")["learning_rate"].max()
    assert gentle > 16 * steep


def test_its_runs_are_ordinary_runs_and_a_second_call_trains_nothing(tmp_path, monkeypatch):
    first = gdlab.run(study("tune", 2.0**-9), (X, Y), out=tmp_path, report=False)
    monkeypatch.setattr(driving, "TileTraining", None)
    again = gdlab.run(study("tune", 2.0**-9), (X, Y), out=tmp_path, report=False)
    assert again.runs.equals(first.runs)
    loaded = gdlab.load(tmp_path)
    assert len(loaded.manifest["last_command"]["setting_id"]) == 16
    assert loaded.best().equals(first.best())
    listed = study(first.runs["learning_rate"].tolist(), 2.0**-9)
    assert gdlab.run(listed, (X, Y), out=tmp_path, report=False).runs.equals(first.runs)


def test_a_listed_rate_that_the_grid_reaches_is_one_run():
    runs = gdlab.run(study(["tune", 4, 1024], 2.0**-9), (X, Y)).runs
    assert runs["learning_rate"].is_unique and len(runs) == 16


def test_it_gives_up_with_a_message_where_no_rate_is_best(tmp_path):
    results = gdlab.run(study("tune", 0), (X, Y), out=tmp_path, report=False)
    assert len(results.runs) == 40
    for each in results, gdlab.load(tmp_path):
        assert "found no best step size for" in " ".join(each.summary().split())


@pytest.mark.slow
def test_folds_choose_the_rate_and_the_winner_is_refitted():
    results = gdlab.run(study("tune", 2.0**-9, data={"folds": 3}), (X, Y))
    runs = results.runs
    means = runs[runs["fold"].notna()].groupby("learning_rate")["test_loss"].mean()
    assert runs["learning_rate"][runs["fold"].isna()].tolist() == [means.idxmin()]
    assert means.index[0] < means.idxmin() < means.index[-1]


@pytest.mark.slow
def test_built_in_and_optax_methods_are_tuned_for_passes_to_a_gap():
    methods = [{"use": use, "learning_rate": "tune"} for use in ("saga", "optax.adam")]
    config = {"model": {"l2": 0.05}, "tolerance": {"gap": 1e-5}, "select": "passes"}
    results = gdlab.run(config | {"methods": methods, "seeds": 2}, (X, Y))
    for best in results.best().itertuples():
        own = results.runs[results.runs["method"] == best.method]
        needed = own["passes"].where(own["status"] == "converged", np.inf)
        needed = needed.groupby(own["learning_rate"]).mean()
        assert needed[best.learning_rate] == needed.min() < min(needed.iloc[[0, -1]])


def test_a_method_without_a_step_size_is_refused():
    with pytest.raises(gdlab.InputError, match="methods.0.learning_rate"):
        gdlab.run({"methods": [{"use": "newton", "learning_rate": "tune"}]}, (X, Y))
    with pytest.raises(gdlab.InputError, match="one run"):
        gdlab.LogisticRegression(method="gd", learning_rate="tune").fit(X, Y)
