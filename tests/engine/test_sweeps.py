"""Stopping, recording, compiling and cutting up: what must not change a run's numbers."""

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gdlab
from gdlab.engine import devices, loop, recorder, tile_programs, tile_training
from gdlab.engine.sampling import Sampler
from tests import plain
from tests.plain import close, curve_of, descend, sample, train, weights_of, with_ones

X, y = DATA = sample()
A = with_ones(X)


def test_an_overflow_is_diverged_and_disturbs_no_other_run():
    config = {"model": {"l2": 1}, "steps": 400}
    sweep = train(DATA, {"use": "gd", "learning_rate": [0.1, 1e3, 0.5]}, **config)
    assert sweep.runs["status"].tolist() == ["finished", "diverged", "finished"]
    objectives = curve_of(sweep, 1)["objective"].to_numpy()
    assert np.isfinite(objectives[:-1]).all() and not np.isfinite(objectives[-1])
    for i, rate in ((0, 0.1), (2, 0.5)):
        alone = train(DATA, {"use": "gd", "learning_rate": rate}, **config)
        assert alone.runs["run_id"][0] == sweep.runs["run_id"][i]
        close(weights_of(sweep, i), weights_of(alone))
        close(curve_of(sweep, i)["objective"], alone.curves["objective"])


@pytest.mark.parametrize("batch_size", [None, 25])
@pytest.mark.parametrize("tolerance", [{"grad_norm": 0.05}, {"objective": 0.52}, {"move": 0.03}])
@pytest.mark.slow_after_first
def test_a_run_stops_at_the_first_epoch_that_meets_its_tolerance(batch_size, tolerance):
    method = {"use": "gd", "learning_rate": [0.2, 0.5], "batch_size": batch_size}
    results = train(DATA, method, tolerance=tolerance, epochs=300, record=2)
    ((name, limit),) = tolerance.items()
    epoch = 3 if batch_size else 1
    batches = batch_size and Sampler(60, 25, "reshuffle", 0).batches(0, 900)
    for i, run in results.runs.iterrows():
        path = descend(A, y, run["learning_rate"], 300 * epoch, 0, batches, 60 / epoch)[::epoch]
        measures = {
            "grad_norm": [np.linalg.norm(plain.gradient(w, A, y)) for w in path[1:]],
            "objective": [plain.objective(w, A, y) for w in path[1:]],
            "move": np.linalg.norm(np.diff(path, axis=0), axis=1),
        }[name]
        epochs = 1 + np.flatnonzero(np.less(measures, limit))[0]
        assert run["status"] == "converged"
        assert curve_of(results, i)["step"].tolist() == [0, epochs * epoch]
        close(weights_of(results, i), path[epochs])


def test_a_tolerance_met_by_the_last_step_counts():
    method, tolerance = {"use": "gd", "learning_rate": 1}, {"grad_norm": 0.03}
    needed = train(DATA, method, tolerance=tolerance).runs["step"][0]
    runs = train(DATA, method, tolerance=tolerance, steps=[needed - 1, needed]).runs
    assert runs["status"].tolist() == ["finished", "converged"]


@pytest.mark.parametrize(
    ("record", "steps"),
    [
        (4, [0, 5, 10, 15, 20]),
        ({"log": 3}, [0, 1, 4, 20]),
        ({"every": 7}, [0, 7, 14, 20]),
        ({"every": "epoch"}, [0, 6, 12, 18, 20]),
    ],
)
def test_recorded_steps(record, steps):
    results = train(DATA, {"use": "sgd", "batch_size": 10}, steps=20, record=record)
    assert results.curves["step"].tolist() == steps
    close(results.curves["passes"], np.array(steps) / 6)


def test_iterates_are_the_weights_after_exactly_that_many_steps():
    record = {"every": 1, "weights": True}
    results = train(DATA, {"use": "gd", "learning_rate": 0.5}, steps=5000, record=record)
    close(results.iterates["weight"].to_numpy().reshape(-1, 5), descend(A, y, 0.5, 5000))


