"""What the optimum adds to the tables, through `gdlab.run`."""

import signal

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import gdlab
from gdlab.optimum import newton
from gdlab.study import driving
from gdlab.study.judging import optima
from tests import plain

X, Y = plain.sample()
GD = {"model": {"l2": [0.1, 0.01]}, "steps": 300, "methods": [{"use": "gd"}]}


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_: pytest.fail(f"{name} was called"))


def errors_of(results):
    return results.weights["standard_error"].to_numpy()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_gaps_are_objectives_less_the_optimum_and_within_its_bound(dtype):
    results = gdlab.run(GD | {"dtype": dtype}, data=(X, Y))
    for at, run in results.runs.iterrows():
        best = plain.descend(plain.with_ones(X), Y, 2, 3000, run["l2"])[-1]
        least = plain.objective(best, plain.with_ones(X), Y, run["l2"])
        assert abs(run["optimum"] - least) < 1e-15
        assert run["optimum_distance"] == pytest.approx(np.linalg.norm(best))
        assert run["optimum_error"] < 200 * np.finfo(dtype).eps
        curve = plain.curve_of(results, at)
        assert np.abs(curve["objective"] - least - curve["gap"]).max() <= run["optimum_error"]
        assert curve["gap"].min() >= 0 and curve["gap"].iloc[-1] == run["gap"]


@pytest.mark.slow
def test_each_fold_and_the_refit_have_their_own_optimum():
    config = {"data": {"folds": 3, "standardize": True}, "model": {"l2": [0.1, 0.01]}}
    runs = gdlab.run(config, data=(X * 50 + 9, Y)).runs
    assert runs["optimum"].nunique() == len(runs) == 7
    assert ((runs["objective"] - runs["optimum"]).abs() < 1e-12).all()


def test_stored_runs_get_their_gap_without_training_and_then_nothing_is_solved(
    tmp_path, monkeypatch
):
    config, options = GD | {"model": {"l2": [0, 0.1]}}, {"out": tmp_path, "report": False}
    data = X, X[:, 0] > 0
    fresh = gdlab.run(config, data)
    assert gdlab.run(config | {"gap": False}, data, **options).curves["gap"].isna().all()
    forbid(monkeypatch, driving, "TileTraining")
    later = gdlab.run(config, data, **options)
    forbid(monkeypatch, newton, "newton_step")
    for results in (later, gdlab.run(config, data, **options), gdlab.load(tmp_path)):
        pd.testing.assert_series_equal(results.curves["gap"], fresh.curves["gap"])
        assert results.manifest["notes"] == fresh.manifest["notes"]
        assert "completely separated" in results.manifest["notes"][0]


@pytest.mark.parametrize("gap", [True, False])
@pytest.mark.slow_after_first
def test_separated_data_has_no_minimiser_except_for_the_perceptron(gap):
    methods = [{"use": "gd", "tolerance": 0.1}, {"use": "gd"}, {"use": "pla"}]
    results = gdlab.run({"steps": 2000, "gap": gap, "methods": methods}, data=(X, X[:, 0] > 0))
    assert results.runs["status"].tolist() == ["no_minimiser", "finished", "converged"]
    assert (results.runs["gap"] == results.runs["objective"]).all() == gap


@pytest.mark.parametrize("gap", [True, False])
def test_with_one_class_the_intercept_has_no_limit_despite_l2(gap):
    results = gdlab.run(GD | {"tolerance": 0.1, "gap": gap}, data=(X, np.ones(len(X))))
    assert set(results.runs["status"]) == {"no_minimiser"}
    assert "The intercept has no limit" in results.manifest["notes"][0]


def own_loss(scores, labels):
    return (scores - labels) ** 2


def bowl(w):
    return w @ w


