"""Times gdlab and its peers on the same work, each in processes of its own, one after another."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

OURS = "gdlab"

# side(data, scale) does the work and returns its answer. `scale`, near 1, multiplies the step
# sizes or penalties, so that no call repeats an earlier one. A side imports what it needs itself.
Side = Callable[[Any, float], Any]


@dataclass(frozen=True)
class Peer:
    name: str
    side: Side
    target: float | None = None  # for its time over ours, warm
    cold_target: float | None = None


@dataclass(frozen=True)
class Row:
    name: str  # its number, and a letter where a row has several parts
    work: str
    data: Callable[[], Any]
    ours: Side
    peers: list[Peer]
    # score(data, answer) gives the numbers that must agree. It is not timed.
    score: Callable[[Any, Any], Any] = field(default=lambda data, answer: answer)
    rtol: float = 1e-9
    atol: float = 0.0
    remark: Callable[[float], str] | None = None  # given our warm time
    warm_calls: int = 3


@dataclass(frozen=True)
class Timing:
    warm: float
    cold: float  # a whole new process, with nothing in the compile cache
    score: np.ndarray


def compare(row: Row) -> list[str]:
    """Lines of a Markdown table, one for each peer."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").write_bytes(pickle.dumps(row.data()))
        ours = _time(row, OURS, folder, row.warm_calls)
        again = _time(row, OURS, folder, 0).cold
        lines = []
        for peer in row.peers:
            theirs = _time(row, peer.name, folder, row.warm_calls)
            cells = [row.name, row.work, peer.name]
            if np.allclose(ours.score, theirs.score, rtol=row.rtol, atol=row.atol):
                cells += [
                    _ratio(theirs.warm, ours.warm, peer.target) if row.warm_calls else "",
                    _ratio(theirs.cold, ours.cold, peer.cold_target),
                    _ratio(theirs.cold, again, peer.cold_target),
                ]
            else:
                apart = np.max(np.abs(ours.score - theirs.score))
                cells += [f"NOT COUNTED: the answers differ by {apart:.1e}", "", ""]
            lines.append(f"| {' | '.join(cells)} |")
    if row.remark:
        lines.append(f"| {row.name} | {row.work} | {row.remark(ours.warm)} | | |")
    return lines


HEADER = [
    "| row | work | peer | warm | cold | cold, compiled before |",
    "|---|---|---|---|---|---|",
]


def verdict(value: float, target: float | None, unit: str = "×") -> str:
    if target is None:
        return ""
    return f", {'met' if value >= target else 'MISSED'} {target:g}{unit}"


def _ratio(theirs: float, ours: float, target: float | None) -> str:
    return f"{theirs / ours:.2f}× ({theirs:.3g} s / {ours:.3g} s){verdict(theirs / ours, target)}"


def _time(row: Row, side: str, folder: Path, warm_calls: int) -> Timing:
    command = [sys.executable, "-m", __package__ + ".worker", row.name, side, folder, warm_calls]
    variables = os.environ | caches_in(folder / "cache")
    subprocess.run([*map(str, command), str(time.time())], check=True, env=variables)
    return pickle.loads((folder / "timing").read_bytes())


def caches_in(folder: Path) -> dict[str, str]:
    """Variables that move the compile cache, and leave the data sets and Matplotlib's fonts."""
    import matplotlib

    from gdlab.data.readers.collection import data_folder

    fonts, data = matplotlib.get_cachedir(), str(data_folder())
    return {"XDG_CACHE_HOME": str(folder), "MPLCONFIGDIR": fonts, "GDLAB_DATA": data}


def work(row: Row, name: str, folder: Path, warm_calls: int, started: float) -> None:
    """One side's process. Fetching the benchmark's data is left out of its cold time."""
    side = {OURS: row.ours, **{peer.name: peer.side for peer in row.peers}}[name]
    began = time.time()
    data = pickle.loads((folder / "data").read_bytes())
    fetching = time.time() - began
    answer = side(data, 1.0)
    cold = time.time() - started - fetching
    times = []
    for call in range(warm_calls):
        began = time.perf_counter()
        side(data, 0.99 - call / 100)
        times.append(time.perf_counter() - began)
        if sum(times) > 8:
            break
    timing = Timing(min(times, default=np.nan), cold, np.asarray(row.score(data, answer)))
    (folder / "timing").write_bytes(pickle.dumps(timing))
