"""Row 14: gdlab on one GPU, beside batched PyTorch, a hand-written script and the card's limit.

    python -m experiments.benchmarks.gpu [--small]

`--small` runs the same code at small sizes, on the CPU if there is no GPU. Every side starts from
arrays on the host and ends with each run's loss there, in a process of its own.
"""

import argparse
import multiprocessing
import os
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from experiments.benchmarks.harness import verdict

TOLERANCES = {"float32": 2e-5, "float64": 1e-9}
WARM_CALLS = 2


@dataclass(frozen=True)
class Work:
    n: int
    d: int
    rates: int
    steps: int
    seeds: int = 1
    batch: int | None = None
    dtype: str = "float64"
    device: str = "gpu"

    def __str__(self) -> str:
        runs = self.rates * self.seeds
        method = f"SGD, batch {self.batch}" if self.batch else "GD"
        size = f"{runs:,} run{'s' * (runs > 1)} × {self.steps:,} steps, {self.n:,} × {self.d}"
        return f"{method}, {size}, {self.dtype}"

    def step_sizes(self, scale: float) -> np.ndarray:
        return scale * np.geomspace(1, 0.01, self.rates)

    def batches(self) -> np.ndarray:
        """The rows that gdlab draws, shape (seeds, steps, batch), shuffled in NumPy."""
        from gdlab.engine.sampling import Sampler

        samplers = (Sampler(self.n, self.batch, "reshuffle", seed) for seed in range(self.seeds))
        return np.stack([each.batches(0, self.steps) for each in samplers])


FULL = [Work(10**6, 256, 1024, 200), Work(10**6, 256, 512, 4000, 8, 250), Work(10**7, 256, 1, 2000)]
SMALL = [Work(4000, 32, 16, 20), Work(4000, 32, 8, 40, 2, 250), Work(40_000, 32, 1, 20)]


