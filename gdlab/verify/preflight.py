"""The comparison of autodiff with the analytic gradient that every study makes before it trains."""

from dataclasses import replace

import jax
import numpy as np

from gdlab.blas import one_blas_thread
from gdlab.engine.programs import Jit
from gdlab.errors import GradientMismatch
from gdlab.model import closed_form
from gdlab.model.design import Design
from gdlab.model.layout import choose_layout, lay_out
from gdlab.model.losses import Loss
from gdlab.model.problem import Problem

SAMPLE_ROWS = 63
SAMPLE_ENTRIES = 1 << 17
ROUNDINGS_ALLOWED = 64

_gradient = Jit(Problem.gradient)


@one_blas_thread()
def compare_gradients(design: Design, loss: Loss, dtype: str, start: np.ndarray) -> float:
    """The larger relative error, at `start` and at a random point, on a sample of the rows."""
    rng = np.random.default_rng(0)
    counted = np.flatnonzero(design.shares)
    size = min(len(counted), SAMPLE_ROWS, max(SAMPLE_ENTRIES // design.width - 1, 2))
    sample = design.sample(np.sort(rng.choice(counted, size, replace=False)))
    X = sample.write_rows(0, size, np.empty((size, sample.width)))
    sample = replace(sample, X=X[:, sample.intercept :], center=None, scale=None)
    rows = lay_out(sample, replace(choose_layout(sample, dtype, "gpu"), shards=1))
    problem = Problem(rows, loss=loss, intercept=design.intercept)
    point = rng.normal(size=start.shape)
    point /= max(np.abs(X @ point).mean(), np.finfo(dtype).tiny ** 0.25)
    errors = []
    for weights in (start.astype(dtype), point.astype(dtype)):
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            found = np.asarray(_gradient(problem, weights), np.float64)
        with np.errstate(all="ignore"):
            expected = closed_form.gradient(weights, X, sample.y, sample.shares)
            # Rounding moves a score in proportion to its terms, and a residual by no more.
            reach = 1 + (np.abs(X) @ np.abs(weights)).max()
            scale = np.abs(X).T @ sample.shares
            error = float(np.abs(found - expected).max() / (scale.max() or 1))
        if not reach < np.finfo(dtype).max:
            continue  # a start that overflows makes a diverged run, not a wrong gradient
        if not error <= ROUNDINGS_ALLOWED * np.finfo(dtype).eps * reach:
            raise GradientMismatch(
                f"autodiff and the analytic gradient differ by a relative {error:.1e} on this "
                "data, so nothing was trained. `gdlab check` says where they part."
            )
        errors.append(error)
    return max(errors, default=0.0)
