"""How long a run is, what may stop it sooner, and which of its steps are recorded."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gdlab.errors import InputError

DEFAULT_EPOCHS = 100
DEFAULT_RECORD = 50
CRITERIA = ("grad_norm", "objective", "gap", "move")
# optax counts steps in 32 bits.
MAX_STEPS = 2_000_000_000
MAX_BATCH_SIZE = 10_000_000


def whole_steps(steps: float, key: str) -> int:
    """A budget rounded up. `key` is the one that set it."""
    if steps > MAX_STEPS:
        message = f"a run may have at most {MAX_STEPS:,} steps, and this one has {steps:.3g}."
        raise InputError(message, key)
    return math.ceil(round(steps, 6))


def steps_for_passes(passes: float, n: int, batch_size: int | None, full_batches: bool) -> float:
    """How many steps read the rows that many times."""
    if batch_size is None:
        return passes
    if full_batches:
        return passes * n / batch_size
    epochs, rest = divmod(passes, 1)
    return epochs * -(-n // batch_size) + rest * n / batch_size


def usable_batch_size(size: int, n: int, full_batches: bool, key: str) -> int:
    if not full_batches:
        return min(size, n)
    if size > MAX_BATCH_SIZE:
        raise InputError(f"a batch may have at most {MAX_BATCH_SIZE:,} rows.", key)
    return size


@dataclass(frozen=True)
class Recording:
    kind: Literal["even", "log", "every", "epoch"]
    count: int
    weights: bool = False  # whether the weights at each recorded step are kept

    def steps(self, total: int, epoch: int, may_end_early: bool = False) -> np.ndarray:
        """The steps to record, from 0 to `total`. They crowd the start if a run may end there."""
        chosen: np.ndarray
        if self.kind == "even" and may_end_early and total > self.count:
            counted = np.arange(self.count + 1)
            chosen = counted + (total - self.count) * (counted / self.count) ** 2
        elif self.kind == "even":
            chosen = np.linspace(0, total, min(self.count, total) + 1)
        elif self.kind == "log":
            chosen = np.geomspace(1, max(total, 1), min(self.count, 50 * total))
        else:
            chosen = np.arange(0, total, epoch if self.kind == "epoch" else self.count)
        return np.unique(np.r_[0, np.rint(chosen), total].astype(np.int64))

    def most_steps(self, total: int, epoch: int) -> int:
        """At least the length of `steps`, found without making them."""
        if self.kind in ("even", "log"):
            return min(self.count, total) + 2
        return total // (epoch if self.kind == "epoch" else self.count) + 2
