"""An optimum that runs out of time carries on in the next command."""

import numpy as np
import pytest
from scipy import sparse

import gdlab
from gdlab.optimum.answers import OutOfTime
from gdlab.results import store
from gdlab.study.judging import optima
from tests.plain import sample

X, Y = sample(120, 2000, density=0.02, classes=3)
DATA = sparse.csr_array(X), Y
CONFIG = {"model": {"l2": 1e-5}, "steps": 0, "methods": [{"use": "gd", "learning_rate": 1}]}


@pytest.fixture
def budgets(monkeypatch):
    """Makes the seconds allowed a count of products, and lists each solve's count."""
    given = []

    class Counting:
        def __init__(self, seconds, stop):
            self.left = seconds
            given.append(seconds)

        def check(self):
            self.left -= 1
            if self.left < 0:
                raise OutOfTime

    monkeypatch.setattr(optima, "Deadline", Counting)
    return given


def until_filled(config, data, folder, monkeypatch, products):
    """Repeats the command until it has the gap, and returns that and the optimum of one solve."""
    monkeypatch.setenv("GDLAB_OPTIMUM_SECONDS", "1e9")
    expected = gdlab.run(config, data).runs["optimum"]
    monkeypatch.setenv("GDLAB_OPTIMUM_SECONDS", str(products))
    for _ in range(30):
        results = gdlab.run(config, data, out=folder, report=False)
        if results.runs["gap"].notna().all():
            break
        assert "carries on" in results.manifest["notes"][0]
    np.testing.assert_allclose(results.runs["optimum"], expected, rtol=1e-10)
    assert results.curves["gap"].notna().all() and not results.manifest["notes"]
    with store.Folder(folder) as kept:
        assert not kept.checkpoint_keys()


@pytest.mark.parametrize("model", [{"l2": 1e-5}, {"l2": [1e-3, 1e-5]}])
@pytest.mark.slow_after_first
def test_commands_that_are_each_too_short_fill_the_gap_between_them(
    model, budgets, tmp_path, monkeypatch
):
    until_filled(CONFIG | {"model": model}, DATA, tmp_path, monkeypatch, 100)
    assert len(budgets) > 2 and budgets[1:3] == [100, 100]


@pytest.mark.parametrize("model", [{"l2": 0.01}, {"l2": 0.01, "loss": "hinge"}])
def test_a_time_too_short_for_one_step_is_doubled(model, budgets, tmp_path, monkeypatch):
    until_filled(CONFIG | {"model": model}, sample(), tmp_path, monkeypatch, 1)
    assert budgets[1:4] == [1, 2, 4]


def test_polyak_gets_its_optimum_in_the_end(budgets, tmp_path, monkeypatch):
    monkeypatch.setenv("GDLAB_OPTIMUM_SECONDS", "10")
    config = {"model": {"l2": 0.01}, "steps": 200, "methods": [{"use": "polyak"}]}
    for _ in range(30):
        try:
            results = gdlab.run(config, sample(), out=tmp_path, report=False)
            break
        except gdlab.InputError as error:
            assert "carries on" in str(error)
    assert len(budgets) > 1 and results.runs["gap"][0] < 1e-10
