"""Several devices, and as much of the GPU's path as a CPU can show."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit

import gdlab
from gdlab.config.study import load_study
from gdlab.engine import devices, measurer, tile_programs, tile_training, tiles
from gdlab.engine.devices import Placement
from gdlab.engine.groups import traits_of
from gdlab.model.features import layout
from gdlab.study.device_choice import devices_for
from gdlab.study.grouping import plan_tiles
from gdlab.study.planning import Planner
from tests import plain
from tests.commands import assert_same_tables, finish, start
from tests.gpu import studies
from tests.plain import sample

STARTED_FIRST = """
import jax
jax.config.update("jax_num_cpu_devices", 3)
jax.numpy.zeros(1)
from gdlab.cli import main
"""


@pytest.mark.slow
def test_four_devices_and_a_host_programs_three_give_one_devices_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Large enough for gd to split its rows, while sgd spreads its runs.
    methods = [studies.GD, studies.SGD | {"batch_size": 16}]
    data = {"path": "rows.npy", "label": -1, "test": 0.1}
    np.save("rows.npy", np.column_stack(sample(20_000, 30)))
    config = {"data": data, "model": {"l2": 0.01}, "steps": 20, "seeds": 3, "methods": methods}
    Path("study.yaml").write_text(json.dumps(config))
    command = "run", "study.yaml", "--no-report", "--out"
    for count in (1, 4):
        finish(start(*command, count, JAX_NUM_CPU_DEVICES=count))
    finish(start(*command, 3, before=STARTED_FIRST))
    for count in ("1", "3", "4"):
        assert gdlab.load(count).manifest["device_count"] == int(count)
        assert_same_tables(count, "1", 1e-9)


@pytest.mark.slow
def test_lone_runs_on_sparse_rows_split_over_devices_give_one_devices_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = sample(40_000, 50)
    np.savez("rows.npz", X=X * (np.random.default_rng(0).random(X.shape) < 0.15), y=y)
    data = {"path": "rows.npz", "test": 0.1, "standardize": True}
    methods = [{"use": "gd", "learning_rate": "1/L"}, {"use": "newton", "steps": 2}]
    config = {"data": data, "model": {"l2": 0.01}, "steps": 20, "methods": methods}
    Path("study.yaml").write_text(json.dumps(config))
    for count in (1, 3):
        finish(start("run", "study.yaml", "--no-report", "--out", count, JAX_NUM_CPU_DEVICES=count))
    assert_same_tables("3", "1", 1e-9)
    with devices.numerics():
        study = load_study("study.yaml")
        runs = Planner(study).runs()
        for tile in plan_tiles(runs, devices_for(study, runs)):
            assert tile.group.form.sparse and tile.placement.splits_rows == (len(tile.devices) > 1)


def test_every_point_of_a_long_record_is_scored_as_numpy_scores_it():
    X, y = sample(300, 4)
    rates = np.geomspace(0.01, 1, 70)
    methods = [{"use": "gd", "learning_rate": rates}]
    record = {"every": 1, "weights": True}
    results = gdlab.run({"steps": 150, "record": record, "methods": methods, "gap": False}, (X, y))
    weights = results.iterates["weight"].to_numpy().reshape(70 * 151, 5)
    margins = (weights[:, 1:] @ X.T + weights[:, :1]) * np.where(y > 0, 1, -1)
    np.testing.assert_allclose(results.curves["loss"], np.logaddexp(0, -margins).mean(1), 1e-12)


@dataclass(frozen=True)
class Card:
    """Enough of a GPU to plan for."""

    id: int
    limit: float
    platform = "gpu"
    device_kind = "Card"
    process_index = 0

    def memory_stats(self):
        return {"bytes_limit": int(self.limit)}


def planned(cards, data, method, monkeypatch, **config):
    found = devices._devices
    monkeypatch.setattr(devices, "_devices", lambda kind: cards if kind == "gpu" else found(kind))
    study = load_study({"methods": [method], "gap": False} | config)
    with devices.numerics():
        runs = Planner(study, data).runs()
        return plan_tiles(runs, devices_for(study, runs))


def sweep(count, **more):
    return {"use": "gd", "learning_rate": {"log": [0.01, 1], "num": count}} | more


TALL = sample(50_000, 20)


@pytest.mark.parametrize(
    ("method", "steps", "wanted", "said"),
    [
        (sweep(256), 1000, "auto", "1 × Card, since the study is large enough to gain from a GPU"),
        (sweep(2), 100, "auto", "too small to gain from the GPU"),
        (sweep(64, batch_size=1), 10**9, "auto", "too small to gain from the GPU"),
        (sweep(2), 100, "gpu", "1 × Card, as the config asks"),
        (sweep(256), 1000, "cpu", r"CPU devices?, as the config asks"),
    ],
)
def test_the_choice_of_device_and_its_reason(method, steps, wanted, said, monkeypatch):
    tiles = planned((Card(0, 8e9),), TALL, method, monkeypatch, steps=steps, device=wanted)
    assert re.search(said, devices.describe_choice(wanted, tiles[0].devices))


def test_the_summary_says_which_device_and_why():
    summary = studies.run("batches", device="cpu").summary()
    assert re.search(r"Device: +\d+ CPU devices?, as the config asks", summary)


@pytest.mark.parametrize(("limit", "whole"), [(80e9, True), (2e8, False)])
def test_a_sweep_is_cut_to_the_cards_memory(limit, whole, monkeypatch):
    tiles = planned((Card(0, limit),), TALL, sweep(1024), monkeypatch, device="gpu")
    assert (len(tiles) == 1) == whole and sum(len(tile.runs) for tile in tiles) == 1024
    for tile in tiles:
        scores = tile.places.size * tile.group.form.layout.block_rows * 8
        assert scores < tile.places.size * traits_of(tile.group).bytes_per_run < limit / 2


def test_data_too_big_for_one_card_is_split_by_rows_or_refused(monkeypatch):
    cards = tuple(Card(number, 4e6) for number in range(4))
    monkeypatch.setattr(devices, "_card_bytes", lambda _: 4e6)
    monkeypatch.setattr(tiles, "memory_for_runs", lambda *_: 10**6)
    (full,) = planned(cards, TALL, sweep(2), monkeypatch, device="gpu")
    assert full.placement.splits_rows and full.group.form.data_bytes > 8e6
    full.placement._check_fits(full.group.form.data_bytes)
    (batched,) = planned(cards, TALL, sweep(2, batch_size=8), monkeypatch, device="gpu")
    with pytest.raises(gdlab.InputError, match="on each GPU.*device: cpu"):
        batched.placement._check_fits(batched.group.form.data_bytes)


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    """From the call on, the CPU runs what a GPU would be given. Lists each program as CUDA's."""
    spread, choose, texts = Placement.spread, layout.choose_layout, []

    def lowering(placement, *arguments):
        compiled, shapes = spread(placement, *arguments), set()

        def call(*arguments):
            if (shape := str(jax.tree.map(np.shape, arguments))) not in shapes:
                shapes.add(shape)
                lowered = compiled.trace(*arguments).lower(lowering_platforms=("cuda",))
                texts.append(lowered.as_text())
            return compiled(*arguments)

        return call

    def forget_programs():
        tile_programs.tile_programs.cache_clear()
        measurer._program.cache_clear()

    def switch():
        forget_programs()
        monkeypatch.setattr(Placement, "spread", lowering)
        monkeypatch.setattr(Placement, "platform", "gpu")
        monkeypatch.setattr(devices, "_card_bytes", lambda _: 8 << 30)
        monkeypatch.setattr(tiles, "CACHED_NUMBERS", 1 << 40)
        monkeypatch.setattr(
            "gdlab.study.cases.choose_layout",
            lambda design, dtype, _, *others: choose(design, dtype, "gpu", *others),
        )
        return texts

    yield switch
    forget_programs()


