"""The stochastic baselines, held to the guards of tests/engine/test_no_cliffs.py."""

import pytest

from tests.engine import test_no_cliffs as guards
from tests.engine.test_no_cliffs import unscored  # noqa: F401

LAZY = ["loopless_svrg", "sarah", "page"]


@pytest.fixture(autouse=True)
def known_to_the_guards(monkeypatch):
    entries = {name: {"use": name} for name in [*LAZY, "loopless_katyusha"]}
    monkeypatch.setattr(guards, "METHODS", entries)


@pytest.mark.parametrize("name", LAZY)
@pytest.mark.parametrize(("size", "runs"), [(1, 8), (4, 1)])
@pytest.mark.slow
def test_a_sparse_step_visits_no_more_than_its_entries(monkeypatch, name, size, runs):
    guards.test_a_sparse_step_visits_no_more_than_its_entries(monkeypatch, name, size, runs)


@pytest.mark.parametrize("name", [*LAZY, "loopless_katyusha"])
@pytest.mark.parametrize("kind", guards.DATA)
@pytest.mark.slow
def test_a_lone_runs_small_steps_are_one_kernel(monkeypatch, name, kind):
    guards.test_a_lone_runs_small_steps_are_one_kernel(monkeypatch, name, kind)


@pytest.mark.parametrize("name", ["loopless_svrg", "page", "loopless_katyusha"])
@pytest.mark.parametrize("kind", guards.DATA)
@pytest.mark.slow
def test_no_step_takes_a_pass_that_it_does_not_count(monkeypatch, name, kind):
    method = {"use": name, "p": [0.01, 0.03]}
    guards.test_no_step_takes_a_pass_that_it_does_not_count(monkeypatch, kind, method)
