"""The check of the gradient that every study makes before it trains. It must stay cheap."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields, replace

import jax
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from scipy import sparse

from gdlab.engine.groups import Form
from gdlab.engine.programs import Jit
from gdlab.errors import GradientMismatch, InputError
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout, lay_out
from gdlab.model.penalties import Penalty
from gdlab.model.problem import Problem
from gdlab.system.blas import one_blas_thread
from gdlab.verify import losses, secants
from gdlab.verify.probes import ProbePoint, compare
from gdlab.verify.reference import CLOSED_FORM, Reference

SAMPLE_ROWS = 63
SAMPLE_ENTRIES = 1 << 17
SPARSE_COLUMNS = 32
# The start itself may lie on a kink, where values say little of the slope.
NUDGE = 0.1

_gradient = Jit(Problem.gradient)


@one_blas_thread()
@np.errstate(all="ignore")
def check_on_data(design: Design, form: Form, analytic: bool, start: np.ndarray) -> float:
    """The relative error at `start` and at a random point, on a sample of the rows.

    The loss and the storage are those that train. A loss that is not `analytic` has no formula, so
    its slopes are first tested against its own values.
    """
    assert form.loss is not None
    with _on_cpu():
        if not analytic and not (slopes := losses.check_slopes(form.loss)).ok:
            raise _mismatch(slopes.diagnosis)
        sample, start = _sample(design, form.sparse, start)
        formulas = CLOSED_FORM if analytic else losses.by_autodiff(form.loss)
        reference = Reference(sample, form.dtype, formulas)
        layout = replace(choose_layout(sample, form.dtype, "gpu"), sparse=form.sparse, shards=1)
        problem = form.problem(lay_out(sample, layout))
        reach = np.sqrt(np.finfo(form.dtype).max) if analytic else losses.SLOPE_SCORES.max()
        probes, found = [], []
        for weights in (reference.rounded(start), reference.random(np.random.default_rng(0), 2)):
            probe = reference.gradient(ProbePoint("", "ordinary", weights))
            # A start that overflows makes a diverged run, not a wrong gradient.
            moderate = reference.magnitudes.times(np.abs(weights)).max() < reach
            if moderate and np.isfinite(probe.tolerance.astype(form.dtype)).all():
                probes.append(probe)
                found.append(np.asarray(_gradient(problem, weights.astype(form.dtype)), float))
    if not probes:
        return 0.0
    worst = compare(probes, found)
    if not worst.ok:
        against = "the analytic gradient" if analytic else "the sum of the loss's own slopes"
        storage = "sparse" if form.sparse else "dense"
        raise _mismatch(
            f"On {storage} rows, autodiff and {against} differ by a relative {worst.error:.1e}."
        )
    return worst.error


def check_objective(function: Callable[[Array], Array], start: np.ndarray) -> float:
    """The relative error of autodiff against the function's values, along a line near `start`."""
    return _check_values(Partial(function), start, "model.objective")


def check_network(design: Design, form: Form, start: np.ndarray) -> float:
    """The same for the loss of a network's scores, on a sample of the rows."""
    sample, _ = _sample(design, False, start)
    problem = form.problem(lay_out(sample, choose_layout(sample, "float64", dense=True)))
    return _check_values(Partial(Problem.value, problem), start, "the loss of model.network")


def check_penalty(penalty: Penalty, start: np.ndarray) -> float:
    """The same for a smooth penalty, near these weights without the intercept."""
    return _check_values(penalty, start, "model.penalty")


def check_projection(constraint: Penalty, start: np.ndarray) -> None:
    """Points at several distances from `start` must land where a second projection leaves them."""
    moves = np.random.default_rng(0).normal(size=start.shape)
    with _on_cpu():
        values = [_after_projecting(constraint, start + size * moves) for size in (0, 0.1, 1, 100)]
    if any(values):
        message = "this is no projection: it gives NaN, or moves weights that it has projected."
        raise InputError(message, "model.constraint")


@Jit
def _after_projecting(constraint: Penalty, weights: Array) -> Array:
    projected = constraint.prox(weights, 1.0)
    return constraint(projected) + 0 * projected.sum()


@np.errstate(all="ignore")
def _check_values(function: Callable[[Array], Array], start: np.ndarray, key: str) -> float:
    rng, scales = np.random.default_rng(0), np.where(start == 0, 1, np.abs(start))
    nudge, direction = scales * rng.uniform(0.25, 1, (2, *start.shape))
    point = start + NUDGE * nudge
    with _on_cpu():
        values, gradient = map(np.asarray, _on_line(function, point, direction))
    claimed, size = np.vdot(gradient, direction), np.vdot(np.abs(gradient), direction)
    wrong, measured = secants.contradicted(claimed, size, values)
    if wrong:
        raise _mismatch(
            f"Near model.init, autodiff gives {key} a slope of {claimed:.6g}, but its "
            f"values give {measured:.6g}. {secants.LIKELY_CAUSES}"
        )
    error = abs(claimed - measured) / size
    return float(error) if np.isfinite(error) else 0.0


@Jit
def _on_line(
    function: Callable[[Array], Array], point: Array, direction: Array
) -> tuple[Array, Array]:
    """The function is a pytree."""
    values = lax.map(lambda step: function(point + step * direction), secants.STEPS)
    return values, jax.grad(function)(point)


def _sample(design: Design, is_sparse: bool, start: np.ndarray) -> tuple[Design, np.ndarray]:
    """A plain design, even of one host's part of the rows, and the start for its columns."""
    rng, counted = np.random.default_rng(0), np.flatnonzero(design.shares)
    most = SAMPLE_ROWS if is_sparse else max(SAMPLE_ENTRIES // design.width - 1, 2)
    rows = np.sort(rng.choice(counted, min(len(counted), SAMPLE_ROWS, most), replace=False))
    sample = design.sample(rows)
    sample = Design(*(getattr(sample, each.name) for each in fields(Design)))
    if is_sparse:
        return _in_fixed_pattern(sample, start)
    X = sample.X if isinstance(sample.X, np.ndarray) else sample.X.toarray()
    return replace(sample, X=X), start


def _in_fixed_pattern(sample: Design, start: np.ndarray) -> tuple[Design, np.ndarray]:
    """The fullest columns, with non-zeros in fixed places, so that all data shares one program."""
    X = sparse.csr_array(sample.X)
    kept = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]))[:SPARSE_COLUMNS]
    values = X[:, kept].toarray()
    # Rows of uneven lengths fill several pieces, and columns under half full are centred late.
    density = np.linspace(0, 0.6, sample.n)[:, None]
    pattern = np.random.default_rng(0).random(values.shape) < density
    X = sparse.csr_array(pattern * np.where(values == 0, 1.0, values))
    center, scale = (None if each is None else each[kept] for each in (sample.center, sample.scale))
    start = np.concatenate([start[: sample.intercept], start[sample.intercept :][kept]])
    return replace(sample, X=X, center=center, scale=scale), start


def _on_cpu() -> AbstractContextManager[None]:
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def _mismatch(what: str) -> GradientMismatch:
    return GradientMismatch(f"{what} Nothing was trained. `gdlab check` tells more.")
