"""gdlab inside a program that has threads or forks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import gdlab
from gdlab.study.progress_bar import progress_bar
from tests import plain

CONFIG = {"steps": 50, "gap": False, "methods": [{"use": "gd", "learning_rate": 0.1}]}
FORKS = f"""
import multiprocessing, numpy as np, gdlab

def status(_):
    return gdlab.run({CONFIG}, (np.eye(4), [0, 1, 0, 1])).runs["status"][0]

def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(status, [0]).get(500)[0]

import jax
print(in_a_fork())
jax.devices()
in_a_fork()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_fork_trains_if_jax_had_not_started_and_otherwise_says_to_spawn():
    ended = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert ended.stdout == "finished\n"
    assert 'get_context("spawn")' in ended.stderr.splitlines()[-1]


def test_threads_get_what_one_would_and_leave_the_settings_alone():
    def objectives(seed):
        # Enough rows to be split over devices, which then wait for each other in every step.
        X = np.random.default_rng(seed).normal(size=(40_000, 15))
        return gdlab.run(CONFIG, (X, X[:, 0] > X[:, 1] ** 2)).curves["objective"].tolist()

    def settings():
        return jax.config.values, [each["num_threads"] for each in threadpool_info()]

    alone, before = [objectives(seed) for seed in range(4)], settings()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(objectives, [*range(4)] * 3)) == alone * 3
    assert settings() == before


def test_overlapping_progress_bars_give_standard_error_back(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # which makes any stream a terminal
    monkeypatch.setenv("TERM", "xterm")
    before, bars = sys.stderr, [progress_bar(1, True), progress_bar(2, True)]
    for bar in bars:
        bar.__enter__()(0.5)
    for bar in bars:
        bar.__exit__(None, None, None)
    assert sys.stderr is before


def test_a_study_leaves_none_of_the_users_modules_behind(tmp_path):
    (tmp_path / "mine.py").write_text("import optax\ndef f(learning_rate): return optax.sgd(1.0)")
    before = {name for name in sys.modules if name.startswith("_gdlab")}
    method = {"use": f"{tmp_path}/mine.py:f", "learning_rate": 1}
    assert len(plain.train(plain.sample(), method, steps=1).runs) == 1
    assert {name for name in sys.modules if name.startswith("_gdlab")} <= before
