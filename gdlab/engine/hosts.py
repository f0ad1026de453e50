"""What the processes of one command tell each other. With one process, all of it is free.

Every process runs the same code on the same plan. Whatever could differ between them (the clock,
signals, the results folder) passes through here, and all must make these calls in the same order.
"""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from gdlab.errors import InputError

MESSAGE_BYTES = 64 << 20


class Link(Protocol):
    """A way to reach the other processes. `gdlab.distributed` makes one."""

    processes: int
    index: int

    def exchange(self, message: bytes) -> list[bytes]:
        """Every process's message, in their order."""


_link: Link | None = None


def work_together(link: Link | None) -> None:
    """A host program may have joined JAX's processes for ends of its own, so gdlab must be told."""
    global _link
    _link = link


def processes() -> int:
    return 1 if _link is None else _link.processes


def index() -> int:
    return 0 if _link is None else _link.index


def leads() -> bool:
    """Whether this is the process that writes and speaks."""
    return index() == 0


def gather(topic: str, value: Any) -> list[Any]:
    """Every process's JSON value, in their order."""
    if processes() == 1:
        return [value]
    said = [json.loads(each) for each in _exchange(json.dumps([topic, value]).encode())]
    if any(other != topic for other, _ in said):
        raise InputError("the processes were not given the same command.")
    return [value for _, value in said]


def total(array: np.ndarray) -> np.ndarray:
    """The sum of every process's array, with the same rounding on all."""
    if processes() == 1:
        return array
    parts = _exchange(np.asarray(array, np.float64).tobytes())
    return np.sum([np.frombuffer(part) for part in parts], axis=0).reshape(np.shape(array))


def from_leader(make: Callable[[], Mapping[str, np.ndarray] | None]) -> Any:
    """What `make` gives on the first process, the only one to call it."""
    arrays = make() if leads() else None
    if processes() == 1:
        return arrays
    packed = io.BytesIO()
    if arrays is not None:
        np.savez(packed, **arrays)  # type: ignore[arg-type]
    content = packed.getvalue()
    size = gather("size", len(content))[0]
    starts = range(0, size, MESSAGE_BYTES)
    content = b"".join(_exchange(content[start : start + MESSAGE_BYTES])[0] for start in starts)
    return dict(np.load(io.BytesIO(content), allow_pickle=False)) if size else None


def _exchange(message: bytes) -> list[bytes]:
    assert _link is not None
    return _link.exchange(message)
