"""The compiled programs of a tile. Each device runs them on its own part of the arrays."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from gdlab.engine import loop
from gdlab.engine.devices import Placement
from gdlab.engine.groups import Group
from gdlab.engine.loop import Clock, LoopState
from gdlab.engine.mapping import RunMap
from gdlab.engine.programs import Jit
from gdlab.engine.progress import Batches, Ending, Progress
from gdlab.engine.sweep import RunNumbers, Sweep
from gdlab.engine.tiles import Tile
from gdlab.model.features.dense import Dense
from gdlab.model.hints import NEEDS_HINT, cpu_options
from gdlab.model.problem import Problem

# Past this many multiplications on a device, a dense step gains nothing from being one kernel.
LARGEST_SMALL_STEP = 1 << 15


class Streams(NamedTuple):
    """A call's arrays that have a first axis of streams."""

    batches: Batches | None
    numbers: RunNumbers
    progress: Progress  # without the method's state, which is passed apart so as not to be copied
    ending: Ending


class TilePrograms:
    def __init__(self, tile: Tile) -> None:
        self._kind = tile.group, tile.placement, tile.places.shape[1]
        self._small_steps = tile.placement.platform == "cpu" and _has_small_steps(tile)

    def first_states(self, data: Problem, numbers: RunNumbers, weights: Any) -> Any:
        return tile_programs(*self._kind, self._small_steps)[0](data, None, (numbers, weights))

    def compiled_train_tile(self, *arguments: Any) -> Jit:
        program = tile_programs(*self._kind, self._small_steps)[1]
        # Before 0.12, only compiling shows that XLA cannot put some product in a kernel.
        if self._small_steps and NEEDS_HINT and not program.compiles(*arguments):
            self._small_steps = False
        return tile_programs(*self._kind, self._small_steps)[1]


@lru_cache(maxsize=128)
def tile_programs(
    group: Group, placement: Placement, runs: int, small_steps: bool
) -> tuple[Jit, Jit]:
    """One gives the methods' first states, and the other trains from a step to the clock's stop."""

    def first_states(data: Problem, _: None, own: tuple[RunNumbers, Any]) -> Any:
        numbers, weights = own
        grid = RunMap(weights.shape[:2], placement.stacked)
        data, _, numbers, weights = grid.enter(group.set_up(data), None, numbers, weights)
        return grid.restore(Sweep(group.build, grid, data, numbers).first_state(weights))

    def train_tile(data: Problem, times: tuple[Any, Clock], streams: Streams, state: Any) -> Any:
        """Trains from a step to the clock's stop. The methods' `state` is written over."""
        start, clock = times
        grid = RunMap(streams.progress.weights.shape[:2], placement.stacked)
        streams = streams._replace(progress=streams.progress._replace(state=state))
        # `enter` drops axes of length one, and `restore` puts them back.
        data, batches, numbers, progress, ending = grid.enter(group.set_up(data), *streams)
        data = _for_one_run(data) if grid.rank == 0 and group.batch_size is None else data
        batches = batches and batches._replace(first_step=start)
        sweep = Sweep(group.build, grid, data, numbers, batches, small_steps)
        after = loop.to_the_stop(sweep, clock, LoopState.at(start, progress, ending, clock))
        return grid.restore((after.progress, after.ending, after.snapshots))

    sums_rows = group.own_code and group.batch_size is not None and not group.form.sparse
    options = cpu_options(small_steps, runs * group.form.sparse, sums_rows)
    return placement.spread(first_states), placement.spread(train_tile, options)


def _for_one_run(data: Problem) -> Problem:
    rows = data.rows
    if rows is None or data.network or not isinstance(rows.features, Dense):
        return data
    return replace(data, rows=replace(rows, features=rows.features.for_one_run()))


def _has_small_steps(tile: Tile) -> bool:
    size, form = tile.group.batch_size, tile.group.form
    if size is None:
        return False
    streams, runs = tile.places.shape
    work = size * form.size * streams // len(tile.placement.devices)
    # Runs that share a dense batch make a product of two matrices, which a library does faster.
    return size == 1 or form.sparse or (runs == 1 and work <= LARGEST_SMALL_STEP)