def assert_fit_for_cuda(texts):
    products = [line for text in texts for line in text.splitlines() if "dot_general" in line]
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert any("stablehlo.while" in text for text in texts)
    assert not any(re.search("xla_cpu|callback|infeed|outfeed|lapack", text) for text in texts)
    return len(products)


@pytest.mark.parametrize("name", studies.STUDIES)
@pytest.mark.slow
def test_a_gpus_programs_lower_for_cuda_and_give_the_cpus_numbers(
    name, as_if_on_a_gpu, monkeypatch
):
    expected, texts = studies.run(name, device="cpu"), as_if_on_a_gpu()
    if name == "sparse":  # a GPU stores data this small dense
        monkeypatch.setattr(layout, "GPU_DENSE_BYTES", 0)
    studies.assert_alike(studies.run(name, device="cpu"), expected, 1e-10)
    assert assert_fit_for_cuda(texts) or name == "sparse"


def test_the_float32_test_tells_float32_from_tf32(as_if_on_a_gpu):
    texts = as_if_on_a_gpu()
    assert studies.float32_error("cpu") < studies.FLOAT32_LIMIT / 5
    assert studies.float32_error("cpu", studies.round_to_tf32) > studies.FLOAT32_LIMIT * 5
    assert assert_fit_for_cuda(texts)


