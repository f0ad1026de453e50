"""What makes a sweep hundreds of times too slow, found in the compiled program with no clock."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import gdlab
from experiments.benchmarks.grid import own_methods
from gdlab.engine import mapping, recorder, tile_training
from tests.engine.compiled import arrays_made, steps_are_one_kernel, watch_programs
from tests.plain import sample, train

ROWS = 40_000  # more than the entries of a block
DATA = {
    "dense": sample(ROWS, 15),
    "sparse": sample(ROWS, 15, density=0.05),
}
RATES = {1: 0.01, 8: np.linspace(0.01, 0.02, 8)}


@pytest.fixture(autouse=True)
def unscored(monkeypatch):
    """Scoring takes passes of its own, and a second program."""
    monkeypatch.setattr(recorder.Recorder, "_measures", lambda _, run, w: np.zeros((len(run), 6)))
    monkeypatch.setattr(recorder.Measurer, "compile_ahead", lambda *_: None)


def slopes_table(learning_rate):
    """Writes before it reads, in a jitted helper, and keeps a number for each row."""

    @jax.jit
    def exchange(table, rows, new):
        return table.at[rows].set(new), new - jnp.take(table, rows)

    def step(table, turn):
        table, change = exchange(table, turn.rows, turn.row_gradients[:, 0])
        return gdlab.Step(turn.weights - learning_rate * change.mean() * turn.gradient, table)

    return gdlab.Method(lambda weights, problem: jnp.zeros(problem.padded_rows), step)


def refreshed_table(learning_rate):
    """A coin rewrites the whole table, and otherwise a step rewrites its own rows."""

    def step(table, turn):
        def every_row():
            return turn.problem.rows.features.times(turn.weights)

        table = jax.lax.cond(jax.random.bernoulli(turn.key, 0.01), every_row, lambda: table)
        weights = turn.weights - learning_rate * turn.gradient * table[turn.rows].mean()
        return gdlab.Step(weights, table.at[turn.rows].set(turn.value))

    return gdlab.Method(lambda weights, problem: jnp.ones(problem.padded_rows), step)


METHODS = {
    "sgd": {"use": "sgd"},
    "adam": {"use": "optax.adam"},
    "svrg": {"use": "svrg"},
    "saga": {"use": "saga"},
    "own table": {"use": own_methods.sag},
    "own slopes": {"use": slopes_table},
    "own coin": {"use": own_methods.loopless_svrg, "p": 0.01},
}


def made_in_a_step(monkeypatch, data, method, size, runs, **config):
    programs = watch_programs(monkeypatch)
    method = method | {"batch_size": size, "learning_rate": RATES[runs]}
    train(data, method, **{"model": {"l2": 0.1}, "steps": 1, "device": "cpu"} | config)
    made = arrays_made(programs[0])
    assert made
    return made


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("kind", "size", "runs", "seeds"),
    [("dense", 1, 8, 4), ("dense", 4, 1, 1), ("sparse", 1, 8, 1), ("sparse", 4, 8, 1)],
)
@pytest.mark.slow_after_first
def test_no_step_copies_the_data_or_a_table(monkeypatch, name, kind, size, runs, seeds):
    made = made_in_a_step(monkeypatch, DATA[kind], METHODS[name], size, runs, seeds=seeds)
    assert [name for _, entries, name in made if entries >= ROWS] == []


@pytest.mark.parametrize(
    ("kind", "size", "runs", "seeds"), [("dense", 1, 8, 4), ("dense", 4, 1, 1), ("sparse", 1, 8, 1)]
)
@pytest.mark.slow
def test_a_table_that_a_coin_rewrites_is_copied_only_then(monkeypatch, kind, size, runs, seeds):
    method = {"use": refreshed_table}
    made = made_in_a_step(monkeypatch, DATA[kind], method, size, runs, seeds=seeds)
    assert {nesting[:2] for nesting, entries, _ in made if entries >= ROWS} <= {"w?", "w"}


def test_the_guard_sees_the_copy_that_rewriting_prevents(monkeypatch):
    monkeypatch.setattr(mapping, "rewritten", lambda function: function)
    made = made_in_a_step(monkeypatch, sample(ROWS, 14), METHODS["own table"], 1, 8)
    assert any(entries >= ROWS for _, entries, _ in made)


@pytest.mark.parametrize("name", ["sgd", "svrg", "saga"])
@pytest.mark.parametrize(("size", "runs"), [(1, 1), (1, 8), (4, 8)])
@pytest.mark.slow_after_first
def test_a_sparse_step_visits_no_more_than_its_entries(monkeypatch, name, size, runs):
    X = sparse.random_array((200, 5000), density=0.002, rng=0, format="csr")
    made = made_in_a_step(monkeypatch, (X, np.arange(200) % 2), METHODS[name], size, runs)
    # Deeper loops are those that seldom run: the fold, and SVRG's pass.
    assert [name for nesting, entries, name in made if not nesting and entries > 200] == []


@pytest.mark.parametrize("name", ["saga", "own table", "own coin"])
@pytest.mark.parametrize("kind", DATA)
@pytest.mark.slow_after_first
def test_a_lone_runs_small_steps_are_one_kernel(monkeypatch, name, kind):
    programs = watch_programs(monkeypatch)
    method = METHODS[name] | {"batch_size": 4, "learning_rate": 0.01}
    train(DATA[kind], method, model={"l2": 0.1}, steps=1, device="cpu")
    assert steps_are_one_kernel(programs[0])


class Slopes:
    computed = 0


def counted_slopes(scores, labels):
    Slopes.computed += scores.size
    return np.asarray(1 / (1 + np.exp(-scores)) - labels, scores.dtype)


@jax.custom_jvp
def counting_loss(scores, labels):
    """The logistic loss, which counts the slopes that the compiled program asks for."""
    return jnp.logaddexp(0, scores) - labels * scores


def counted_tangent(change, _, scores, labels):
    slopes = jax.pure_callback(counted_slopes, scores, scores, labels, vmap_method="broadcast_all")
    return change * slopes


counting_loss.defjvps(counted_tangent, None)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(
    "method",
    [
        {"use": "svrg", "inner_steps": 100},
        {"use": own_methods.loopless_svrg, "p": 0.02},
        {"use": own_methods.loopless_svrg, "p": [0.01, 0.03]},
    ],
    ids=["period", "coin", "coins"],
)
@pytest.mark.slow_after_first
def test_no_step_takes_a_pass_that_it_does_not_count(monkeypatch, kind, method):
    call, counted = tile_training.TileTraining._call, []

    def counting_call(self, stop):
        jax.block_until_ready(self.progress)  # `init` is no step
        Slopes.computed = 0
        found = call(self, stop)
        counted.append(Slopes.computed)
        return found

    monkeypatch.setattr(tile_training.TileTraining, "_call", counting_call)
    method = method | {"batch_size": 4, "learning_rate": [0.01, 0.02]}
    X, y = DATA[kind]
    config = {"model": {"loss": counting_loss}, "steps": 200, "seeds": 4, "dtype": "float32"}
    runs = train((X[:9000], y[:9000]), method, **config).runs
    assert runs["passes"].sum() > len(runs)
    # Padding rows add up to a sixteenth.
    assert sum(counted) / 9000 == pytest.approx(runs["passes"].sum(), rel=0.07)
