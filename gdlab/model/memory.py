"""Filling the host's memory with what the devices will read."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import TypeVar

import numpy as np

# XLA's CPU backend uses an array this well aligned without copying it.
ALIGNMENT = 64
Item, Made = TypeVar("Item"), TypeVar("Made")


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(function: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
    """`map` on every core, for a function that spends its time in NumPy."""
    if (threads := min(cores(), len(items))) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
