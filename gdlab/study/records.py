"""What is kept of a trained run: plain values, which hold no data, code or device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gdlab.engine.curves import Curves
from gdlab.engine.tiles import Tile
from gdlab.errors import InputError
from gdlab.model.design import FirstLayerUnits, Units
from gdlab.model.layers import widths_of
from gdlab.results.conventions import RESULT_COLUMNS
from gdlab.study.runs import Resolved, Run


class Outcome(NamedTuple):
    tile: Tile[Run]
    curves: Curves
    done: bool


class WeightNames(NamedTuple):
    features: Sequence[str]  # without the intercept
    classes: Sequence[Any]
    intercept: bool


@dataclass(frozen=True, eq=False)
class SettingRecord:
    """What the runs of all seeds share."""

    columns: dict[str, Any]  # of the runs table
    measures: tuple[str, ...]
    names: WeightNames
    units: Units


class RunRecord(NamedTuple):
    id: str
    seed: int
    setting: SettingRecord
    status: str
    nan_step: float
    weights: np.ndarray  # as trained
    # These have a first axis of recorded steps.
    step: np.ndarray
    passes: np.ndarray
    measures: np.ndarray
    seconds: np.ndarray | None
    iterates: np.ndarray | None

    def curve(self, measure: str) -> np.ndarray:
        return self.measures[:, self.setting.measures.index(measure)]

    def in_file_units(self, iterates: bool = False) -> np.ndarray:
        """The last weights or all iterates, shape (steps, classes with weights, features)."""
        trained = self.iterates if iterates and self.iterates is not None else self.weights[None]
        with np.errstate(all="ignore"):
            return self.setting.units.to_file(trained.reshape(*trained.shape[:2], -1)).mT


def records_of(
    runs: Sequence[Run], outcomes: Sequence[Outcome], smoothness: bool
) -> list[RunRecord]:
    """Of those runs that have begun, in their order. `smoothness` asks for L and Lmax."""
    places = {
        run.id: (outcome, line)
        for outcome in outcomes
        for twins, line in zip(outcome.tile.twins, _first_lines(outcome.tile), strict=True)
        for run in twins
        if outcome.curves.length[line]
    }
    begun = [run for run in runs if run.id in places]
    one_of_each = {run.resolved: run for run in begun}
    settings = {
        each: _setting_record(run, places[run.id][0].curves.columns, smoothness)
        for each, run in one_of_each.items()
    }
    timed = any(outcome.tile.timed for outcome in outcomes)
    return [_run_record(run, settings[run.resolved], *places[run.id], timed) for run in begun]


def _first_lines(tile: Tile[Run]) -> list[int]:
    """Where each trained run is in the tile's curves. A tile may hold one more than once."""
    return np.unique(tile.places, return_index=True)[1].tolist()


def _run_record(
    run: Run, setting: SettingRecord, outcome: Outcome, line: int, timed: bool
) -> RunRecord:
    """If any run is `timed`, all have seconds, which are NaN for those that shared their calls."""
    curves, resolved = outcome.curves, run.resolved
    own = line, slice(curves.length[line])
    step = curves.step[own]
    passes = step if resolved.batch_size is None else run.sampler().passes(step)
    return RunRecord(
        id=run.id,
        seed=run.seed,
        setting=setting,
        status=_status(outcome, line),
        nan_step=curves.nan_step[line],
        weights=curves.weights[line],
        step=step,
        passes=curves.extra_passes[own] + passes,
        measures=curves.measures[own],
        seconds=np.where(outcome.tile.timed, curves.seconds[own], np.nan) if timed else None,
        iterates=curves.iterates[own] if resolved.keeps_iterates else None,
    )


def _status(outcome: Outcome, line: int) -> str:
    if not outcome.done:
        return "interrupted"
    if outcome.curves.diverged[line]:
        return "diverged"
    return "converged" if outcome.curves.converged[line] else "finished"


def _setting_record(run: Run, measures: tuple[str, ...], smoothness: bool) -> SettingRecord:
    resolved, case = run.resolved, run.resolved.case
    if case is None:
        features = tuple(f"w{i}" for i in range(resolved.weights_shape[0]))
        names, units = WeightNames(features, ("",), False), Units()
    elif network := resolved.form.network:
        names, units = WeightNames(network.names, ("",), False), Units()
        if (call := resolved.setting.model.network) and call.function == "mlp":
            first = (*widths_of(call.arguments["hidden"]), network.outputs)[0]
            units = FirstLayerUnits(**vars(case.units), shape=(resolved.form.width, first))
    else:
        names = WeightNames(case.source.features, case.source.classes, case.intercept)
        units = case.units
    return SettingRecord(_columns(run, smoothness), measures, names, units)


def _columns(run: Run, smoothness: bool) -> dict[str, Any]:
    resolved, case = run.resolved, run.resolved.case
    written = {k: str(v) if type(v) is list else v for k, v in resolved.setting.written.items()}
    constants = {"n": case and case.n, "mu": resolved.l2, **_smoothness(resolved, smoothness)}
    own = run.labels | {"fold": case and case.fold} | constants
    if "passes" in written:  # the column of that name has what the run spent
        written["budget.passes"] = resolved.passes
        del written["passes"]
    renamed, settings = _renamed(tuple(own)), written | resolved.columns
    return {renamed.get(name, name): value for name, value in settings.items()} | own


@lru_cache(maxsize=16)
def _renamed(taken: tuple[str, ...]) -> dict[str, str]:
    """`loss` and `objective` are measures too, and a user's argument may have any name."""
    renamed = {name: f"method.{name}" for name in (*RESULT_COLUMNS, *taken)}
    return renamed | {"loss": "model.loss", "objective": "model.objective"}


def _smoothness(resolved: Resolved, wanted: bool) -> dict[str, float]:
    """L and Lmax cost a few passes, so unless wanted they show only where formulas need L."""
    used = "L" in resolved.constants.used
    try:
        if used or (wanted and "learning_rate" in dict(resolved.template.arguments)):
            return {name: resolved.constants[name] for name in ("L", "Lmax")}
    except InputError:  # the loss has no bounded curvature
        pass
    return {"L": math.nan, "Lmax": math.nan}