def test_data_is_sent_once_and_steps_do_not_return_to_the_host(monkeypatch):
    sent, calls, put, advance = [], [], Placement.put_data, tile_training.TileTraining.advance
    monkeypatch.setattr(Placement, "put_data", lambda *all_: sent.append(all_[0]) or put(*all_))
    monkeypatch.setattr(
        tile_training.TileTraining, "advance", lambda self: calls.append(1) or advance(self)
    )
    monkeypatch.setattr("gdlab.engine.tile_training.SECONDS_PER_CALL", 1e6)
    monkeypatch.setattr(tiles, "memory_for_runs", lambda *_: 1)
    with devices.numerics():
        count = 3 * len(devices.choose_devices("cpu", 0, 0))
    config = {"methods": [sweep(count)], "steps": 1000, "gap": False, "device": "cpu"}
    gdlab.run(config, data=sample())
    assert len(sent) == 1 and 3 <= len(calls) <= 8


def curvature_step(learning_rate):
    """Takes a Hessian's product in reverse mode, and makes no promise about rows."""

    def step(state, turn):
        along = jax.grad(lambda w: turn.problem.gradient(w) @ turn.gradient)(turn.weights)
        length = turn.gradient @ turn.gradient / (turn.gradient @ along)
        return gdlab.Step(turn.weights - learning_rate * length * turn.gradient)

    return gdlab.Method(lambda weights, problem: None, step)


def first_row_step(learning_rate):
    def step(state, turn):
        first = turn.problem.batch(np.zeros(1, int), turn.problem.n)
        return gdlab.Step(turn.weights - learning_rate * first.gradient(turn.weights))

    return gdlab.Method(lambda weights, problem: None, step)


@pytest.mark.slow
def test_a_lone_run_of_a_users_method_shares_its_rows_out_if_it_only_reads_sums(monkeypatch):
    (X, y), grids, choose = plain.sample(20_000, 30), [], tiles.choose_shape
    monkeypatch.setattr(tiles, "choose_shape", lambda *a: grids.append(choose(*a)) or grids[-1])
    A, w = plain.with_ones(X), np.zeros(31)
    for _ in range(3):
        g, p = plain.gradient(w, A, y), expit(A @ w)
        w = w - g @ g / np.mean(p * (1 - p) * (A @ g) ** 2) * g
    results = plain.train((X, y), {"use": curvature_step, "learning_rate": 1}, steps=3)
    plain.close(plain.weights_of(results), w)
    assert grids[-1][1].splits_rows == (jax.device_count() > 1)

    results = plain.train((X, y), {"use": first_row_step, "learning_rate": 1}, steps=1)
    plain.close(plain.weights_of(results), (y[0] - 0.5) * A[0])
    assert not grids[-1][1].splits_rows
