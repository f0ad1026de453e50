"""`gdlab.train` under `jit` and under `grad`, against a hand-written `scan`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from experiments.benchmarks import workloads
from experiments.benchmarks.harness import Peer, Row

L2, RECORDS = 1e-3, 50


@cache
def _our_program(steps: int, batch_size: int | None, differentiated: bool) -> Callable[..., Any]:
    import jax

    import gdlab

    def curve(rate: float, problem: Any) -> Any:
        method = gdlab.methods.gd(rate)
        result = gdlab.train(problem, method, steps=steps, batch_size=batch_size)
        return problem.objective(result.weights) if differentiated else result.curves["objective"]

    return jax.jit(jax.grad(curve) if differentiated else curve)


@cache
def _their_program(steps: int, differentiated: bool) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp

    from experiments.benchmarks import by_hand

    def objective(w: Any, X: Any, y: Any) -> Any:
        return by_hand.loss(w, X, y) + L2 / 2 * w[1:] @ w[1:]

    def curve(rate: float, X: Any, y: Any, batches: Any) -> Any:
        def step(w: Any, rows: Any) -> Any:
            batch = (X, y) if rows is None else (X[rows], y[rows])
            return w - rate * jax.grad(objective)(w, *batch), None

        def stretch(w: Any, batches: Any) -> Any:
            w = jax.lax.scan(step, w, batches, length=steps // RECORDS)[0]
            return w, None if differentiated else objective(w, X, y)

        w, values = jax.lax.scan(stretch, jnp.zeros(X.shape[1]), batches, length=RECORDS)
        return objective(w, X, y) if differentiated else values

    return jax.jit(jax.grad(curve) if differentiated else curve)


# Both sides put their data on the device once, as a loop over hyperparameters would.
_on_device: dict[str, Any] = {}


def ours(steps: int, batch_size: int | None, differentiated: bool, data: Any, scale: float) -> Any:
    import jax

    import gdlab

    jax.config.update("jax_enable_x64", True)
    if "problem" not in _on_device:
        _on_device["problem"] = gdlab.make_problem(*data, l2=L2)
    program = _our_program(steps, batch_size, differentiated)
    found = np.asarray(program(_rate(batch_size, scale), _on_device["problem"]))
    return found if differentiated else found[1:]


def theirs(
    steps: int, batch_size: int | None, differentiated: bool, data: Any, scale: float
) -> Any:
    import jax

    from experiments.benchmarks import by_hand
    from gdlab.engine.sampling import Sampler

    if "all" not in _on_device:
        batches = None
        if batch_size:
            batches = Sampler(len(data[1]), batch_size, "reshuffle", 0).batches(0, steps)
            batches = batches.reshape(RECORDS, -1, batch_size)
        _on_device["all"] = jax.device_put((by_hand.with_ones(data[0]), data[1] * 1.0, batches))
    program = _their_program(steps, differentiated)
    return np.asarray(program(_rate(batch_size, scale), *_on_device["all"]))


def _rate(batch_size: int | None, scale: float) -> float:
    return scale * (0.3 if batch_size is None else 0.001 * batch_size)


CASES = [
    ("GD, dense 500 × 30", partial(workloads.dense, 500, 30), 1000, None),
    ("GD, dense 50,000 × 100", partial(workloads.dense, 50_000, 100), 100, None),
    ("GD, a9a", partial(workloads.libsvm, "a9a"), 100, None),
    ("SGD on 32 rows, dense 32,000 × 100", partial(workloads.dense, 32_000, 100), 10_000, 32),
    ("SGD on 1 row, dense 32,000 × 100", partial(workloads.dense, 32_000, 100), 100_000, 1),
]
_letters = iter("abcdefghij")
ROWS = [
    Row(
        f"23{next(_letters)}",
        f"`train` under `{'grad' if differentiated else 'jit'}`: {what}, {steps:,} steps",
        data,
        partial(ours, steps, batch_size, differentiated),
        [Peer("hand-written", partial(theirs, steps, batch_size, differentiated), 1)],
        rtol=1e-7,
        warm_calls=10,
    )
    for differentiated in (False, True)
    for what, data, steps, batch_size in CASES
]
