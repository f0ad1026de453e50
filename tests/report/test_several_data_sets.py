import re

import pytest

from gdlab import Results
from gdlab.report import page
from gdlab.report.advice import notes
from gdlab.results.selection import Ranking
from tests.synthetic import run, stored

NAMES = ["ant", "bee", "cat", "dog", "eel"]
METHODS = ["sgd", "saga", "svrg"]


@pytest.fixture
def study():
    """The middle step size wins, but for svrg on eel, the last of fifteen winners."""
    return stored(
        run(
            method,
            1e-5 * (1 / rate if (method, name) == ("svrg", "eel") else 1 + abs(rate - 2)),
            learning_rate=rate,
            data__name=name,
            data__standardize=name == "bee",
        )
        for name in NAMES
        for method in METHODS
        for rate in (1, 2, 3)
    )


def test_every_winner_is_checked_for_the_edge_of_its_grid(study):
    (note,) = notes(Ranking(study))
    assert "learning_rate for svrg (eel) is at the edge of its grid: the largest" in note


def test_every_winner_is_shown_with_its_data_set(study):
    results, winners = Results(study), [[name, method] for name in NAMES for method in METHODS]
    assert results.best()[["data", "method"]].to_numpy().tolist() == winners
    assert re.findall(r"^  (\w+) +(\w+) +[23] ", results.summary(), re.M) == [
        tuple(winner) for winner in winners
    ]
    assert re.findall(r"^Data \d: +(\w+)\.", results.summary(), re.M) == NAMES


def test_every_data_set_has_its_figures(study):
    pictures = page._pictures(Ranking(study), said := [])
    drawn = [(picture.name, picture.figure.get_suptitle()) for picture in pictures]
    assert drawn[:-1] == [(kind, n) for n in NAMES for kind in ("convergence_passes", "step_size")]
    assert not said


def test_every_data_set_that_is_far_from_its_optimum_is_named():
    said = " ".join(notes(Ranking(stored(run(final=0.2, data__name=name) for name in NAMES))))
    assert all(name in said for name in NAMES)


def test_a_setting_is_never_blank_and_its_formula_is_rounded():
    rows = [run(learning_rate="0.31622776601684/L") | {"learning_rate": 0.158}, run("newton")]
    lines = [line.split()[:3] for line in Results(stored(rows)).summary().splitlines()]
    assert ["gd", "learning_rate=0.3162/L", "0.158"] in lines
    assert ["newton", "(the", "only"] in lines
    unset = Results(stored([run("newton"), run("newton", data__features=["a"])]))
    assert unset.best()["setting"].tolist() == ["data.features unset", "data.features=['a']"]
