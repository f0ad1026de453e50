"""The shipped studies against published values. Each config is trained once for all tests."""

import re
from functools import cache

import numpy as np
import pytest
from pytest import approx

from experiments import gallery
from experiments.reproduce import REPRODUCTIONS, papers
from experiments.reproduce.__main__ import main
from experiments.reproduce.drawing import blank_figure
from experiments.reproduce.studies import CONFIGS, first_runs, path, study

pytestmark = pytest.mark.slow

ON_PUBLIC_DATA = {"papers/reshuffling", "papers/variance-reduction", "papers/importance"}
SHIPPED = {p.relative_to(CONFIGS).with_suffix("").as_posix() for p in CONFIGS.rglob("*.yaml")}


@cache
def printed(name):
    """Our numbers, as the command prints them."""
    with blank_figure() as figure:
        findings = REPRODUCTIONS[name].make(figure)
    assert figure.axes and all(ax.has_data() for ax in figure.axes)
    return {finding.what: finding.ours for finding in findings}


def shorten(monkeypatch, *overrides):
    monkeypatch.setattr(papers, "study", lambda config: study(config, *overrides))


@pytest.mark.parametrize("config", sorted(SHIPPED - ON_PUBLIC_DATA))
def test_every_shipped_config_runs(config):
    runs = study(config).runs
    assert (runs["step"] > 0).all()
    assert np.isfinite(runs["objective"]).all()


def test_the_tutorial():
    ours = printed("tutorial")
    assert [ours[f"P(fruit), {article}"] for article in "ABCDET"] == approx(
        [
            0.942675824101,
            0.967704535302,
            0.645656306226,
            0.026596993577,
            0.119202922022,
            0.167981614866,
        ],
        abs=1e-10,
    )
    assert ours["prediction for T"] == 0
    assert ours["loss of T under label 0"] == approx(0.183900740888, abs=1e-10)
    assert ours["loss of T under label 1"] == approx(1.78390074089, abs=1e-10)
    assert ours["new weight, apple"] == approx(0.362591011897, abs=1e-10)


def test_fixed_steps_crawl_or_bounce():
    ours = printed("step-sizes")
    fixed = min(ours["final gap, too small"], ours["final gap, too large"])
    assert ours["final gap, proportional"] < fixed / 10
    rises = study("lecture/step-sizes").curves.groupby("run_id", observed=True)["gap"].diff() > 0
    runs = first_runs(study("lecture/step-sizes"))["run_id"]
    assert set(study("lecture/step-sizes").curves["run_id"][rises]) == {runs["too large"]}


def test_sgd_is_ahead_at_equal_cost_and_gd_in_the_end():
    late, early, sgd = printed("gd-and-sgd").values()
    assert late < sgd < early


def test_every_start_ends_in_the_one_valley():
    assert printed("single-valley")["spread of the final weights, 8 starts"] < 1e-10


def test_only_sgd_leaves_the_local_valley():
    gd, sgd, escaped = printed("local-valley").values()
    assert gd > 0.24
    # At w = ln 7 the rows at x = 20 cost 1 together, and the other eight 7/8.
    assert sgd == approx((1 + 7 / 8) / 10, abs=1e-3)
    assert escaped > 0.9


def test_squared_error_is_harder_to_minimise():
    cross_entropy, squared = printed("squared-error").values()
    assert 0 < 5 * cross_entropy < squared


def test_the_pocket_keeps_the_best_of_pla_on_digits():
    results = study("lecture/digits")
    pla = results.curves[results.curves["run_id"] == first_runs(results)["run_id"]["pla"]]
    assert printed("digits")["pocket, training error"] == approx(1 - pla["accuracy"].max())


# In the random exercises, each margin is about three standard errors over 1,000 targets.
def test_homework_pla_updates():
    ours = printed("homework-pla")
    assert study("homework/pla").runs.groupby("n").size().to_dict() == {10: 1000, 100: 1000}
    assert ours["N = 10, targets cut off unsolved"] == 0
    assert ours["N = 100, targets cut off unsolved"] <= 5
    assert ours["N = 10, median updates"] == approx(5, abs=1)
    assert ours["N = 100, median updates"] == approx(60, abs=7)
    assert ours["N = 10, mean updates"] == approx(10, abs=2)
    assert ours["N = 100, mean updates"] == approx(110, abs=25)


def test_homework_pla_disagreement():
    ours = printed("homework-pla")
    assert ours["N = 10, mean disagreement"] == approx(0.109, abs=0.009)
    assert ours["N = 100, mean disagreement"] == approx(0.0135, abs=0.0012)


def test_homework_least_squares():
    assert list(printed("homework-least-squares").values()) == approx([0.0395, 0.0487], abs=0.003)


def test_homework_sgd():
    loss, loss_deviation, epochs, epochs_deviation = printed("homework-sgd").values()
    assert loss == approx(0.102, abs=0.002)
    assert epochs == approx(341, abs=5)
    assert epochs_deviation == approx(46, abs=6)
    # Our 1,000 test rows add noise of their own to each target's loss.
    assert 0.011 < loss_deviation < 0.015


