"""Of the settings that reach the optimum, the first to get there wins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdlab import Results
from tests.synthetic import run, stored


def race(decays, noise, select, **options):
    """Gaps fall by these factors a step down to 1e-15, the optimum's error, and end in noise."""
    rows = [run(learning_rate=i + 1, last_step=40, **options) for i in range(len(decays))]
    results = stored([row | {"optimum_error": 1e-15} for row in rows], select=select)
    runs, curves = results.tables["runs"], results.tables["curves"]
    gaps = np.array(decays)[:, None] ** np.arange(41)
    gaps = np.where(gaps < 1e-15, 2.0**-54 * np.array(noise)[:, None], gaps)
    for table, gap in ((curves, gaps.ravel()), (runs, gaps[:, -1])):
        table["objective"], table["gap"] = 0.3 + gap, gap + 0 * table["gap"]
    if runs["optimum"].hasnans:
        runs["optimum_error"] = np.nan
    return Results(results)


@settings(max_examples=25)
@given(
    st.permutations([0.9, 0.3, 0.21, 0.2]),
    st.lists(st.integers(0, 6), min_size=4, max_size=4),
    st.sampled_from([None, "gap", "passes", "step"]),
    st.sampled_from([0.3, np.nan]),
)
def test_rounding_never_picks_the_winner(decays, noise, select, optimum):
    best = race(decays, noise, select, optimum=optimum).best()
    assert best["learning_rate"].tolist() == [1 + np.argmin(decays)]


def test_the_table_says_when_the_winner_got_there():
    steps = np.ceil(np.log(1e-15) / np.log(0.2))
    assert race([0.3, 0.2], [0, 3], None).best()["passes_to_optimum"].tolist() == [steps / 2]


@pytest.mark.parametrize("select", ["passes", "step"])
def test_a_small_budget_does_not_win_a_race_that_it_never_finished(select):
    rows = [run(learning_rate=1, last_step=2), run(final=0.01, learning_rate=2)]
    assert Results(stored(rows, select=select)).best()["learning_rate"].tolist() == [2]
    rows += [run(status="converged", learning_rate=r, last_step=12 - r) for r in (3, 4)]
    assert Results(stored(rows, select=select)).best()["learning_rate"].tolist() == [4]