def ours(work: Work, X: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
    import gdlab

    method = {"use": "gd", "learning_rate": work.step_sizes(scale), "batch_size": work.batch}
    config = {
        "model": {"intercept": False},
        "methods": [method],
        "gap": False,
        "record": 1,
        "steps": work.steps,
        "seeds": work.seeds,
        "dtype": work.dtype,
        "device": work.device,
    }
    losses = gdlab.run(config, data=(X, y), progress=False).runs["loss"]
    return losses.to_numpy().reshape(work.rates, work.seeds).T


def hand_written(work: Work, X: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
    import jax

    from experiments.benchmarks import by_hand

    # A GPU would use TF32. The CPU's rows leave this out, since it slows JAX 0.12 down there.
    jax.config.update("jax_default_matmul_precision", "highest")

    rates = work.step_sizes(scale).astype(work.dtype)
    if work.batch:
        return np.asarray(by_hand.sgd(X, y, rates, work.batches()[:, None]))[..., 0]
    return np.asarray(by_hand.gd(X, y, rates, work.steps, 1)).T


def pytorch(work: Work, X: np.ndarray, y: np.ndarray, scale: float) -> np.ndarray:
    import torch

    step, summed_loss = _torch_programs()
    rows, labels, rates = (
        torch.from_numpy(each).to("cuda" if work.device == "gpu" else "cpu")
        for each in (X, y, work.step_sizes(scale).astype(work.dtype))
    )
    weights = rows.new_zeros(work.seeds, work.d, work.rates)
    batches = work.batch and torch.from_numpy(work.batches()).to(rows.device).transpose(0, 1)
    for t in range(work.steps):
        weights = step(weights, rows, labels, rates, batches[t] if work.batch else None)
    blocks = zip(rows.split(1 << 16), labels.split(1 << 16), strict=True)
    return (sum(summed_loss(weights, *block) for block in blocks) / work.n).cpu().numpy()


@cache
def _torch_programs() -> tuple[Callable[..., Any], Callable[..., Any]]:
    import torch

    torch.set_float32_matmul_precision("highest")

    def step(weights: Any, X: Any, y: Any, rates: Any, rows: Any) -> Any:
        X, y = (X[None], y[None]) if rows is None else (X[rows], y[rows])
        slopes = torch.sigmoid(X @ weights) - y[..., None]
        return weights - rates / y.shape[1] * (X.mT @ slopes)

    def summed_loss(weights: Any, X: Any, y: Any) -> Any:
        return torch.nn.functional.softplus((1 - 2 * y[:, None]) * (X @ weights)).sum(dim=1)

    return torch.compile(step, dynamic=False), torch.compile(summed_loss, dynamic=False)


PEERS = [("PyTorch, torch.compile", pytorch, 2.0), ("hand-written", hand_written, 1.2)]


def timed(side: Callable[..., np.ndarray], work: Work) -> tuple[float, float, np.ndarray]:
    """The seconds of the first call and of the best later one, and the first one's answer."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((work.n, work.d), work.dtype)
    scores = X @ rng.standard_normal(work.d, work.dtype) / np.sqrt(work.d)
    y = (scores > rng.logistic(size=work.n)).astype(work.dtype)
    times, answers = [], []
    for call in range(1 + WARM_CALLS):
        began = time.perf_counter()
        answers.append(side(work, X, y, 1 - call / 100))
        times.append(time.perf_counter() - began)
    return times[0], min(times[1:]), answers[0]


def least_seconds(work: Work) -> tuple[float, str]:
    """The time of the steps at the device's measured rates, and the rate that sets it."""
    import jax
    import jax.numpy as jnp

    from gdlab.engine.devices import numerics

    def seconds(function: Callable[..., Any], shape: tuple[int, ...]) -> float:
        compiled, operand = jax.jit(function), jnp.ones(shape, work.dtype)
        return min(timeit.repeat(lambda: compiled(operand).block_until_ready(), number=1, repeat=6))

    side, numbers = (8192, 1 << 28) if work.n >= 10**6 else (1024, 1 << 24)
    with numerics():
        operations = 2 * side**3 / seconds(lambda x: x @ x, (side, side))
        reads = numbers / seconds(jnp.sum, (numbers,))
    entries = work.steps * work.seeds * (work.batch or work.n) * work.d
    return max(
        (4 * entries * work.rates / operations, f"{operations / 1e12:.3g} TFLOP/s"),
        (entries / reads, f"{reads * np.dtype(work.dtype).itemsize / 1e9:.0f} GB/s"),
    )


def find_device() -> tuple[str, str]:
    import jax

    device = jax.devices()[0]
    return device.platform, f"JAX {jax.__version__} on {device.device_kind}"


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a new process, since JAX and PyTorch each keep the card's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(work: Work, judged: bool) -> bool:
    """Prints a line for each peer and one for the limit. Returns whether all answers agreed."""
    cold, warm, answer = apart(timed, ours, work)
    agreed = True
    for name, side, target in PEERS:
        try:
            their_cold, their_warm, theirs = apart(timed, side, work)
        except Exception as error:  # most often it is out of memory, which leaves the others
            cells, agreed = f"NOT COUNTED: {type(error).__name__}: {str(error)[:80]!r} | ", False
        else:
            if np.allclose(answer, theirs, rtol=TOLERANCES[work.dtype], atol=0):
                ratio = their_warm / warm
                cells = f"{ratio:.2f}× ({their_warm:.3g} s / {warm:.3g} s)"
                cells += f"{verdict(ratio, target if judged else None)} | {their_cold / cold:.2f}×"
            else:
                difference = np.abs(answer - theirs).max()
                cells, agreed = f"NOT COUNTED: the answers differ by {difference:.1e} | ", False
        print(f"| {work} | {name} | {cells} |", flush=True)
    least, rate = apart(least_seconds, work)
    share = f"{100 * least / warm:.0f}%{verdict(100 * least / warm, 60 if judged else None, '%')}"
    print(f"| {work} | the measured limit, {rate} | {share} | |", flush=True)
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", action="store_true", help="small sizes, on any device")
    parser.add_argument("--dtype", choices=TOLERANCES, help="only this one")
    options = parser.parse_args()
    if not find_spec("torch"):
        sys.exit("This benchmark needs PyTorch, which `make gpu` installs.")
    # The peers use one card, so gdlab sees only one too.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    device, described = apart(find_device)
    if device != "gpu" and not options.small:
        sys.exit("JAX finds no GPU. `--small` tries the benchmark's code on the CPU.")
    print(f"{described}. Each ratio is the peer's time over gdlab's.")
    print("These sizes test the benchmark, and say nothing of speed.\n" * options.small)
    print("| work | peer | warm | first call |\n|---|---|---|---|", flush=True)
    agreed = [
        compare(replace(work, dtype=dtype, device=device), not options.small)
        for work in (SMALL if options.small else FULL)
        for dtype in ([options.dtype] if options.dtype else TOLERANCES)
    ]
    sys.exit(0 if all(agreed) else "Some peers gave no answer that agrees with gdlab's.")


if __name__ == "__main__":
    main()
