"""The share of a run's time that goes into checkpoints.

    python -m experiments.checkpoint_cost [NAME ...]

It adds up the time that training waits for saves and the time of the thread that writes in the
background, shared over the cores. Two whole runs would differ by more than that from noise alone.
"""

import os
import sys
import tempfile
import threading
import time
from typing import Any
from unittest.mock import patch

import gdlab
from gdlab.results.store import Folder
from gdlab.study.checkpoints import Checkpoints


def _study(n: int, d: int, method: dict[str, Any], rates: int, **more: Any) -> dict[str, Any]:
    method |= {"learning_rate": {"log": [1e-3, 0.03], "num": rates}}
    return {"data": {"use": "logistic", "n": n, "d": d}, "methods": [method], "gap": False} | more


STUDIES = {
    "sweep": _study(30_000, 120, {"use": "sgd", "batch_size": 32}, 8, seeds=8, epochs=100),
    "curve": _study(100, 5, {"use": "gd"}, 8, steps=700_000, record={"every": 1}),
    "state": _study(300_000, 5, {"use": "saga"}, 64, epochs=16, record=2),
    "singly": _study(500, 10, {"use": "gd"}, 200, steps=200, timed=True),
}


def measure(name: str) -> str:
    waits, writing = [], []
    save, write = Checkpoints.save, Folder.save_checkpoint

    def timed_save(*arguments: Any, **options: Any) -> None:
        began = time.perf_counter()
        save(*arguments, **options)
        waits.append(time.perf_counter() - began)

    def timed_write(*arguments: Any) -> None:
        began = time.thread_time()
        write(*arguments)
        if threading.current_thread() is not threading.main_thread():
            writing.append((time.thread_time() - began) / (os.cpu_count() or 1))

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Checkpoints, "save", timed_save),
        patch.object(Folder, "save_checkpoint", timed_write),
    ):
        began = time.perf_counter()
        gdlab.run(STUDIES[name], out=folder, report=False, progress=False)
        seconds = time.perf_counter() - began
    return (
        f"{name}: {sum(waits + writing) / seconds:.1%} of {seconds:.1f} s ({len(waits)} saves; "
        f"waiting {sum(waits):.2f} s, in the background {sum(writing):.2f} s a core)"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(measure(name), flush=True)
