"""Tells a solver that has arrived from one that rounding has stopped on the way."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from gdlab.engine.programs import Jit
from gdlab.methods import quadratic
from gdlab.methods.preconditioning import WIDEST_HESSIAN
from gdlab.model.problem import Problem
from gdlab.study.conditioning import is_preconditioned, is_solver
from gdlab.study.records import RunRecord
from gdlab.study.runs import Resolved

# A solver that has arrived is far nearer to the optimum than this share of the objective.
LARGEST_GAP = {"float64": 1e-8, "float32": 1e-4}
# On well-conditioned data its gradient's norm is also below this share.
LARGEST_GRADIENT = {"float64": 1e-6, "float32": 1e-3}
TRIED_LENGTHS = 0.25 ** np.arange(16)


class Ends(NamedTuple):
    """Where some runs ended."""

    status: np.ndarray
    objective: np.ndarray
    grad_norm: np.ndarray
    weights: Callable[[int], np.ndarray]  # of the run at this place, in the file's units

    @classmethod
    def of_tables(cls, tables: dict[str, pd.DataFrame]) -> "Ends":
        runs, weights = tables["runs"], tables["weights"]

        def weights_of(place: int) -> np.ndarray:
            return weights["weight"][weights["run_id"] == runs["run_id"].iat[place]].to_numpy(float)

        objective, norm = (runs[name].to_numpy(float) for name in ("objective", "grad_norm"))
        return cls(runs["status"].to_numpy(str), objective, norm, weights_of)

    @classmethod
    def of_records(cls, records: Sequence[RunRecord]) -> "Ends":
        return cls(
            np.array([each.status for each in records]),
            np.array([each.curve("objective")[-1] for each in records]),
            np.array([each.curve("grad_norm")[-1] for each in records]),
            lambda place: records[place].in_file_units().ravel(),
        )


class Stops:
    """The runs that `newton`, `lbfgs` or an outside solver ended itself, with no tolerance met.

    `codes` has each run's place among the settings.
    """

    def __init__(self, ends: Ends, settings: list[Resolved], codes: np.ndarray) -> None:
        facts = np.array([_facts(each) for each in settings])[codes].T
        solver, preconditioned, least_objective, least_norm, largest_gap, largest_gradient = facts
        objectives, norms = ends.objective, ends.grad_norm
        met = (objectives < least_objective) | (norms < least_norm)
        size = np.maximum(np.abs(np.nan_to_num(objectives)), 1)
        self.own = np.isin(ends.status, ["converged", "stalled"]) & (solver > 0) & ~met
        gap_asked = np.array([each.tolerance.get("gap", 0) for each in settings])[codes]
        self._lowest_optimum = objectives - np.maximum(largest_gap * size, gap_asked)
        # These are worth solving for the optimum even where no gap is asked for.
        self.doubtful = self.own & ((preconditioned > 0) | (norms > largest_gradient * size))

    def stalled(self, upper_bounds: np.ndarray, uncertifiable: np.ndarray) -> np.ndarray:
        """Given a bound on each run's optimum, or NaN, and whether rounding prevented one."""
        return (self.own & (upper_bounds < self._lowest_optimum)) | (self.doubtful & uncertifiable)


def least_value_near(resolved: Resolved, weights: np.ndarray) -> float:
    """Of `model.objective`, along an undamped Newton step in float64. It bounds the optimum."""
    if resolved.form.function is None or len(weights) > WIDEST_HESSIAN:
        return np.nan
    problem = replace(resolved.form.problem(), penalties=resolved.penalties)
    return float(_least_on_step(problem, weights))


@Jit
def _least_on_step(problem: Problem, weights: Array) -> Array:
    objective = problem.objective
    gradient, times_hessian = jax.linearize(jax.grad(objective), weights)
    hessian = lax.map(times_hessian, jnp.eye(len(weights)))
    units = lax.rsqrt(quadratic.scales(jnp.diagonal(hessian)))
    curvatures, axes = jnp.linalg.eigh(units[:, None] * hessian * units)
    curvatures = jnp.maximum(jnp.abs(curvatures), np.finfo(float).eps)
    move = -units * (axes @ (axes.T @ (units * gradient) / curvatures))
    return jnp.nanmin(lax.map(objective, weights + TRIED_LENGTHS[:, None] * move))


def _facts(resolved: Resolved) -> tuple[float, ...]:
    setting, tolerance = resolved.setting, resolved.tolerance
    # The table does not show whether a run met a tolerance on its move.
    solver = (is_solver(setting) or setting.method.is_outside) and "move" not in tolerance
    limits = (tolerance.get(name, -np.inf) for name in ("objective", "grad_norm"))
    allowed = LARGEST_GAP[setting.dtype], LARGEST_GRADIENT[setting.dtype]
    return solver, is_preconditioned(setting), *limits, *allowed
