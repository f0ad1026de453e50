"""Host memory that a CPU device can read in place."""

from math import prod

import numpy as np

# XLA's CPU backend uses an array this well aligned without copying it.
ALIGNMENT = 64


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
