"""Writes what is known of the optima into the tables: gaps, statuses and standard errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdlab.optimum.answers import Optimum
from gdlab.results import store
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.judging.stalls import Ends
from gdlab.study.runs import Resolved, Run

# This much log-likelihood from its maximum, every weight is within 0.01 standard errors of its own.
NEAR_LIKELIHOOD = 5e-5
# How many roundings of a run's dtype its measured objective is allowed.
ROUNDINGS = 8


class Findings(NamedTuple):
    """What is known of each run's optimum. Each array has an entry for each run."""

    status: np.ndarray
    note: np.ndarray
    optimum: np.ndarray
    error: np.ndarray
    distance: np.ndarray | None  # from the start to the minimiser; None if gaps are not asked for
    has_odds: np.ndarray
    standard_errors: dict[int, Any]  # by the place of each run that is near enough to earn them
    minimisers: dict[int, Any]  # likewise, in the file's units
    relative: bool  # whether `relative_gap` is asked for


def findings_of(
    runs: Sequence[Run],
    ends: Ends,
    optima: dict[Resolved, Optimum | None],
    notes: dict[Resolved, str],
    stopped: np.ndarray,
    fill_gaps: bool,
) -> Findings:
    """`stopped` marks the runs that claim to have found a minimiser."""
    facts = {each: (*_facts(each, found), _has_odds(each)) for each, found in optima.items()}
    value, error, separated, near, odds = np.array([facts[run.resolved] for run in runs]).T
    own, distance = [optima[run.resolved] for run in runs], None
    if fill_gaps:
        distance = np.full(len(runs), np.nan)
        for place, (run, optimum) in enumerate(zip(runs, own, strict=True)):
            if optimum:
                distance[place] = optimum.distance(run.resolved.start(run.seed))
    least = {
        each: each.case.units.to_file(found.minimiser[None])[0]
        for each, found in optima.items()
        if fill_gaps and each.case and found and found.minimiser is not None
    }
    arrived = np.flatnonzero(_gaps(ends.objective, value, error) <= near + error).tolist()
    return Findings(
        status=np.where(stopped & (separated > 0), "no_minimiser", ends.status),
        note=np.array([notes[run.resolved] for run in runs], object),
        optimum=value,
        error=error,
        distance=distance,
        has_odds=odds > 0,
        standard_errors={i: optimum.standard_errors for i in arrived if (optimum := own[i])},
        minimisers={i: least[run.resolved] for i, run in enumerate(runs) if run.resolved in least},
        relative="relative_gap" in (runs[0].resolved.setting.measures or ()),
    )


def with_findings(tables: dict[str, pd.DataFrame], found: Findings) -> dict[str, pd.DataFrame]:
    """The tables, with the findings in their columns."""
    runs, curves = tables["runs"], tables["curves"]
    ids = pd.Index(runs["run_id"])
    runs = runs.assign(
        status=pd.Series(found.status, runs.index, dtype=str),
        optimum=np.nan,
        optimum_error=np.nan,
        optimum_distance=np.nan,
        optimum_note=pd.Series(found.note, runs.index, dtype=str),
    )
    if found.distance is not None:
        runs = runs.assign(
            gap=_gaps(runs["objective"], found.optimum, found.error),
            optimum=found.optimum,
            optimum_error=found.error,
            optimum_distance=found.distance,
        )
        places = store.run_positions(curves, ids)
        gaps = _gaps(curves["objective"], found.optimum[places], found.error[places])
        curves = curves.assign(gap=gaps)
    if found.relative:
        runs, curves = _with_relative_gaps(runs, curves, ids)
    weights = _with_inference(tables["weights"], ids, found)
    return tables | {"runs": runs, "curves": curves, "weights": weights}


def _has_odds(resolved: Resolved) -> bool:
    binary = resolved.case is not None and len(resolved.weights_shape) == 1
    model = resolved.setting.model
    return binary and not model.network and model.loss == "cross_entropy"


def optimum_error(resolved: Resolved, optimum: Optimum) -> float:
    """The optimum's own error, plus what rounding can do to a run's objective near it."""
    # Only a preconditioned run reaches the large weights that cancel against a column's offset.
    exposed = is_preconditioned(resolved.setting)
    sensitivity = optimum.trained_sensitivity if exposed else optimum.sensitivity
    return optimum.error + ROUNDINGS * float(np.finfo(resolved.setting.dtype).eps) * sensitivity


def _facts(resolved: Resolved, optimum: Optimum | None) -> tuple[float, float, bool, float]:
    """The optimum, its error, whether it is unattained, and the gap that earns standard errors."""
    if optimum is None or resolved.case is None:
        return np.nan, np.nan, False, np.nan
    near = NEAR_LIKELIHOOD * optimum.likelihood_unit
    near = np.nan if optimum.standard_errors is None else near
    return optimum.value, optimum_error(resolved, optimum), bool(optimum.separation), near


def _gaps(objectives: Any, optima: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A negative gap within the bound is rounding, and shows as 0. One beyond it is not hidden."""
    gaps = np.asarray(objectives, float) - optima
    return np.where(gaps < -errors, gaps, np.maximum(gaps, 0))


def _with_relative_gaps(
    runs: pd.DataFrame, curves: pd.DataFrame, run_ids: pd.Index
) -> tuple[pd.DataFrame, pd.DataFrame]:
    places, first = store.run_positions(curves, run_ids), np.full(len(runs), np.nan)
    at_start = (curves["step"] == 0).to_numpy()
    first[places[at_start]] = curves["gap"][at_start]
    return (
        runs.assign(relative_gap=runs["gap"] / first),
        curves.assign(relative_gap=curves["gap"] / first[places]),
    )


def _with_inference(weights: pd.DataFrame, run_ids: pd.Index, found: Findings) -> pd.DataFrame:
    places = store.run_positions(weights, run_ids)
    # A run's rows are together, class by class.
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    first = dict(zip(places[starts].tolist(), starts.tolist(), strict=True))

    def column(by_place: dict[int, np.ndarray]) -> np.ndarray:
        values = np.full(len(weights), np.nan)
        for place, own in by_place.items():
            values[first[place] : first[place] + own.size] = own.T.ravel()
        return values

    with np.errstate(over="ignore"):
        ratios = np.exp(np.where(found.has_odds[places], weights["weight"], np.nan))
    errors, minimisers = column(found.standard_errors), column(found.minimisers)
    return weights.assign(odds_ratio=ratios, standard_error=errors, minimiser=minimisers)
