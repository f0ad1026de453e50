"""What a function's values alone say about its derivative along a line.

There is no step size to choose: the function is evaluated on a ladder of steps, each half the
last, and its rounding noise is measured on the same ladder.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

WIDE_LADDER = 2.0 ** np.arange(3, -60, -1)
# A slope is read off this many steps, the finest whose remainder stands this far above the noise.
SLOPE_STEPS, CLEARANCE = 5, 8
# Halfway between a wrong gradient's 1 and a right one's 2.
LEAST_SLOPE = 1.5


@dataclass(frozen=True)
class Taylor:
    """|φ(±h) - φ(0) ∓ h φ'(0)| falls as h² if φ'(0) is right, and as h if it is wrong.

    The slope is above 2 where the curvature is 0, and None where the remainder is all rounding.
    """

    ok: bool
    slope: float | None
    kinked: bool
    steps: np.ndarray
    remainders: np.ndarray
    floor: np.ndarray  # the rounding level at each step

    def __str__(self) -> str:
        if self.kinked:
            return f"a kink, {'within' if self.ok else 'outside'} its one-sided slopes"
        if not self.ok and (self.slope is None or self.slope >= LEAST_SLOPE):
            return "a first-order term is left"
        return "at rounding level" if self.slope is None else f"slope {self.slope:.2f}"


class Line:
    """φ(h) = f(x + h·v), given as a function of an array of h, whose values have this dtype.

    `derivative` estimates φ'(0) to within `error`. At a kink the two span its one-sided slopes.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        values: Callable[[np.ndarray], np.ndarray],
        dtype: np.dtype | str,
        steps: np.ndarray = WIDE_LADDER,
    ) -> None:
        found = np.asarray(values(np.r_[0, steps, -steps]), np.float64)
        found = np.where(np.isfinite(found), found, np.nan)
        self.steps, self.value, epsilon = steps, float(found[0]), float(np.finfo(dtype).eps)
        self.changes = ahead, behind = found[1:].reshape(2, -1) - found[0]
        odd, even = (ahead - behind) / 2, (ahead + behind) / 2
        roughness = _unexplained(odd, even) + _rounding(self.value, self.changes, epsilon)

        # Richardson's extrapolation leaves an error of the order of h⁴.
        estimates = (8 * odd[1:] - odd[:-1]) / (3 * steps[:-1])
        errors = 2 * roughness[:-1] / steps[:-1]
        # Far down the ladder one term of a sum can freeze while another still moves smoothly, so
        # the first step that is good enough is safer than the one that looks best.
        precise = errors < epsilon**0.6 * np.abs(estimates)
        best = int(precise.argmax() if precise.any() else errors.argmin())
        moved = np.flatnonzero((self.changes != 0).any(axis=0)).max(initial=0)
        quiet = min(best + 6, len(steps) - 3) if precise.any() else max(moved - 8, 0)
        self.noise = float(roughness[quiet])
        bend = self._slope(np.abs(even), self.noise)
        self.kinked = not precise.any() and bend is not None and bend < LEAST_SLOPE
        if self.kinked:
            secants = np.array([ahead, -behind]) / steps
            doubts = 4 * np.abs(np.diff(secants)).max(axis=0) + 2 * self.noise / steps[:-1]
            best = int(np.nan_to_num(doubts, nan=np.inf).argmin())
            estimates, errors = odd / steps, np.abs(even / steps)[:-1] + doubts
        known = np.isfinite(estimates[best] + errors[best])
        self.derivative = float(estimates[best]) if known else 0.0
        self.error = float(errors[best]) if known else np.inf

    @np.errstate(all="ignore")
    def test(self, claimed: float, allowed: float) -> Taylor:
        """Tests a claimed φ'(0), whose own rounding error may be as large as `allowed`."""
        linear = claimed * self.steps
        remainders = np.abs(self.changes - [linear, -linear]).max(axis=0)
        off = abs(claimed - self.derivative)
        floor = self.noise + min(allowed, off + self.error) * self.steps
        slope = self._slope(remainders, floor)
        # The slope is 2 just where the remainder has no term in h. Extrapolation measures that
        # term even when it is too small to bend the slope, so it gives the verdict.
        ok = bool(np.isfinite(self.value) and off <= self.error + allowed)
        if ok and slope is not None and slope < LEAST_SLOPE:
            slope = None  # only far steps, where f is no parabola, stand above the rounding
        return Taylor(ok, slope, self.kinked, self.steps, remainders, floor)

    def _slope(self, remainders: np.ndarray, floor: np.ndarray | float) -> float | None:
        clear = remainders > CLEARANCE * floor
        windows = np.lib.stride_tricks.sliding_window_view(clear, SLOPE_STEPS).all(axis=1)
        if not windows.any():
            return None
        first = int(np.flatnonzero(windows)[-1])
        finest, last = slice(first, first + SLOPE_STEPS), first + SLOPE_STEPS - 1
        if last + 1 < len(clear) and remainders[last] > 64 * remainders[last + 1]:
            return None  # no power of h falls so fast: a kink nearby has been left behind
        return float(np.polyfit(np.log(self.steps[finest]), np.log(remainders[finest]), 1)[0])


def _unexplained(odd: np.ndarray, even: np.ndarray) -> np.ndarray:
    """For each step, the most that a quartic in h fails to fit there or further down."""
    left = np.maximum(
        np.abs(odd[:-2] - 10 * odd[1:-1] + 16 * odd[2:]),
        np.abs(even[:-2] - 20 * even[1:-1] + 64 * even[2:]) / 4,
    )
    left = np.nan_to_num(np.r_[left, 0, 0], nan=np.inf, posinf=np.inf)
    return np.maximum.accumulate(left[::-1])[::-1]


def _rounding(value: float, changes: np.ndarray, epsilon: float) -> np.ndarray:
    sizes = np.nan_to_num(np.abs(changes))
    # A value that came from cancellation moves in jumps far above its own last digit. A smallest
    # change that is not small is no such jump, but the end of a flat stretch, as a hinge has.
    jump = sizes[sizes > 0].min(initial=np.inf)
    if jump > max(1e-4 * sizes.max(), 1e3 * epsilon):
        jump = epsilon
    return 4 * jump + 8 * epsilon * (abs(np.nan_to_num(value)) + sizes.max(axis=0))
