"""The compiled programs of a tile. Each device runs them on its own part of the arrays."""

from functools import lru_cache
from typing import Any, NamedTuple

from gdlab.engine import loop
from gdlab.engine.descent import Batches, Ending, Progress
from gdlab.engine.devices import Placement
from gdlab.engine.groups import Group
from gdlab.engine.loop import Clock, LoopState
from gdlab.engine.mapping import RunMap
from gdlab.engine.programs import Jit
from gdlab.engine.sweep import RunNumbers, Sweep
from gdlab.model.hints import cpu_options
from gdlab.model.problem import Problem


class Streams(NamedTuple):
    """A call's arrays that have a first axis of streams."""

    batches: Batches | None
    numbers: RunNumbers
    progress: Progress  # without the method's state, which is passed apart so as not to be copied
    ending: Ending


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
        start, clock = times
        grid = RunMap(streams.progress.weights.shape[:2], placement.stacked)
        streams = streams._replace(progress=streams.progress._replace(state=state))
        data, batches, numbers, progress, ending = grid.enter(group.set_up(data), *streams)
        batches = batches and batches._replace(first_step=start)
        sweep = Sweep(group.build, grid, data, numbers, batches, small_steps)
        after = loop.to_the_stop(sweep, clock, LoopState.at(start, progress, ending, clock))
        return grid.restore((after.progress, after.ending, after.snapshots))

    sums_rows = group.own_code and group.batch_size is not None and not group.form.sparse
    options = cpu_options(small_steps, runs * group.form.sparse, sums_rows)
    return placement.spread(first_states), placement.spread(train_tile, options)
