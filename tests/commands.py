"""Runs the real command in processes of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gdlab
from gdlab.results import store

# The command, with a checkpoint after every call of a twentieth of a second.
HASTY = """
from gdlab.cli import main
from gdlab.engine import tile_training
from gdlab.study import checkpoints
checkpoints.Checkpoints.due, tile_training.SECONDS_PER_CALL = lambda *_: True, 0.05
"""
PATIENCE = 600  # seconds; only a command that hangs comes near it


def start(*arguments, before=None, under=(), **variables):
    """`before` is Python to run first, which imports `main`."""
    program = ["-m", "gdlab"] if before is None else ["-c", f"{before}\nmain()"]
    # Nothing of a real cluster or proxy may reach the command.
    kept = {k: v for k, v in os.environ.items() if "proxy" not in k.lower() and "SLURM" not in k}
    return subprocess.Popen(
        [*under, sys.executable, *program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=kept | {name: str(value) for name, value in variables.items()},
    )


def finish(process, status=0):
    """Its standard output and error."""
    try:
        out, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return out, errors


def wait_for(pattern, *processes):
    deadline = time.monotonic() + PATIENCE
    while not any(Path().glob(pattern)):
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_same_tables(found, expected, tolerance=0):
    """Of two folders: the same rows in the same order, and with no tolerance the same bits."""
    found, expected = store.read(found).tables, store.read(expected).tables
    assert found.keys() == expected.keys() and len(expected["runs"])
    close = {"rtol": tolerance, "atol": tolerance / 100} if tolerance else {"check_exact": True}
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, obj=name, **close)


def statuses(folder):
    return set(np.unique(gdlab.load(folder).runs["status"]))
