"""Runs people's gradient files, each in a process of its own and under a time limit."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gdlab.verify import calling
from gdlab.verify.exercise import Exercise, Verdict

# Each process may load JAX, at some 300 MB.
MOST_AT_ONCE = 8


@dataclass(frozen=True)
class Marked:
    reference: str  # FILE.py:FUNC
    verdict: Verdict
    traceback: str = ""


def mark_all(
    references: Sequence[str], exercise: Exercise, strict: bool, seconds: float
) -> list[Marked]:
    stop = threading.Event()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_AT_ONCE)) as pool:
        try:
            return list(pool.map(lambda r: _mark(r, exercise, strict, seconds, stop), references))
        finally:
            stop.set()  # after Ctrl-C, this ends the processes that are still running


def _mark(
    reference: str, exercise: Exercise, strict: bool, seconds: float, stop: threading.Event
) -> Marked:
    with tempfile.TemporaryDirectory(prefix="gdlab-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        np.savez(folder / "inputs.npz", allow_pickle=False, **exercise.inputs())
        status = _run(reference, folder, exercise.dtype, seconds, stop)
        answers = {}
        for path in folder.glob("[0-9].npz"):
            with np.load(path) as arrays:
                answers[int(path.stem)] = list(arrays.values())
        errors = [path.read_text("utf-8") for path in sorted(folder.glob("[0-9].txt"))]
    if status is None:
        ended = Verdict(False, f"It did not finish within {seconds:g} seconds.", ("timeout",))
    elif errors:
        ended = Verdict(False, f"It crashed: {errors[0].strip().splitlines()[-1]}", ("crash",))
    else:
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        ended = Verdict(False, f"It crashed: its process ended with {how}.", ("crash",))
    if not answers:
        return Marked(reference, ended, errors[0] if errors else "")
    verdict = exercise.judge(answers, strict)
    if not verdict.ok and 0 not in answers:
        own = f"Given the config's labels: {ended.diagnosis}"
        verdict = replace(verdict, diagnosis=f"{verdict.diagnosis} {own}")
    return Marked(reference, verdict)


def _run(
    reference: str, folder: Path, dtype: str, seconds: float, stop: threading.Event
) -> int | None:
    """The exit status, or None past the time limit."""
    where, _, function = reference.rpartition(":")
    where = os.path.abspath(where) if where.endswith(".py") else where
    settings = {"JAX_ENABLE_X64": str(dtype == "float64"), "JAX_PLATFORMS": "cpu"}
    process = subprocess.Popen(
        # -B leaves no bytecode beside the file, and -P keeps this package's folder off its path.
        [sys.executable, "-B", "-P", calling.__file__, where, function, str(folder)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | settings | {"MPLBACKEND": "agg"},  # plt.show() would wait for ever
        start_new_session=True,
    )
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None and time.monotonic() < deadline and not stop.wait(0.01):
            pass
        return process.returncode
    finally:
        if hasattr(os, "killpg"):  # also ends whatever the file has started
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
