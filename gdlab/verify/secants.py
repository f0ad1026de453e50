"""A coarse test of a slope against a function's values, for the check that can stop a study.

A derivative lies between the secants on its two sides. A kink or noisy values only widen that
range, so it raises no false alarm, and it still shows an error of a few percent.
"""

import numpy as np

_SIDE = 2.0 ** np.arange(-6, -17, -1)
STEPS = np.r_[0, _SIDE, -_SIDE]
# Wide enough for a slope that was computed in float32.
TOLERANCE = 1e-4
LIKELY_CAUSES = "Look for a custom_jvp, a custom_vjp or a stop_gradient."


@np.errstate(all="ignore")
def contradicted(
    slopes: np.ndarray, sizes: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each slope is wrong, and what its values give. Their last axis has STEPS.

    Rounding is relative to `sizes`. Where anything is not finite, nothing is contradicted.
    """
    secants = (values[..., 1:] - values[..., :1]) / STEPS[1:]
    allowed = TOLERANCE * sizes + np.spacing(np.abs(values[..., 0])) / _SIDE[0]
    wrong = (slopes < secants.min(axis=-1) - allowed) | (slopes > secants.max(axis=-1) + allowed)
    return wrong, (secants[..., len(_SIDE) - 1] + secants[..., -1]) / 2
