"""Which rows each step sees. The order depends on the seed and the number of rows alone."""

from dataclasses import dataclass

import numpy as np

# Short epochs are drawn many at a time, since making a generator costs as much as 2,000 draws.
ROWS_PER_DRAW = 1 << 13


def steps_per_epoch(n: int, batch_size: int | None) -> int:
    return 1 if batch_size is None else -(-n // batch_size)


@dataclass
class Sampler:
    """One seed's batches. NumPy draws them: it shuffles twenty times faster than JAX on a CPU."""

    n: int
    batch_size: int
    sampling: str
    seed: int
    _drawn: tuple[int, np.ndarray] | None = None

    @property
    def scale(self) -> float:
        """The factor that makes a batch's part of the objective an estimate of the whole."""
        if self.sampling == "replacement":
            return self.n / self.batch_size
        return steps_per_epoch(self.n, self.batch_size)

    def passes(self, steps: np.ndarray) -> np.ndarray:
        if self.sampling == "replacement":
            return steps * self.batch_size / self.n
        epochs, rest = np.divmod(steps, steps_per_epoch(self.n, self.batch_size))
        return epochs + rest * self.batch_size / self.n

    def batches(self, start: int, stop: int) -> np.ndarray:
        """The rows of these steps, shape (stop - start, batch_size). Row n pads a short batch."""
        epochs = max(ROWS_PER_DRAW // self.n, 1)
        steps = epochs * steps_per_epoch(self.n, self.batch_size)
        parts = [
            self._draw(draw, epochs)[max(start - draw * steps, 0) : stop - draw * steps]
            for draw in range(start // steps, -(-stop // steps))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _draw(self, draw: int, epochs: int) -> np.ndarray:
        if self.sampling in ("shuffle_once", "cyclic"):
            draw = 0
        if self._drawn is None or self._drawn[0] != draw:
            self._drawn = draw, self._epochs(draw, epochs).reshape(-1, self.batch_size)
        return self._drawn[1]

    def _epochs(self, draw: int, epochs: int) -> np.ndarray:
        # The spawn key keeps this stream apart from those of generated data and random starts.
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1, draw)))
        shape = epochs, steps_per_epoch(self.n, self.batch_size) * self.batch_size
        if self.sampling == "replacement":
            return rng.integers(self.n, size=shape, dtype=np.int32)
        order: np.ndarray = np.arange(self.n)
        if self.sampling == "reshuffle":
            order = np.tile(order, (epochs, 1))
            rng.permuted(order, axis=1, out=order)
        elif self.sampling == "shuffle_once":
            rng.shuffle(order)
        rows = np.full(shape, self.n, np.int32)
        rows[:, : self.n] = order
        return rows
