"""For the few unpenalised problems whose Newton steps end among margins too large to matter.

Such a row has no say in the step, so the step neither shows a separation nor certifies a minimiser.
"""

import numpy as np

from gdlab.optimum.batch import Batch, Evaluation
from gdlab.optimum.equations import Solver
from gdlab.optimum.inverse import spectrum
from gdlab.optimum.newton import Solved, minimise
from gdlab.optimum.separation import proven

FAR = 20.0
MOST_ENTRIES = 5_000_000
# Ctrl-C cannot interrupt a linear programme.
MOST_SECONDS = 1.0
NEGLIGIBLE = 1e-9


def settle(batch: Batch, stuck: Solved) -> Solved:
    """Carries on with a batch of one, from weights that are as good as the least but not proven."""
    while np.isinf(stuck.error).any():
        point = Evaluation(batch := batch.keeping(stuck.alive), stuck.weights)
        far = batch.alive & (point.terms.margins(point.scores) > FAR)
        if not far.any():
            break
        gone, parts = proven(batch, _programmed_direction(batch, far), far)
        if not gone.any():
            # No loss is negative, so leaving margins out gives a lower bound.
            lower = minimise(batch.keeping(batch.alive & ~far), batch.zeros(), Solver())
            error = np.abs(point.value - lower.value) + lower.error
            error += point.precision * point.sensitivity
            return stuck._replace(value=point.value, error=error, sensitivity=point.sensitivity)
        further = minimise(batch.keeping(batch.alive & ~gone), batch.zeros(), Solver())
        stuck = further._replace(parts=stuck.parts + parts + further.parts)
    return stuck


def _programmed_direction(batch: Batch, far: np.ndarray) -> np.ndarray:
    """Of the directions that move only far margins and narrow none, one that widens them most."""
    near = Evaluation(batch.keeping(batch.alive & ~far), batch.zeros())
    directions, curvatures = spectrum(near.hessian(), near.precision)
    flat = directions[0].T[curvatures[0] == 0].reshape(-1, *near.weights.shape)
    if not 0 < len(flat) * far.sum() <= MOST_ENTRIES:
        return batch.zeros()
    spread = batch.features.transposed_times(batch.shares / batch.shares.sum(), np.abs)
    sizes = (spread * np.abs(flat)).sum(axis=(2, 3), keepdims=True)
    flat = np.where(sizes > 0, flat / sizes, 0)
    gains = np.stack([near.terms.margins(batch.features.times(each))[far] for each in flat], axis=1)
    gains[np.abs(gains) < NEGLIGIBLE] = 0
    gains = gains[gains.any(axis=1)]
    if not len(gains):
        return batch.zeros()
    from scipy.optimize import linprog

    gains /= np.abs(gains).max(axis=1, keepdims=True)
    limits = {"bounds": (-1, 1), "options": {"time_limit": MOST_SECONDS}}
    found = linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), **limits)
    return np.tensordot(found.x * gains.any(axis=0), flat, 1) if found.success else batch.zeros()
