"""Reads the gradient that the engine hands to a method, by training tiles that stand still.

A probed tile keeps its shape, layout, batch size, l2 penalty and devices. Only its method and its
starting weights are replaced.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab import words
from gdlab.engine import tiles
from gdlab.engine.device_data import DeviceData
from gdlab.engine.devices import fetch
from gdlab.engine.sampling import Sampler, steps_per_epoch
from gdlab.engine.tile_training import TileTraining
from gdlab.engine.tiles import Tile
from gdlab.methods.base import Method, Step, Turn
from gdlab.methods.gradient import gd
from gdlab.model.problem import Problem
from gdlab.verify.data_problem import DataProblem
from gdlab.verify.diagnosis import diagnosed
from gdlab.verify.objective_problem import ObjectiveProblem
from gdlab.verify.probes import Check, Probe, ProbePoint

Subject = DataProblem | ObjectiveProblem
LEAST_STEPS_TRAINED, EPOCHS_TRAINED = 16, 2
LAZY_STEPS = 4
RECORDED = ("objective", "grad_norm")


def _standing_still(numbers: Array) -> Method:
    """Its state adds up the gradients that it is given, in float64 whatever their own dtype."""

    def init(weights: Array, problem: Problem) -> Array:
        return jnp.zeros(weights.shape, jnp.float64)

    def step(total: Array, turn: Turn) -> Step:
        # A step of length 0, so that the compiler cannot lift work out of the loop.
        return Step(turn.weights - 0 * turn.gradient, total + turn.gradient)

    return Method(init, step, random=False, splits_rows=True)


def _lazy(numbers: Array) -> Method:
    return gd(numbers[0])


def _trained(tile: Tile, data: DeviceData, measured: bool = False) -> TileTraining:
    training = TileTraining(replace(tile, timed=False, passes=None), data, measured=measured)
    training.pace = tile.total + 1
    while not training.done:
        training.advance()
    return training


def trained_points(tile: Tile, data: DeviceData) -> list[ProbePoint]:
    """Weights from the first steps of a run of the first stream: the one that goes a median way."""
    steps = max(EPOCHS_TRAINED * tile.epoch, LEAST_STEPS_TRAINED)
    records = np.array([0, 1, steps // 4, steps])
    curves = _trained(replace(tile, records=records, keeps_iterates=True), data).curves
    paths = curves.iterates[: tile.weights.shape[1]].astype(np.float64)
    run = np.argsort(np.abs(paths).reshape(len(paths), -1).max(axis=1))[(len(paths) - 1) // 2]
    return [
        ProbePoint(f"step {step} of training", "ordinary", weights)
        for step, weights in zip(curves.step[run], paths[run], strict=True)
        if step and np.isfinite(weights).all()
    ]


def reshaped(tile: Tile, runs: int, n: int, batch_size: int | None) -> Tile:
    """The tile that this many copies of a tile's first run would get with another batch size."""
    tile = _probing(tile, _standing_still)
    group = replace(tile.group, batch_size=batch_size)
    shape, placement = tiles.choose_shape(group, [runs], False, tile.devices)
    numbers, weights = jax.tree.map(
        lambda x: np.broadcast_to(x[0, 0], (*shape, *x.shape[2:])),
        (tile.numbers, tile.weights),
    )
    samplers = [Sampler(n, batch_size, "reshuffle", 0)] * shape[0] if batch_size else None
    epoch = steps_per_epoch(n, batch_size)
    reshaped = Tile(
        group, placement, tile.devices, tile.twins, np.zeros(shape, int), epoch, tile.records
    )
    return replace(reshaped, numbers=numbers, weights=weights, samplers=samplers)


def _probing(tile: Tile, build: Callable[[Array], Method]) -> Tile:
    """The tile with another method, which nothing stops. It keeps only l2 of the penalties."""
    penalties = {name: each for name, each in tile.numbers.penalties.items() if name == "l2"}
    group = replace(tile.group, build=build, numbers=1, penalties=jax.tree.structure(penalties))
    numbers = tile.numbers._replace(
        method=np.zeros((*tile.weights.shape[:2], 1), group.form.dtype),
        penalties=penalties,
        tolerance={name: np.full_like(x, -np.inf) for name, x in tile.numbers.tolerance.items()},
    )
    return replace(tile, group=group, numbers=numbers)


def _rounds(
    tile: Tile,
    build: Callable[[Array], Method],
    points: Sequence[ProbePoint],
    streams: Sequence[int],
) -> Iterator[tuple[Tile, dict[tuple[int, int], ProbePoint]]]:
    """Tiles that between them start from every point, and the point of each run to look at."""
    tile = _probing(tile, build)
    samplers = tile.samplers and [
        Sampler(each.n, each.batch_size, "reshuffle", each.seed) for each in tile.samplers
    ]
    places = [(stream, run) for stream in streams for run in range(tile.weights.shape[1])]
    for first in range(0, len(points), len(places)):
        chosen = {place: points[(first + i) % len(points)] for i, place in enumerate(places)}
        weights = np.zeros_like(tile.weights, order="C")
        for place, point in chosen.items():
            weights[place] = point.weights
        yield replace(tile, weights=weights, samplers=samplers), chosen


