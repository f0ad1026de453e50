"""Advice on the step size needs evidence."""

import jax.numpy as jnp
import optax
import pytest

import gdlab
from gdlab.report.advice import notes
from gdlab.results.selection import Ranking
from tests.plain import sample
from tests.synthetic import run, stored


def faulty(learning_rate):
    """Its seventh update is a NaN."""
    spoilt = optax.scale_by_schedule(lambda count: jnp.where(count == 6, jnp.nan, 1.0))
    return optax.chain(optax.sgd(learning_rate), spoilt)


@pytest.mark.parametrize("every", [1, 5, 20])
def test_a_nan_from_a_bug_is_placed_and_not_blamed_on_the_step_size(every):
    methods = [{"use": faulty, "learning_rate": 1e-6}]
    results = gdlab.run({"steps": 20, "record": {"every": every}, "methods": methods}, sample())
    with pytest.raises(gdlab.InputError) as refusal:
        results.predict(sample()[0])
    for text in (" ".join(results.summary().split()), str(refusal.value)):
        assert "at step 7." in text and "JAX_DEBUG_NANS=1" in text and "smaller" not in text


@pytest.mark.parametrize("record", [1, 50])
def test_an_overflow_from_a_long_step_is_blamed_on_it(record):
    methods = [{"use": "gd", "learning_rate": 1e3}]
    results = gdlab.run({"model": {"l2": 1e3}, "record": record, "methods": methods}, sample())
    (note,) = notes(Ranking(results.stored))
    assert "overflowed between steps" in note and note.endswith("a smaller learning_rate.")


@pytest.mark.parametrize(("rise", "advised"), [(1.7e-16, False), (0.05, True)])
def test_rounding_is_not_going_up_and_down(rise, advised):
    results = stored([run(final=0.2, status="converged", learning_rate=0.1)])
    results.tables["curves"].loc[5:, "objective"] = [0.5, 0.5 + rise] * 3
    (note,) = notes(Ranking(results))
    assert ("up and down" in note) == advised


def test_a_run_that_stands_still_is_not_advised_more_epochs():
    results = stored([run(final=0.2)])
    assert "more epochs" in notes(Ranking(results))[0]
    results.tables["curves"].loc[3:, "objective"] = 0.5
    assert "more epochs" not in notes(Ranking(results))[0]


def test_the_step_sizes_that_made_things_worse_are_named():
    finals = {1: 0.1, 2: 0.01, 3: 0.1, 4: 5, 5: 9}
    rows = [run(final=f, learning_rate=r, data__name=n) for n in "ab" for r, f in finals.items()]
    note = notes(Ranking(stored(rows[:8] + rows[9:])))[0]
    assert "gd at learning_rate=4 and above on a; gd at learning_rate=5 on b." in note


def test_a_climb_in_tiny_steps_is_not_blamed_on_their_size():
    (note,) = notes(Ranking(stored([run(final=1.1, learning_rate=1e-6)])))
    assert note.endswith("than at the start: gd at learning_rate=1e-6.")
