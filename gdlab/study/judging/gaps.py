"""Writes what is known of the optima into the tables: gaps, statuses and standard errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdlab.optimum.answers import Optimum
from gdlab.results import store
from gdlab.study.conditioning import is_preconditioned
from gdlab.study.runs import Resolved, Run

# This much log-likelihood from its maximum, every weight is within 0.01 standard errors of its own.
NEAR_LIKELIHOOD = 5e-5
# How many roundings of a run's dtype its measured objective is allowed.
ROUNDINGS = 8


class Findings(NamedTuple):
    """An optimum and a note for each setting. `codes` has each run's place among the settings."""

    settings: list[Resolved]
    optima: list[Optimum | None]
    notes: list[str]
    codes: np.ndarray


def with_optima(
    tables: dict[str, pd.DataFrame], runs: Sequence[Run], findings: Findings,
    stopped: np.ndarray, fill_gaps: bool,
) -> dict[str, pd.DataFrame]:  # fmt: skip
    """The tables that change. `stopped` marks the runs that claim to have found a minimiser."""
    settings, optima, notes, codes = findings
    table, changed = tables["runs"], {}
    facts = np.array([_facts(*each) for each in zip(settings, optima, strict=True)])
    value, error, separated, near = facts[codes].T
    table = table.assign(
        status=table["status"].mask(stopped & (separated > 0), "no_minimiser"),
        optimum=np.nan, optimum_error=np.nan, optimum_distance=np.nan,
        optimum_note=pd.Series(notes, dtype=str).array.take(codes),
    )  # fmt: skip
    ids, gap = pd.Index(table["run_id"]), _gaps(table["objective"], value, error)
    if fill_gaps:
        distance = [
            optimum.distance(run.resolved.start(run.seed)) if optimum else np.nan
            for run, optimum in zip(runs, (optima[i] for i in codes), strict=True)
        ]
        table = table.assign(gap=gap, optimum=value, optimum_error=error, optimum_distance=distance)
        curves = tables["curves"]
        places = store.run_positions(curves, ids)
        gaps = _gaps(curves["objective"], value[places], error[places])
        changed["curves"] = curves.assign(gap=gaps)
    known = [each and each.standard_errors for each in optima]
    errors = {i: known[codes[i]] for i in np.flatnonzero(gap <= near + error).tolist()}
    odds = np.array([_has_odds(each) for each in settings])[codes]
    weights = _with_inference(tables["weights"], ids, odds, errors)
    return changed | {"runs": table, "weights": weights}


def _has_odds(resolved: Resolved) -> bool:
    binary = resolved.case is not None and len(resolved.weights_shape) == 1
    return binary and resolved.setting.model.loss == "cross_entropy"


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


def _gaps(objectives: pd.Series, optima: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A negative gap within the bound is rounding, and shows as 0. One beyond it is not hidden."""
    gaps = objectives.to_numpy(float) - optima
    return np.where(gaps < -errors, gaps, np.maximum(gaps, 0))


def _with_inference(
    weights: pd.DataFrame, run_ids: pd.Index, odds: np.ndarray, errors: dict[int, Any]
) -> pd.DataFrame:
    places, column = store.run_positions(weights, run_ids), np.full(len(weights), np.nan)
    if errors:
        # A run's rows are together, class by class.
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        first = dict(zip(places[starts].tolist(), starts.tolist(), strict=True))
        for place, own in errors.items():
            column[first[place] : first[place] + own.size] = own.T.ravel()
    with np.errstate(over="ignore"):
        ratios = np.exp(np.where(odds[places], weights["weight"], np.nan))
    return weights.assign(odds_ratio=ratios, standard_error=column)
