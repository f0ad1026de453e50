"""What the processes of one command tell each other. With one process, all of it is free.

Every process runs the same code on the same plan. Whatever could differ between them (the clock,
signals, the results folder) passes through here, and all must make these calls in the same order.
"""

import io
import json
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np

# JAX has no public name for its client. Unlike a collective, the client's store takes any size,
# compiles nothing, and waits for a slow process for as long as that one is alive.
from jax._src.distributed import global_state

from gdlab.errors import InputError

FOREVER_MS = 30 * 24 * 3600 * 1000
MESSAGE_BYTES = 64 << 20
_rounds = count()


def processes() -> int:
    return global_state.num_processes if global_state.client and _together else 1


def index() -> int:
    return global_state.process_id if processes() > 1 else 0


def leads() -> bool:
    """Whether this is the process that writes and speaks."""
    return index() == 0


def client() -> Any:
    return global_state.client


_together = False


def work_together(wanted: bool) -> None:
    """A host program may have joined JAX's processes for ends of its own, so gdlab must be told."""
    global _together
    _together = wanted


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
    # Two folders take turns: nobody writes to one again before all have read it.
    folder = f"gdlab/round{next(_rounds) % 2}/"
    client().key_value_set_bytes(f"{folder}{index():09}", message, allow_overwrite=True)
    client().wait_at_barrier("gdlab", FOREVER_MS)
    return [value for _, value in sorted(client().key_value_dir_get_bytes(folder))]