def test_homework_surface():
    expected = [10, 0.04473629039778207, 0.023958714099141746]
    assert list(printed("homework-surface").values()) == approx(expected, abs=1e-13)


@pytest.mark.parametrize(
    ("rate", "last_rise", "loss"),
    [(4, 0, 6.24126e-3), (8, 15, 3.06572e-3), (16, 12, 1.43363e-3), (32, 12, 1.11028e-4)],
)
def test_large_steps(rate, last_rise, loss):
    ours = printed("large-steps")
    assert ours[f"η = {rate}, last rise at step"] == last_rise
    assert ours[f"η = {rate}, loss at step 1,024"] == approx(loss, rel=1e-5)
    assert ours[f"η = {rate}, η·t·loss at 2^18"] == approx(25, rel=0.03 if rate == 32 else 0.003)


def test_implicit_bias():
    ours, results = printed("implicit-bias"), study("papers/implicit-bias")
    runs = first_runs(results, "n")
    assert runs["learning_rate"][4] == approx(1 / 8)
    assert ours["t·loss, support vectors alone"] == approx(4, rel=1e-3)
    assert ours["power of t in the loss"] == approx(-1, abs=0.01)
    assert [ours[f"growth of w{k} per ln t"] for k in (1, 2)] == approx([0.5, 0.5], abs=0.05)

    t = results.curves["step"].unique()
    weights, t = path(results, runs["run_id"][10])[t >= 1000], t[t >= 1000]
    # The rest tends to the r with η exp(-x·r) = 1/8, the dual weight of each support vector x.
    limit = np.log(8 * runs["learning_rate"][10]) / 2
    distance = np.linalg.norm(weights - 0.5 * np.log(t)[:, None] - limit, axis=1)
    assert (np.diff(distance) < 0).all() and distance[-1] < 0.3
    angle = np.abs(np.arctan2(weights[:, 1], weights[:, 0]) - np.pi / 4)
    assert (np.diff(angle * np.log(t)) < 0).all()


def test_random_reshuffling(public_data, monkeypatch):
    public_data("w8a")
    shorten(monkeypatch, "seeds=1")
    minimum, least, greatest, shuffle_once, replacement = printed("reshuffling").values()
    assert minimum == approx(0.21370563238749, abs=1e-13)
    assert 1e-10 < least < 3e-9 and 3e-8 < greatest < 4e-7
    assert 1e-8 < shuffle_once < 4e-8
    assert 1e-6 < replacement < 6e-6


def test_the_batch_smoothness_of_w8a(public_data):
    public_data("w8a")
    method = "methods=[{use: sgd, batch_size: 512, learning_rate: 1/Lb}]"
    runs = study("papers/reshuffling", method, "steps=0", "seeds=1", "gap=false").runs
    assert 1 / runs["learning_rate"].item() == approx(0.717978, abs=1e-6)


def test_variance_reduction_on_a9a(public_data, monkeypatch):
    public_data("a9a")
    fifteen_passes = ("seeds=1", "epochs=15", "methods.2.epochs=5")
    shorten(monkeypatch, *fifteen_passes)
    minimum, gd, sgd, svrg, saga = printed("variance-reduction").values()
    assert minimum == approx(0.3233795824648, abs=1e-12)
    assert min(gd, sgd) > 1e-3 and svrg < 3e-4 and saga < 1e-6
    passes = study("papers/variance-reduction", *fifteen_passes).runs["passes"]
    assert passes.tolist() == approx([15] * 4)


def test_the_command_prints_both_numbers_and_draws(tmp_path, capsys):
    main(["tutorial", "--out", str(tmp_path)])
    assert re.search(r"0\.167981615 +0\.17 ", capsys.readouterr().out)
    assert {file.name for file in tmp_path.iterdir()} == {"tutorial.png", "tutorial.pdf"}


def test_by_default_the_command_skips_what_needs_a_file(tmp_path, monkeypatch, capsys):
    ran = []
    monkeypatch.setenv("GDLAB_DATA", str(tmp_path))
    monkeypatch.setattr(
        "experiments.reproduce.__main__.reproduce", lambda name, _: ran.append(name)
    )
    (tmp_path / "a9a").touch()
    main(["--out", str(tmp_path)])
    assert set(REPRODUCTIONS) - set(ran) == {"usps", "reshuffling"}
    assert "Skipped reshuffling" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "said"), [("tutorail", "'tutorial'"), ("usps", "features.train")])
def test_the_command_refuses_before_running(name, said, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GDLAB_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main(["tutorial", name, "--out", str(tmp_path)])
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_gallery_shows_each_of_its_figures_and_they_are_small():
    made = [*gallery.FROM_REPRODUCTIONS, *(n for f in gallery.FROM_REPORTS.values() for n in f)]
    page = (gallery.FIGURES.parent / "gallery.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\(figures/([\w-]+)\.png\)", page)) == set(made)
    assert all((gallery.FIGURES / f"{name}.png").stat().st_size < 100_000 for name in made)


def test_importance_sampling_beats_uniform_sampling_on_w8a(public_data):
    public_data("w8a")
    gaps = study("papers/importance", "seeds=2").runs.groupby("method")["gap"]
    assert gaps.max()["importance"] < gaps.min()["uniform"] / 50
