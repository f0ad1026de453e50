"""Chooses what the check before training looks at."""

from collections.abc import Sequence
from typing import Any

from gdlab.engine.tiles import Tile
from gdlab.study.runs import Resolved, Run
from gdlab.verify import preflight

# Of one generator's many samples, or of one data set's folds.
MOST_CASES = 3


def check_before_training(tiles: Sequence[Tile[Run]]) -> dict[str, float]:
    """The gradient's relative error on each data set, over all its losses, storages and dtypes."""
    errors: dict[str, float] = {}
    checked: dict[Any, set[Any]] = {}
    for tile in tiles:
        form = tile.group.form
        kind = form.loss, form.function, form.network, form.dtype, form.sparse
        for run, *_ in tile.twins:
            resolved, data_id = run.resolved, run.labels["data_id"]
            cases = checked.setdefault((data_id, *kind), set())
            if resolved.case in cases or len(cases) >= MOST_CASES:
                continue
            cases.add(resolved.case)
            start = resolved.start(run.seed)
            if resolved.case is None:
                assert form.function is not None
                error = preflight.check_objective(form.function, start)
            elif form.network is not None:
                error = preflight.check_network(resolved.case.design, form, start)
            else:
                analytic = resolved.setting.model.loss == "cross_entropy"
                error = preflight.check_on_data(resolved.case.design, form, analytic, start)
            errors[data_id] = max(errors.get(data_id, 0.0), error)
    check_penalties(tiles)
    check_projections(tiles)
    return errors


def check_projections(tiles: Sequence[Tile[Run]]) -> bool:
    """Refuses a user's `model.constraint` that does not project. Says whether there was any."""
    own = [
        (constraint, each)
        for each in (tile.first.resolved for tile in tiles)
        if (constraint := each.penalties.get("constraint")) and not constraint.vertex
    ]
    for constraint, resolved in own:
        preflight.check_projection(constraint, resolved.start(0)[resolved.form.intercept :])
    return bool(own)


def check_penalties(tiles: Sequence[Tile[Run]]) -> list[float]:
    """The relative error of each smooth `model.penalty`, with the largest of its numbers."""
    chosen: dict[Any, Resolved] = {}
    for resolved in dict.fromkeys(twins[0].resolved for tile in tiles for twins in tile.twins):
        if (
            (penalty := resolved.penalties.get("penalty"))
            and penalty.smooth
            and not penalty.has_kink
        ):
            key = penalty.function, resolved.weights_shape
            chosen[key] = max(chosen.get(key, resolved), resolved, key=_size_of_numbers)
    return [
        preflight.check_penalty(each.penalties["penalty"], each.start(0)[each.form.intercept :])
        for each in chosen.values()
    ]


def _size_of_numbers(resolved: Resolved) -> float:
    return sum(map(abs, resolved.penalties["penalty"].numbers.values()))
