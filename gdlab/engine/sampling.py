"""Which rows each step sees. The order depends on the seed and the number of rows alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.errors import InputError, unknown_name

# Short epochs are drawn many at a time, since making a generator costs as much as 2,000 draws.
ROWS_PER_DRAW = 1 << 13


@dataclass(frozen=True)
class Sampling:
    """A way to order the rows. It is NumPy, which shuffles twenty times faster than JAX on a CPU.

    Args:
        function: `function(rng, n, shape)` gives row numbers below `n`, with a line for each epoch.
            `shape` is (epochs, n), and a line is cut into batches.
        full_batches: Makes a line long enough to fill its last batch too, as suits independent
            draws. Otherwise that batch may be short.
        repeats: Draws once, and uses the result again and again.
        random: False promises that it leaves `rng` alone, so that all seeds share their batches.
        chances: `chances(smoothness)` gives each row's chance of being drawn, for an array of
            NumPy's or JAX's. `function` then gets them as `chances`, and a batch is weighted to
            stay unbiased. It needs `full_batches`.

    >>> backwards = Sampling(lambda rng, n, shape: np.broadcast_to(np.arange(n)[::-1], shape))
    >>> Sampler(4, 2, backwards, seed=0).batches(0, 2).tolist()
    [[3, 2], [1, 0]]
    """

    function: Callable[..., np.ndarray]
    full_batches: bool = False
    repeats: bool = False
    random: bool = True
    chances: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.chances and not self.full_batches:
            raise InputError("a sampling with chances needs full_batches=True.", "sampling")

    def __call__(
        self, rng: np.random.Generator, n: int, shape: tuple[int, int], **chances: np.ndarray
    ) -> np.ndarray:
        rows = np.asarray(self.function(rng, n, shape, **chances))
        # The loop reads these rows without checking their bounds.
        if rows.shape != shape or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n:
            wanted = f"whole numbers from 0 to {n - 1:,}, in the shape {shape}"
            raise InputError(f"a sampling must return {wanted}.", "sampling")
        return rows


def _reshuffled(rng: np.random.Generator, n: int, shape: tuple[int, int]) -> np.ndarray:
    order = np.tile(np.arange(n), (shape[0], 1))
    return rng.permuted(order, axis=1, out=order)


def _shuffled_alike(rng: np.random.Generator, n: int, shape: tuple[int, int]) -> np.ndarray:
    return np.broadcast_to(rng.permutation(n), shape)


def _independent(rng: np.random.Generator, n: int, shape: tuple[int, int]) -> np.ndarray:
    return rng.integers(n, size=shape, dtype=np.int32)


def _in_order(rng: np.random.Generator, n: int, shape: tuple[int, int]) -> np.ndarray:
    return np.broadcast_to(np.arange(n), shape)


def _half_by_smoothness(smoothness: Any) -> Any:
    """Needell, Srebro and Ward, "SGD, Weighted Sampling, and Randomized Kaczmarz", 2014."""
    smoothness = smoothness + (smoothness.sum() == 0)  # empty rows are drawn alike
    return (1 / len(smoothness) + smoothness / smoothness.sum()) / 2


def _by_chance(
    rng: np.random.Generator, n: int, shape: tuple[int, int], chances: np.ndarray
) -> np.ndarray:
    return rng.choice(n, shape, p=chances)


SAMPLINGS = {
    "reshuffle": Sampling(_reshuffled),
    "shuffle_once": Sampling(_shuffled_alike, repeats=True),
    "replacement": Sampling(_independent, full_batches=True),
    "cyclic": Sampling(_in_order, repeats=True, random=False),
    "importance": Sampling(_by_chance, full_batches=True, chances=_half_by_smoothness),
}


def as_sampling(given: Any) -> Sampling:
    """From a name, a function or a `Sampling`."""
    if callable(given):
        return given if isinstance(given, Sampling) else Sampling(given)
    if not isinstance(given, str) or given not in SAMPLINGS:
        raise InputError(unknown_name("sampling", given, SAMPLINGS), "sampling")
    return SAMPLINGS[given]


def check_suits_a_network(sampling: Sampling) -> None:
    if sampling.chances:
        message = "it draws rows by their smoothness, which is not known under model.network."
        raise InputError(message, "sampling")


def steps_per_epoch(n: int, batch_size: int | None) -> int:
    return 1 if batch_size is None else -(-n // batch_size)


class Sampler:
    """One seed's batches."""

    def __init__(
        self, n: int, batch_size: int, sampling: Sampling | str, seed: int, chances: Any = None
    ) -> None:
        self.n, self.batch_size, self.seed, self.chances = n, batch_size, seed, chances
        self.sampling = as_sampling(sampling)
        self.epoch = steps_per_epoch(n, batch_size)
        self._latest: tuple[int, np.ndarray] | None = None

    @property
    def scale(self) -> float:
        """The factor that makes a batch's part of the objective an estimate of the whole."""
        return self.n / self.batch_size if self.sampling.full_batches else self.epoch

    def passes(self, steps: Any) -> Any:
        """The passes over the data that so many steps make, for an array of NumPy's or JAX's."""
        if self.sampling.full_batches:
            return steps * float(self.batch_size) / self.n
        epochs, rest = divmod(steps, self.epoch)
        return epochs + rest * self.batch_size / self.n

    def batches(self, start: int, stop: int) -> np.ndarray:
        """The rows of these steps, shape (stop - start, batch_size). Row n pads a short batch."""
        epochs = max(ROWS_PER_DRAW // self.n, 1)
        steps = epochs * self.epoch
        parts = [
            self._draw(draw, epochs)[max(start - draw * steps, 0) : stop - draw * steps]
            for draw in range(start // steps, -(-stop // steps))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _draw(self, draw: int, epochs: int) -> np.ndarray:
        draw, latest = 0 if self.sampling.repeats else draw, self._latest
        if latest is None or latest[0] != draw:
            self._latest = latest = draw, self._epochs(draw, epochs).reshape(-1, self.batch_size)
        return latest[1]

    def _epochs(self, draw: int, epochs: int) -> np.ndarray:
        # The spawn key keeps this stream apart from those of generated data and random starts.
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1, draw)))
        rows = np.full((epochs, self.epoch * self.batch_size), self.n, np.int32)
        length = rows.shape[1] if self.sampling.full_batches else self.n
        chances = {} if self.chances is None else {"chances": self.chances}
        rows[:, :length] = self.sampling(rng, self.n, (epochs, length), **chances)
        return rows


def checked_chances(chances: Any, n: int) -> np.ndarray:
    """In float64, and adding up to exactly 1."""
    chances = np.asarray(chances, np.float64)
    if chances.shape != (n,) or not (chances > 0).all() or abs(chances.sum() - 1) > 1e-3:
        raise InputError("each row needs a chance above 0, and they add up to 1.", "sampling")
    return chances / chances.sum()


def corrections_of(chances: Any, rows: Any) -> Any:
    """The factors that make rows which are drawn with these chances count as if drawn alike."""
    return 1 / (len(chances) * chances[rows])


def normal_start(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    """The weights of `init: normal`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,))).normal(size=shape)
