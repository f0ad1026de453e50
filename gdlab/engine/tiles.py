"""A tile: as many of a group's runs as fit the cache and the memory, spread over devices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from gdlab.engine import hosts
from gdlab.engine.devices import Placement, memory_for_runs
from gdlab.engine.groups import Form, Group, reads_only_sums, traits_of
from gdlab.engine.sampling import Sampler

# A CPU is fastest while the scores or weights of a tile, this many numbers, stay in its cache...
CACHED_NUMBERS = 1 << 16
# ... unless that leaves too few runs to share each read of the data.
FEWEST_RUNS = 64
FEWEST_SPARSE_RUNS = 32
LARGEST_SIDE_BY_SIDE = 8 << 20  # bytes of one run
STACKED_BYTES = {"cpu": 16 << 20, "gpu": 4 << 30}


Run = TypeVar("Run")


@dataclass(frozen=True, eq=False)
class Tile(Generic[Run]):
    """Runs that train together, in a grid. The runs of a line, or stream, share their batches."""

    group: Group
    placement: Placement
    devices: tuple[Any, ...]  # all there are, which measuring uses
    twins: list[list[Run]]  # each is trained once: runs of different seeds that must be equal
    places: np.ndarray  # (streams, runs): the index in `twins` at each place of the grid
    epoch: int  # its steps
    records: np.ndarray  # the steps to record, from 0 to the last
    passes: float | None = None  # a budget that may end runs before that
    keeps_iterates: bool = False
    timed: bool = False
    # The rest take memory, so they are filled in when the tile's turn comes.
    numbers: Any = None  # `RunNumbers`, with the grid's axes first
    weights: Any = None  # likewise
    samplers: list[Sampler] | None = None  # one for each stream, unless every step sees all rows
    # Measures in NumPy: f(indices in `twins`, weights) gives a value for each of the weights.
    host_measures: Mapping[str, Callable[..., np.ndarray]] = field(default_factory=dict)

    @property
    def first(self) -> Run:
        return self.twins[0][0]

    @property
    def runs(self) -> list[Run]:
        return [run for twins in self.twins for run in twins]

    @property
    def total(self) -> int:
        """The most steps that a run takes."""
        return int(self.records[-1])


def can_stack(form: Form, platform: str) -> bool:
    """Whether data sets of this form are small enough to train many of them in one tile."""
    layouts = [layout for layout in (form.layout, form.test_layout) if layout]
    small = form.data_bytes <= STACKED_BYTES[platform] // 32
    return bool(layouts) and small and not any(each.sparse or each.in_parts for each in layouts)


def choose_shape(
    group: Group, counts: Sequence[int], stacked: bool, devices: tuple[Any, ...]
) -> tuple[tuple[int, int], Placement]:
    """The (streams, runs) of every tile, and its devices, for streams with so many runs each."""
    form, layout = group.form, group.form.layout
    splits_rows = (
        layout is not None
        and group.batch_size is None
        and not stacked
        and layout.divides(len(devices))
        # Sparse data is cheap to read twice, and its gradients may be too wide to add up cheaply.
        and not (layout.sparse and sum(counts) >= len(devices))
        # A step's other work is repeated on each device, so without the promise runs come first.
        and (traits_of(group).method.splits_rows or sum(counts) == 1 and reads_only_sums(group))
    )
    ways = 1 if splits_rows else len(devices)
    most = _most_runs_on_a_device(group, devices)
    longest = max(counts)
    cuts = -(-longest // most)
    if len(counts) < ways or (len(counts) == 1 and cuts > 1):
        at_once = -(-ways // len(counts))
        cuts = min(-(-cuts // at_once) * at_once, longest)
    runs = -(-longest // cuts)
    lines = sum(-(-count // runs) for count in counts)
    if hosts.processes() == 1:  # with several, every process must have a part in every program
        ways = min(ways, lines)
    # A sparse batch is walked entry by entry, which only runs that share it can do together.
    # Nor does a CPU gain from streams side by side if each one's state fills its cache.
    large = devices[0].platform == "cpu" and traits_of(group).bytes_per_run > LARGEST_SIDE_BY_SIDE
    side_by_side = 1 if form.sparse or (large and group.batch_size) else max(most // runs, 1)
    if stacked:
        side_by_side = min(side_by_side, STACKED_BYTES[devices[0].platform] // form.data_bytes)
    tiles = -(-lines // (ways * side_by_side))
    streams = ways * -(-lines // (ways * tiles))
    placement = Placement(devices if splits_rows else devices[:ways], splits_rows, stacked)
    return (streams, runs), placement


def _most_runs_on_a_device(group: Group, devices: tuple[Any, ...]) -> int:
    form = group.form
    most = memory_for_runs(devices, form.data_bytes) // traits_of(group).bytes_per_run
    if devices[0].platform == "cpu":
        rows = group.batch_size or (form.layout.block_rows if form.layout else 1)
        # Small batches rewrite the weights so often that they should stay in the nearest cache.
        numbers = max(rows * form.numbers_per_row, form.size * (8 if group.batch_size else 1))
        fewest = FEWEST_SPARSE_RUNS if form.sparse else FEWEST_RUNS
        most = min(most, max(CACHED_NUMBERS // numbers, fewest // form.numbers_per_row, 4))
    return max(most, 1)


def cut(counts: Sequence[int], shape: tuple[int, int]) -> list[np.ndarray]:
    """Tiles of run numbers, counted through the streams in order. A gap repeats the last run."""
    (streams, runs), starts = shape, np.cumsum(counts) - counts
    padded = [
        start + np.minimum(np.arange(-(-count // runs) * runs), count - 1)
        for start, count in zip(starts, counts, strict=True)
    ]
    lines = np.concatenate(padded).reshape(-1, runs)
    return [
        lines[np.minimum(np.arange(first, first + streams), len(lines) - 1)]
        for first in range(0, len(lines), streams)
    ]
