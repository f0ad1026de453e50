"""Budgets in passes, and a tolerance on the gap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import gdlab
from gdlab.engine.budget import steps_for_passes, whole_steps
from gdlab.engine.sampling import Sampler
from tests import plain
from tests.plain import close

X, Y = plain.sample()


@given(
    st.integers(0, 400).map(lambda k: k / 40),
    st.integers(1, 50),
    st.integers(1, 50),
    st.sampled_from(["reshuffle", "replacement"]),
)
def test_the_steps_are_the_fewest_that_spend_the_passes(passes, n, size, sampling):
    sampler = Sampler(n, min(size, n), sampling, 0)
    full = sampler.sampling.full_batches
    steps = whole_steps(steps_for_passes(passes, n, sampler.batch_size, full), "passes")
    rows_read = np.r_[0, np.cumsum((sampler.batches(0, steps + 1) < n).sum(axis=1))]
    assert steps == np.argmax(rows_read >= passes * n - 1e-9)


def tossing(learning_rate, chance):
    def step(state, turn):
        spent = jnp.where(jax.random.uniform(turn.key) < chance, 1.0, 0.0)
        return gdlab.Step(turn.weights - learning_rate * turn.gradient, extra_passes=spent)

    return gdlab.Method(lambda weights, problem: None, step)


WIDE = plain.sample(400, 300, density=0.02)


@pytest.mark.parametrize(
    ("data", "method"),
    [
        ((X, Y), {"use": tossing, "learning_rate": 0.1, "chance": [0.05, 0.5], "batch_size": 7}),
        ((X, Y), {"use": "svrg", "learning_rate": [0.01, 0.1], "inner_steps": [13, 60]}),
        ((X, Y), {"use": "gd", "line_search": "armijo", "learning_rate": [1, 300]}),
        ((X, Y), {"use": "sgd", "batch_size": 7, "sampling": ["reshuffle", "replacement"]}),
        ((sparse.csr_array(WIDE[0]), WIDE[1]), {"use": "svrg", "learning_rate": [0.01, 0.1]}),
    ],
    ids=["coin", "svrg", "search", "sgd", "sparse"],
)
@pytest.mark.slow_after_first
def test_a_run_ends_at_the_first_step_that_has_spent_the_budget(data, method):
    config = {"seeds": 3, "model": {"l2": 0.01}}
    cut = plain.train(data, method, passes=7.3, **config)
    whole = plain.train(data, method, epochs=8, record={"every": 1}, **config).curves
    first = whole[whole["passes"] > 7.3 - 1e-9].groupby("run_id", sort=False, observed=True).first()
    assert cut.runs["step"].tolist() == first["step"].tolist()
    close(cut.runs[["passes", "objective"]], first[["passes", "objective"]])
    assert set(cut.runs["status"]) == {"finished"} and set(cut.runs["budget.passes"]) == {7.3}
    assert (cut.curves.groupby("run_id")["step"].diff().dropna() > 0).all()


def test_a_run_that_spends_fast_still_has_a_curve():
    results = plain.train((X, Y), {"use": "svrg", "inner_steps": 6}, passes=300)
    assert results.runs["step"][0] == 1500 and 12 < len(results.curves) <= 51


def test_a_solver_that_converges_within_the_budget_says_so():
    runs = plain.train((X, Y), {"use": "lbfgs"}, passes=[3, 300], model={"l2": 0.1}).runs
    assert runs["status"].tolist() == ["finished", "converged"]


def test_passes_to_reach_a_gap_rank_those_that_never_do_last():
    rates, model = [0.001, 0.5, 2], {"l2": 0.1}
    config = {"passes": 200, "tolerance": {"gap": 1e-6}, "select": "passes", "model": model}
    results = gdlab.run(config | {"methods": [{"use": "gd", "learning_rate": rates}]}, (X, Y))
    A = plain.with_ones(X)
    least = plain.objective(plain.descend(A, Y, 2, 500, 0.1)[-1], A, Y, 0.1)
    for rate, run in zip(rates, results.runs.itertuples(), strict=True):
        gaps = [plain.objective(w, A, Y, 0.1) - least for w in plain.descend(A, Y, rate, 200, 0.1)]
        reached = np.flatnonzero(np.less(gaps, 1e-6))
        expected = ("converged", reached[0]) if len(reached) else ("finished", 200)
        assert (run.status, run.passes) == expected
    assert results.best()["learning_rate"].tolist() == [2]


@pytest.mark.parametrize("method", ["newton", "lbfgs", "saga"])
@pytest.mark.slow_after_first
def test_a_loose_gap_is_no_stall(method):
    config = {"tolerance": {"gap": 1e-2}, "model": {"l2": 0.01}, "methods": [method]}
    run = gdlab.run(config, (X, Y)).runs.iloc[0]
    assert run["status"] == "converged" and 1e-9 < run["gap"] < 1e-2


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"passes": -1}, "passes: "),
        ({"passes": 1e12}, "passes: .*at most"),
        ({"passes": 3, "epochs": 3}, "passes: give epochs or passes"),
        ({"tolerance": {"gap": 1e-12}, "dtype": "float32"}, "tolerance.gap: .*known only to"),
        ({"tolerance": {"gap": -1}}, "tolerance.gap: "),
        ({"tolerance": {"gap": 1}, "model": {"loss": "squared"}}, "tolerance.gap: .*the optimum"),
    ],
)
def test_a_bad_budget_is_refused(config, words):
    with pytest.raises(gdlab.InputError, match=words):
        gdlab.run({"methods": ["gd"]} | config, (X, Y))


def test_an_override_replaces_the_other_budgets():
    config = {"epochs": 9, "gap": False, "methods": [{"use": "gd", "learning_rate": 0.1}]}
    assert gdlab.run(config, (X, Y), overrides=["passes=2"]).runs["step"].tolist() == [2]