def test_one_trace_for_a_group_and_none_for_new_numbers(monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(loop, "to_the_stop", chex.assert_max_traces(loop.to_the_stop, n=1))
    tile_programs.tile_programs.cache_clear()
    for scale in (1, 2):
        rates = [f"{scale * c}/sqrt({c} + t)" for c in (0.1, 0.2, 0.3)]
        method = {"use": "optax.sgd", "learning_rate": rates, "momentum": [0, 0.4 * scale]}
        config = {"model": {"l2": [0, 0.1 * scale]}, "seeds": [scale, 7], "epochs": scale}
        assert len(train(DATA, method | {"batch_size": 9}, **config).runs) == 24
    with pytest.raises(AssertionError, match="traced"):
        train(DATA, method | {"batch_size": 10}, **config)


def test_a_number_that_sets_a_shape_is_compiled_in():
    def mean_of_latest(learning_rate, count):
        def step(latest, turn):
            latest = jnp.roll(latest, 1, axis=0).at[0].set(turn.gradient)
            return gdlab.Step(turn.weights - learning_rate * latest.mean(axis=0), latest)

        return gdlab.Method(lambda w, problem: jnp.zeros((count, len(w))), step)

    results = train(DATA, {"use": mean_of_latest, "learning_rate": 0.4, "count": [1, 4]}, steps=1)
    close(weights_of(results, 0), descend(A, y, 0.4, 1)[-1])
    close(weights_of(results, 1), descend(A, y, 0.1, 1)[-1])


def test_a_small_step_with_a_product_that_xla_fuses():
    matrix = np.random.default_rng(0).normal(size=(41, 41)) / 41

    def mixing():
        def step(mixer, turn):
            return gdlab.Step(mixer @ turn.weights + turn.gradient, mixer)

        return gdlab.Method(lambda w, problem: jnp.asarray(matrix), step)

    X, y = sample(d=40)
    w = np.zeros(41)
    for i in range(3):
        w = matrix @ w + plain.gradient(w, with_ones(X)[[i]], y[[i]])
    method = {"use": mixing, "batch_size": 1, "sampling": "cyclic"}
    close(weights_of(train((X, y), method, steps=3)), w)


def test_a_nested_call_may_return_any_function():
    def blend(share):
        return lambda old, new: old + share * (new - old)

    def relaxed(mix):
        def step(state, turn):
            return gdlab.Step(mix(turn.weights, turn.weights - turn.gradient))

        return gdlab.Method(lambda w, problem: None, step)

    results = train(DATA, {"use": relaxed, "mix": {"use": blend, "share": 0.3}}, steps=2)
    close(weights_of(results), descend(A, y, 0.3, 2)[-1])


@pytest.mark.parametrize(("batch_size", "runs"), [(None, 4), (300, 1), (300, 4)])
@pytest.mark.slow_after_first
def test_a_method_may_differentiate_the_gradient_of_sparse_rows(batch_size, runs):
    def bending(learning_rate):
        def step(state, turn):
            bent = turn.batch.hessian_vector(turn.weights, turn.gradient)
            return gdlab.Step(turn.weights - learning_rate * bent)

        return gdlab.Method(lambda w, problem: None, step)

    X, y = sample(300, 500, density=0.02)
    method = {"use": bending, "learning_rate": [1, 2, 3, 4][:runs], "batch_size": batch_size}
    A = with_ones(X)
    expected = -A.T @ A @ plain.gradient(np.zeros(501), A, y) / (4 * 300)
    close(weights_of(train((X, y), method, steps=1)), expected)


def test_little_memory_and_short_calls_change_nothing(monkeypatch):
    method = {"use": "optax.adam", "learning_rate": [0.01, 0.02, 0.05], "batch_size": 7}
    config = {"seeds": 3, "epochs": 4, "tolerance": {"move": 0.2}}
    whole = train(DATA, method, **config)
    monkeypatch.setattr(devices, "CPU_MEMORY_FOR_RUNS", 4000)
    monkeypatch.setattr(tile_training, "SECONDS_PER_CALL", 0)
    tiles = []
    monkeypatch.setattr(
        recorder.Curves,
        "blank",
        lambda *a, f=recorder.Curves.blank: tiles.append(1) or f(*a),
    )
    pd.testing.assert_frame_equal(train(DATA, method, **config).curves, whole.curves, rtol=1e-11)
    assert len(tiles) > 2
    assert set(whole.runs["status"]) == {"converged", "finished"}


@pytest.mark.slow
def test_a_seed_decides_random_starts_and_keys_whatever_the_sweep():
    def noisy(learning_rate):
        return optax.chain(optax.add_noise(0.1, 0.5, key=0), optax.sgd(learning_rate))

    config = {"model": {"init": "normal"}, "steps": 3}
    sweep = train(DATA, {"use": noisy, "learning_rate": [0.1, 0.2]}, seeds=3, **config)
    alone = train(DATA, {"use": noisy, "learning_rate": 0.2}, seeds=[2], **config)
    close(weights_of(sweep, 5), weights_of(alone))
    assert sweep.runs["objective"].nunique() == 6


@pytest.mark.slow
def test_line_searches_get_the_objective_and_pay_for_their_trials():
    run = train(DATA, {"use": "optax.lbfgs"}, tolerance=1e-9).runs.iloc[0]
    close(run["objective"], plain.objective(descend(A, y, 2, 9000)[-1], A, y))
    assert run["status"] == "converged" and run["passes"] >= 2 * run["step"]


def test_schedule_free_methods_are_scored_at_their_average():
    method = {"use": "optax.contrib.schedule_free_sgd", "learning_rate": 0.5, "b1": 0.9}
    first = descend(A, y, 0.5, 1)[-1]
    second = first - 0.5 * plain.gradient(first, A, y)
    close(weights_of(train(DATA, method, steps=2)), (first + second) / 2, 1e-6)


def test_timed_runs_give_the_same_curves_with_seconds():
    method = {"use": "sgd", "learning_rate": [0.1, 0.2]}
    timed, untimed = (train(DATA, method, record=5, timed=each) for each in (True, False))
    close(timed.curves["objective"], untimed.curves["objective"])
    seconds = curve_of(timed)["seconds"].to_numpy()
    assert seconds[0] == 0 and (np.diff(seconds) > 0).all()
