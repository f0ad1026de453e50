"""What `gdlab run --dry-run` prints."""

from collections.abc import Sequence
from typing import Any

from gdlab import words
from gdlab.config.study import Study
from gdlab.engine.devices import numerics
from gdlab.engine.groups import traits_of
from gdlab.engine.tiles import Tile
from gdlab.results import labels
from gdlab.study.grouping import plan
from gdlab.study.planning import Planner
from gdlab.study.runs import Run

MOST_LISTED = 40


def dry_run(study: Study) -> str:
    """The runs, compiled groups and memory that a study asks for. Nothing is trained."""
    with study.in_use(), numerics():
        return _preview(study.name, *plan(Planner(study)))


def _preview(name: str, runs: Sequence[Run], tiles: Sequence[Tile[Run]]) -> str:
    programs: dict[Any, list[Tile[Run]]] = {}
    for tile in tiles:
        programs.setdefault((tile.group, tile.placement, tile.places.shape), []).append(tile)
    devices = tiles[0].devices
    lines = [
        f"{name}: {words.count(len(runs), 'run')} in "
        f"{words.count(len(programs), 'compiled group')}, on "
        f"{words.count(len(devices), f'{devices[0].platform} device')}.",
        f"Memory: about {_size(max(map(_bytes, tiles)))} for data and runs, besides the tables.",
        "",
        "Groups:",
        *_listed([_group(own) for own in programs.values()], len(programs)),
        "",
        "Runs:",
    ]
    keys = labels.differing([run.resolved.setting.written for run in runs])
    lines += _listed([_run(run, keys) for run in runs[:MOST_LISTED]], len(runs))
    return "\n".join(map(words.plain, lines))


def _listed(lines: list[str], total: int) -> list[str]:
    more = [f"... and {total - MOST_LISTED:,} more"] * (total > MOST_LISTED)
    return [f"  {line}" for line in lines[:MOST_LISTED] + more]


def _group(tiles: list[Tile[Run]]) -> str:
    tile, form = tiles[0], tiles[0].group.form
    names = ", ".join(dict.fromkeys(run.labels["method"] for each in tiles for run in each.runs))
    batch = f"batches of {tile.group.batch_size:,}" if tile.group.batch_size else "all rows"
    batch += " at growing budgets" * bool(tile.first.resolved.solver)
    storage = f"{'sparse' if form.sparse else 'dense'} " if form.layout else ""
    return (
        f"{names}: {words.count(sum(len(each.runs) for each in tiles), 'run')}, {batch}, "
        f"{storage}{form.dtype}, {tile.places.size:,} at a time in {_size(_bytes(tile))}"
    )


def _run(run: Run, keys: list[str]) -> str:
    resolved = run.resolved
    fold = resolved.case and resolved.case.fold
    parts = [
        labels.describe(resolved.setting.written, (key for key in keys if key != "use")),
        f"seed {run.seed}",
        "" if fold is None else f"fold {fold}",
        words.count(resolved.steps, "step"),
    ]
    return f"{run.id}  {run.labels['method']}  {', '.join(filter(None, parts))}"


def _bytes(tile: Tile[Run]) -> int:
    copies = len(tile.places) if tile.placement.stacked else 1
    # The data is held as it was read and as it is trained on.
    return (
        2 * copies * tile.group.form.data_bytes
        + tile.places.size * traits_of(tile.group).bytes_per_run
    )


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):.1f} MB"
