"""Brings the rows that a `Sampler` draws to the loop: for a tile's call, or from within `train`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.engine.progress import Batches
from gdlab.engine.sampling import Sampler, checked_chances, corrections_of
from gdlab.model.features.memory import aligned_zeros
from gdlab.model.features.squares import squared
from gdlab.model.problem import Problem
from gdlab.system.cores import cores, side_by_side

ROWS_FOR_A_THREAD = 1 << 17

Draw = Callable[[Array], Batches]  # the batches that start at a step


def draw_side_by_side(
    samplers: Sequence[Sampler], wanted: np.ndarray, steps: range, room: int, dtype: str
) -> Batches:
    """Arrays with room for so many steps of each stream, filled for the `wanted` streams."""
    shape = len(samplers), room, samplers[0].batch_size
    rows = aligned_zeros(shape, "int32")
    corrections = None if samplers[0].chances is None else aligned_zeros(shape, dtype)

    def draw(streams: np.ndarray) -> None:
        for i in streams.tolist():
            rows[i, : len(steps)] = drawn = samplers[i].batches(steps.start, steps.stop)
            if corrections is not None:
                corrections[i, : len(steps)] = corrections_of(samplers[i].chances, drawn)

    threads = min(cores(), len(wanted) * len(steps) * shape[2] // ROWS_FOR_A_THREAD, len(wanted))
    side_by_side(draw, np.array_split(wanted, max(threads, 1)))
    return Batches(rows, np.array([each.scale for each in samplers], dtype), None, corrections)


def at_once(like: Sampler, seed: int, steps: int) -> Draw:
    rows = jnp.asarray(_reseeded(like, seed).batches(0, steps + 2))
    return lambda start: Batches(rows, like.scale, 0)


def as_it_goes(like: Sampler, seed: Any, length: int) -> Draw:
    """Asks the host for the rows of `length` steps at a time. The seed may be traced."""
    like.batches(0, 1)  # a faulty sampling is refused here, and not inside the program
    sampler = lru_cache(maxsize=16)(partial(_reseeded, like))

    def rows_from(seed: int, start: int) -> np.ndarray:
        return sampler(seed).batches(start, start + length + 1)

    shape = length + 1, like.batch_size
    return lambda start: Batches(
        on_host(rows_from, shape, np.int32, seed, start), like.scale, start
    )


def by_chance(like: Sampler, problem: Problem, seed: Any, length: int) -> Draw:
    """The same, with chances that follow from the rows, which may be traced too."""
    rows, n = problem.rows, like.n
    assert rows is not None and like.sampling.chances is not None
    ones = jnp.ones(len(problem.start), rows.shares.dtype)  # type: ignore[attr-defined]
    chances = like.sampling.chances((n * rows.shares * squared(rows.features).times(ones))[:n])
    words = lax.bitcast_convert_type(lax.stop_gradient(chances), np.uint32)

    def rows_from(seed: int, start: int, words: np.ndarray) -> np.ndarray:
        own = checked_chances(np.ravel(words).view(chances.dtype), n)
        return _reseeded(like, seed, own).batches(start, start + length + 1)

    def draw(start: Array) -> Batches:
        drawn = on_host(rows_from, (length + 1, like.batch_size), np.int32, seed, start, words)
        return Batches(drawn, like.scale, start, corrections_of(chances, drawn))

    return draw


def _reseeded(like: Sampler, seed: int, chances: Any = None) -> Sampler:
    return Sampler(like.n, like.batch_size, like.sampling, seed, chances)


def on_host(function: Callable[..., np.ndarray], shape: Any, dtype: Any, *counts: Any) -> Array:
    """A NumPy function of whole numbers or arrays of them, which may be traced."""
    if all(isinstance(each, int) for each in counts):
        return jnp.asarray(function(*counts), dtype)
    # The callback's thread may lack the caller's 64-bit mode, so only 32-bit words cross over.
    per_number = np.dtype(dtype).itemsize // 4

    def words(*counts: Any) -> np.ndarray:
        found = np.ascontiguousarray(
            function(*(x if x.ndim else int(x) for x in map(np.asarray, counts))), dtype
        )
        return found.view(np.uint32).reshape(*shape, per_number)

    like = jax.ShapeDtypeStruct((*shape, per_number), np.uint32)
    counts = tuple(jnp.asarray(each, jnp.uint32) for each in counts)
    found = jax.pure_callback(words, like, *counts, vmap_method="sequential")
    return lax.bitcast_convert_type(found, dtype).reshape(shape)
