"""A real GPU gives the CPU's results. tests/engine/test_devices.py has what needs none."""

import signal

import jax
import pytest

import gdlab
from gdlab.engine import devices
from gdlab.engine.tile_training import TileTraining
from tests.commands import assert_same_tables
from tests.gpu.studies import ADAM, FLOAT32_LIMIT, STUDIES, assert_alike, float32_error, run
from tests.plain import sample


@pytest.fixture(autouse=True)
def gpu():
    with devices.numerics():
        if jax.default_backend() != "gpu":
            pytest.skip("JAX finds no GPU")


@pytest.mark.parametrize("name", STUDIES)
def test_float64_matches_the_cpu(name):
    found = run(name, device="gpu")
    assert found.manifest["device"] == "gpu"
    assert_alike(found, run(name, device="cpu"), 1e-10)


def test_sparse_storage_matches_the_cpu(monkeypatch):
    monkeypatch.setattr("gdlab.model.features.layout.GPU_DENSE_BYTES", 0)
    assert_alike(run("sparse", device="gpu"), run("sparse", device="cpu"), 1e-10)


def test_float32_is_not_tf32():
    assert float32_error("gpu") < FLOAT32_LIMIT


def test_a_sweep_cut_to_a_small_card_is_unchanged(monkeypatch):
    whole = run("tall", device="gpu")
    monkeypatch.setattr("gdlab.engine.tiles.memory_for_runs", lambda *_: 1)
    assert_alike(run("tall", device="gpu"), whole, 1e-10)


def test_auto_takes_the_gpu_for_large_work_only():
    assert "too small to gain" in run("batches").manifest["device_choice"]
    method = {"use": "gd", "learning_rate": {"log": [0.01, 1], "num": 256}}
    config = {"methods": [method], "steps": 100, "gap": False}
    assert gdlab.run(config, data=sample(50_000, 100)).manifest["device"] == "gpu"


def test_an_interrupted_study_resumes(tmp_path, monkeypatch):
    def train(out):
        config = {"methods": [ADAM], "steps": 200, "gap": False, "device": "gpu"}
        gdlab.run(config, data=sample(), out=tmp_path / out, report=False)

    def interrupted(training):
        training.pace = 100
        advance(training)
        signal.raise_signal(signal.SIGINT)

    train("unbroken")
    advance = TileTraining.advance
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TileTraining, "advance", interrupted)
        train("out")
    train("out")
    assert_same_tables(tmp_path / "out", tmp_path / "unbroken", 1e-10)
