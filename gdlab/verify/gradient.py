"""`check_gradient`: a hand-written gradient, or a custom rule, against any scalar JAX function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from gdlab.engine import nans
from gdlab.errors import InputError
from gdlab.system import forks
from gdlab.verify.calling import as_numbers, call
from gdlab.verify.diagnosis import Clues, diagnose
from gdlab.verify.findings import Diagnosis, Finding
from gdlab.verify.function import Flat, Function
from gdlab.verify.probes import Probe, ProbePoint, compare
from gdlab.verify.taylor import Line, Taylor

NEIGHBOURS = 3
# How many coordinates are differenced one by one: always, and once a line has shown a fault.
COORDINATES, COORDINATES_ON_A_FAULT = 32, 256


@dataclass(frozen=True)
class GradientReport:
    ok: bool
    diagnosis: str  # the verdict in words
    kinds: tuple[str, ...] = ()  # a short name for each mistake, such as "sign"
    error: float = np.inf  # of the worst coordinate, relative to its size
    tolerance: float = 0.0  # of the same coordinate
    taylor: Taylor | None = None  # at x

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.diagnosis

    def __repr__(self) -> str:
        return f"GradientReport(ok={self.ok}, diagnosis={self.diagnosis!r})"


def check_gradient(
    f: Callable[[Any], Any], grad: Callable[[Any], Any] | None = None, x: Any = None
) -> GradientReport:
    """Checks `grad` against the scalar JAX function `f`, at `x` and around it.

    Args:
        f: Gives a scalar from a value like `x`.
        grad: Gives the gradient, in the structure and shapes of `x`. It may be plain NumPy. Without
            it, as in `check_gradient(f, x)`, the derivative that JAX takes of `f`, through any
            `custom_vjp` or `custom_jvp`, is tested against the values of `f`.
        x: An array or a pytree, whose dtype sets the tolerances.

    Returns:
        A report, with `ok` and a `diagnosis` in words.

    >>> check_gradient(lambda w: (w**3).sum(), lambda w: -3 * w**2, np.array([1.0, 2.0])).diagnosis
    'The sign is flipped.'
    """
    if x is None and not callable(grad):
        grad, x = None, grad
    if x is None or not callable(f) or not (grad is None or callable(grad)):
        raise InputError("call check_gradient(f, grad, x) or check_gradient(f, x), with functions.")
    forks.refuse_inherited_jax()
    flat = Flat(x)
    x64 = jax.enable_x64.value or any(leaf.dtype == np.float64 for leaf in flat.leaves)
    with (
        jax.enable_x64(x64),
        jax.default_matmul_precision("highest"),
        np.errstate(all="ignore"),
        nans.held_back(),
    ):
        try:
            return _Check(Function(f, flat), grad).report()
        except _WrongShape as wrong:
            return GradientReport(False, str(wrong.args[0]), wrong.args[0].kinds)


class _WrongShape(Exception):
    """Carries a diagnosis."""


class _Check:
    def __init__(self, function: Function, grad: Callable[[Any], Any] | None) -> None:
        self.function, self.grad, self.flat = function, grad, function.flat
        may_have_intercept = self.flat.single and len(self.flat.x) > 1
        self.clues = Clues(self.flat.name, function.dtype, int(may_have_intercept))

    def report(self) -> GradientReport:
        points = [ProbePoint("x", "special", self.flat.x), *self._neighbours()]
        found = [self._claimed(point.weights) for point in points]
        if not all(np.isfinite(each).all() for each in found[1:]) or len(points) == 1:
            # What works on a smaller scale has overflowed.
            small = [ProbePoint("x / 1024", "ordinary", self.flat.rounded(self.flat.x / 1024))]
            if (
                self._finite(small[0].weights)
                and np.isfinite(self._claimed(small[0].weights)).all()
            ):
                points = [replace(point, place="large") for point in points] + small
                found.append(self._claimed(small[0].weights))
        automatic = (
            found
            if self.grad is None
            else [self.function.autodiff_or_nan(p.weights) for p in points]
        )
        sizes, allowed = self.function.rounding(points, automatic)
        probes, tests, notes = [], [], []
        order = self.function.rng.permutation(len(self.flat.x))
        for point, claimed, auto in zip(points, found, automatic, strict=True):
            direction = self.function.direction()
            line = self.function.line(point.weights, direction)
            tests.append(_test(line, claimed, direction, allowed))
            trusted = self.grad is not None and _test(line, auto, direction, allowed).ok
            if trusted and not line.kinked:
                probes.append(Probe(point, auto, sizes, allowed))
                continue
            count = COORDINATES if tests[-1].ok else COORDINATES_ON_A_FAULT
            probes.append(self.function.by_differences(point, order[:count], allowed))
            if line.kinked and point.name == "x":
                notes.append("f has a kink at x, where any slope between its two is accepted.")
            elif self.grad is not None and point.name == "x":
                notes.append("Autodiff of f is wrong or missing at x, so f's values decided.")
        return self._verdict(probes, found, tests, notes)

    def _verdict(
        self, probes: list[Probe], found: list[np.ndarray], tests: list[Taylor], notes: list[str]
    ) -> GradientReport:
        diagnosis, worst = diagnose(probes, found, self.clues), compare(probes, found)
        failed = [
            (p.point.name, test) for p, test in zip(probes, tests, strict=True) if not test.ok
        ]
        if failed and not diagnosis.findings:
            text = f"Cannot tell what the mistake is. The Taylor test fails at {failed[0][0]}"
            diagnosis = Diagnosis((Finding("unknown", f"{text}: {failed[0][1]}."),))
        ok, words = not diagnosis.findings, [str(diagnosis)]
        if ok:
            words = [
                f"The gradient is right: its relative error is {worst.error:.1e} in "
                f"{self.function.dtype} (Taylor remainder: {tests[0]}).",
                *notes,
            ]
        elif tests[0].ok and compare(probes[:1], found[:1]).ok:
            words.append("That does not show at x itself, but does around it.")
        return GradientReport(
            ok, " ".join(words), diagnosis.kinds, worst.error, worst.tolerance, tests[0]
        )

    def _neighbours(self) -> list[ProbePoint]:
        """Points near x. They keep its signs, and f its order of magnitude, so as to be valid."""
        x, value, points = self.flat.x, self.function.value, []
        radii = 0.25 / 4.0 ** np.arange(24)
        for _ in range(NEIGHBOURS):
            moves = self.function.direction()
            values = self.function.values(len(radii), lambda i, v=moves: x + radii[i] * v)  # type: ignore[misc]
            for radius in radii[np.abs(values - value) <= max(abs(value), 1)][:1]:
                points.append(
                    ProbePoint("a point near x", "ordinary", self.flat.rounded(x + radius * moves))
                )
        return points

    def _finite(self, x: np.ndarray) -> bool:
        return bool(np.isfinite(self.function.f(self.flat.tree(x))))

    def _claimed(self, x: np.ndarray) -> np.ndarray:
        flat = self.flat
        if self.grad is None:
            return self.function.autodiff(x)
        result = call(self.grad, lambda copy: [flat.tree(x, copy)])
        try:
            parts = flat.structure.flatten_up_to(_like(result, flat.tree(x, np.asarray)))
            leaves = [as_numbers(part) for part in parts]
        except (TypeError, ValueError):
            text = f"it returned {jax.tree.structure(result)}, where x is {flat.structure}"
            raise _WrongShape(Diagnosis((Finding("shape", f"Wrong shape: {text}."),))) from None
        for name, leaf, like in zip(flat.names, leaves, flat.leaves, strict=True):
            if leaf.shape != like.shape:
                text = f"Wrong shape: {leaf.shape}, where {name} has shape {like.shape}."
                if flat.single and like.ndim == 1 and leaf.shape == (like.size - 1,):
                    text += " The intercept may be missing."
                raise _WrongShape(Diagnosis((Finding("shape", text),)))
        return flat.ravel(leaves)


def _test(line: Line, gradient: np.ndarray, direction: np.ndarray, allowed: np.ndarray) -> Taylor:
    return line.test(float(gradient @ direction), float(allowed @ np.abs(direction)))


def _like(result: Any, x: Any) -> Any:
    """People return a tuple for a list, and a list for a tuple."""
    plain = type(x) in (list, tuple) and isinstance(result, list | tuple)
    return type(x)(result) if plain else result
