"""Ranking by what runs needed to meet a tolerance."""

import numpy as np
import pytest

import gdlab
from gdlab.report import sweeps
from gdlab.results.selection import Ranking
from tests import plain


@pytest.fixture(scope="module")
def results():
    fast = {"use": "gd", "name": "fast", "learning_rate": [0.01, 1, 2]}
    slow = {"use": "gd", "name": "slow", "learning_rate": 0.001}
    config = {"passes": 200, "tolerance": 1e-5, "select": "passes", "model": {"l2": 0.1}}
    return gdlab.run(config | {"methods": [fast, slow]}, plain.sample())


def test_a_method_that_never_arrives_has_no_time(results):
    best = results.best().set_index("method")
    assert best["reached"].tolist() == [1, 0]
    assert best["passes"]["fast"] == results.runs["passes"].min() and np.isnan(
        best["passes"]["slow"]
    )
    assert best["grad_norm"]["slow"] > 1e-5 > best["grad_norm"]["fast"]


def test_the_step_size_figure_draws_the_passes_needed(results):
    ranking = Ranking(results.stored)
    (picture,) = sweeps.step_size(ranking, ranking.settings)
    ax = picture.figure.axes[0]
    never, *needed = ax.get_lines()[0].get_ydata()
    assert ax.get_ylabel() == "passes needed" and never > ax.get_ylim()[1]
    assert needed == results.runs["passes"][1:3].tolist()


def test_a_method_that_stops_by_itself_short_of_the_gap_has_not_arrived():
    config = {"tolerance": {"gap": 1e-8}, "select": "passes", "model": {"l2": 0.1}}
    results = gdlab.run(config | {"methods": ["least_squares", "newton"]}, plain.sample())
    assert results.best()["reached"].tolist() == [0, 1]
    assert Ranking(results.stored).leaders()["series"].tolist() == ["newton"]