@pytest.mark.parametrize(
    "model", [{"loss": "squared"}, {"loss": own_loss}, {"objective": bowl, "init": [1, 2]}]
)
def test_without_convexity_the_gap_is_empty_and_polyak_is_refused(model, monkeypatch):
    config = {"model": model, "steps": 0, "methods": [{"use": "gd", "learning_rate": 0.1}]}
    data = None if "objective" in model else (X, Y)
    results = gdlab.run(config, data)
    assert results.curves["gap"].isna().all() and "convex" in results.summary()
    forbid(monkeypatch, driving, "TileTraining")
    with pytest.raises(gdlab.InputError, match="needs the optimum, but .* convex"):
        gdlab.run(config | {"methods": [{"use": "polyak"}]}, data)


def test_polyak_gets_the_optimum_without_gaps():
    config = GD | {"methods": [{"use": "polyak"}], "gap": False}
    runs = gdlab.run(config, (X, Y)).runs
    assert runs["gap"].isna().all() and (runs["grad_norm"] < 1e-6).all()


def test_out_of_time_the_gap_is_empty_until_the_next_command(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(optima, "Deadline", lambda _, stop, real=optima.Deadline: real(0, stop))
        results = gdlab.run(GD, (X, Y), out=tmp_path, report=False)
    assert results.runs["gap"].isna().all() and "time allowed" in results.manifest["notes"][0]
    results = gdlab.run(GD, (X, Y), out=tmp_path, report=False)
    assert results.runs["gap"].notna().all() and not results.manifest["notes"]


def test_ctrl_c_ends_the_solve_and_keeps_the_trained_runs(tmp_path, monkeypatch):
    steps = []

    def interrupted(*arguments, step=newton.newton_step):
        steps.append(signal.raise_signal(signal.SIGINT))
        return step(*arguments)

    monkeypatch.setattr(newton, "newton_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gdlab.run(GD, (X, Y), out=tmp_path, report=False)
    assert len(steps) == 1
    assert gdlab.load(tmp_path).runs["status"].tolist() == ["finished"] * 2


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("standardize", [False, True])
def test_standard_errors_and_odds_ratios_agree_with_statsmodels(standardize, reduction):
    features, repeats = X * [1, 1e5, 1e-3, 1] + [0, 0, 0, 40], 1 + np.arange(len(X)) % 3
    config = {"data": {"standardize": standardize}, "model": {"reduction": reduction}}
    results = gdlab.run(config, (features, Y), row_weights=repeats)
    rows = np.repeat(np.arange(len(X)), repeats)
    fit = sm.Logit(Y[rows], plain.with_ones(features[rows])).fit(disp=False)
    plain.close(errors_of(results), fit.bse, 1e-7)
    with np.errstate(over="ignore"):
        plain.close(results.weights["odds_ratio"], np.exp(fit.params), 1e-5)


def test_softmax_errors_are_of_contrasts_with_the_first_class():
    features, labels = plain.sample(200, classes=3)
    results = gdlab.run({"data": {"standardize": True}}, (features + 3, labels))
    fit = sm.MNLogit(labels, plain.with_ones(features + 3)).fit(disp=False)
    errors = errors_of(results).reshape(3, -1)
    plain.close(errors[1:].T, fit.bse, 1e-7)
    assert np.isnan(errors[0]).all() and results.weights["odds_ratio"].isna().all()


def test_collinear_columns_alone_have_no_standard_error():
    errors = errors_of(gdlab.run({}, (np.c_[X[:, :3], 3 * X[:, 0]], Y)))
    fit = sm.Logit(Y, plain.with_ones(X[:, :3])).fit(disp=False)
    plain.close(errors, np.r_[fit.bse[0], np.nan, fit.bse[2:], np.nan], 1e-7)


def test_a_penalised_or_unfinished_run_has_no_standard_error():
    results = gdlab.run(GD | {"model": {"l2": [0, 0.1]}, "steps": 5}, (X, Y))
    assert np.isnan(errors_of(results)).all() and results.weights["odds_ratio"].notna().all()
