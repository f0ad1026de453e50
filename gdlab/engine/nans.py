"""JAX_DEBUG_NANS and JAX_DEBUG_INFS, for a study.

JAX's own check would stop at the NaNs that gdlab uses for "none", and cannot see into a compiled
loop. So it is off, except while the work that spoilt a run is done again, one operation at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from gdlab.model.hints import FOR_CPU

_asked_for = ContextVar("asked_for", default=(False, False))  # NaNs, infinities


@contextmanager
def held_back() -> Iterator[None]:
    nans, infinities = _asked_for.get()
    settings: Any = jax.config
    token = _asked_for.set((nans or settings.jax_debug_nans, infinities or settings.jax_debug_infs))
    try:
        with jax.debug_nans(False), jax.debug_infs(False):
            yield
    finally:
        _asked_for.reset(token)


def watched() -> bool:
    return any(_asked_for.get())


def spoilt(values: np.ndarray) -> np.ndarray:
    """Which of them the user has asked to stop at."""
    nans, infinities = _asked_for.get()
    return np.isnan(values) & nans | np.isinf(values) & infinities


@contextmanager
def raised_at_its_line(where: str) -> Iterator[None]:
    """The block repeats work that gave a spoilt value, so this always raises."""
    nans, infinities = _asked_for.get()
    try:
        with jax.disable_jit(), FOR_CPU(False), jax.debug_nans(nans), jax.debug_infs(infinities):
            yield
        raise FloatingPointError("invalid value, which only the compiled program gives")
    except FloatingPointError as error:
        error.add_note(f"It arose in {where}.")
        raise