def _l2(tile: Tile) -> np.ndarray:
    """Each run's."""
    penalty = tile.numbers.penalties.get("l2")
    return np.zeros(tile.weights.shape[:2]) if penalty is None else penalty.numbers["strength"]


def _shape(tile: Tile) -> str:
    runs = tile.weights.shape[0] * tile.weights.shape[1]
    split = ", rows split" * tile.placement.splits_rows
    return words.count(runs, "run") + split


def check_tile(
    tile: Tile, data: DeviceData, subjects: Mapping[int, Subject], points: Sequence[ProbePoint]
) -> list[Check]:
    """The mean gradient of an epoch, in the streams that have a subject."""
    subject, size = next(iter(subjects.values())), tile.group.batch_size
    gradients: list[tuple[Probe, np.ndarray, float]] = []
    values, recorded = [], []
    for probed, chosen in _rounds(tile, _standing_still, points, list(subjects)):
        probed = replace(probed, records=np.array([0, tile.epoch]), keeps_iterates=False)
        # All batch sizes share the program that measures, so once is enough.
        training = _trained(probed, data, measured=size is None)
        means = fetch(training.progress.state) / tile.epoch
        measures = training.curves.measures[:, 0].reshape(*tile.places.shape, -1)
        for place, point in chosen.items():
            own, l2 = subjects[place[0]], float(_l2(tile)[place])
            gradients.append((probe := own.gradient(point, l2), means[place], l2))
            if size is None:
                values.append(_with_norm(own.value(point, l2), probe))
                recorded.append(
                    measures[place][[training.curves.columns.index(name) for name in RECORDED]]
                )
    # A diagnosis fits one penalty, so it looks at the runs that have that of the worst.
    l2 = max(gradients, key=lambda each: each[0].excess(each[1]).max())[2]
    probes, found = zip(*(each[:2] for each in gradients if each[2] == l2), strict=True)
    name = f"engine: {f'epoch of batches of {size}' if size else 'full batch'}, {_shape(tile)}"
    checks = [diagnosed(name, subject.against, probes, found, subject.clues(l2))]
    if values:
        name = f"engine: recorded {', '.join(RECORDED)}"
        checks.append(Check.comparing(name, "the same", values, recorded))
    return checks


def _with_norm(value: Probe, gradient: Probe) -> Probe:
    pairs = zip(
        (value.expected, value.size, value.tolerance),
        (gradient.expected, gradient.size, 2 * gradient.tolerance),
        strict=True,
    )
    return Probe(value.point, *(np.r_[first, np.linalg.norm(second)] for first, second in pairs))


def check_lazy(
    tile: Tile, data: DeviceData, subject: DataProblem, points: Sequence[ProbePoint]
) -> Check:
    """Each move of the lazy sparse update, as a gradient at the weights that it started from."""
    reference, probes, found = subject.reference, [], []
    streams, runs = tile.weights.shape[:2]
    l2 = _l2(tile)
    rates = [1 / (reference.design.largest_row + 2 * l2)]
    if l2.any() and subject.analytic:
        # Shrinking the weights almost to 0 makes the update fold its scale into them.
        rates.append(np.where(l2 > 0, (1 - 1e-5) / np.where(l2 > 0, l2, 1), rates[0]))
    for probed, chosen in _rounds(tile, _lazy, points, range(streams)):
        assert probed.samplers is not None
        # Each point once, from a run taken at random, since each costs a few sparse products.
        shuffled = map(tuple, np.random.default_rng(0).permutation(list(chosen)))
        picked = {id(chosen[place]): place for place in shuffled}.values()
        for rate in (each.astype(reference.dtype) for each in rates):
            numbers = probed.numbers._replace(method=rate[..., None])
            changed = replace(probed, numbers=numbers, records=np.arange(LAZY_STEPS + 1))
            paths = _trained(replace(changed, keeps_iterates=True), data).curves.iterates
            for place in picked:
                path = paths[place[0] * runs + place[1]].astype(np.float64)
                sampler, step_size = probed.samplers[place[0]], float(rate[place])
                for probe, move in _moves(
                    subject, chosen[place], path, sampler, step_size, l2[place]
                ):
                    probes.append(probe)
                    found.append(move)
    name = f"engine: lazy update, batches of {tile.group.batch_size}, {_shape(tile)}"
    return Check.comparing(name, subject.against, probes, found)


def _moves(
    subject: DataProblem,
    start: ProbePoint,
    path: np.ndarray,
    sampler: Sampler,
    rate: float,
    l2: float,
) -> Iterator[tuple[Probe, np.ndarray]]:
    """Each step is judged from where the engine's last one ended, so no error is amplified."""
    for rows, before, after in zip(sampler.batches(0, LAZY_STEPS), path, path[1:], strict=False):
        batch = subject.reference.on_rows(rows[rows < sampler.n], sampler.scale)
        if not (subject.analytic or batch.largest_score(before) <= subject.reach):
            return
        probe = batch.with_l2(batch.gradient(replace(start, weights=before)), l2)
        size = probe.size + np.abs(before) / rate
        tolerance = probe.tolerance + 32 * batch.epsilon * size
        yield replace(probe, size=size, tolerance=tolerance), (before - after) / rate
