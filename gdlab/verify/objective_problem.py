"""Compares autodiff of a `model.objective` with its values. There is no closed form."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from gdlab.engine.groups import Form
from gdlab.model.penalties import penalties_of
from gdlab.model.problem import Problem
from gdlab.verify.diagnosis import Clues, diagnosed
from gdlab.verify.forward import NO_FORWARD_MODE, lacks_forward_mode, slope_and_product
from gdlab.verify.function import RELATIVE_TOLERANCE, Flat, Function
from gdlab.verify.gradient import check_gradient
from gdlab.verify.probes import Check, Probe, ProbePoint


class ObjectiveProblem:
    against = "plain autodiff"

    def __init__(self, form: Form, start: np.ndarray) -> None:
        assert form.function is not None
        self.form, self.f = form, jax.jit(form.function)
        self.start = ProbePoint("model.init", "special", self._rounded(start))
        self._function(self.start)  # refuses a start at which the objective is not finite

    def _rounded(self, weights: np.ndarray) -> np.ndarray:
        return weights.astype(self.form.dtype).astype(np.float64)

    def _function(self, point: ProbePoint) -> Function:
        return Function(self.f, Flat(point.weights.astype(self.form.dtype)))

    def points(self, trained: Sequence[ProbePoint]) -> list[ProbePoint]:
        """The start, and those of the usual points that lie where the objective is defined."""
        around = self._function(self.start)
        x = self.start.weights
        others = [
            ProbePoint("a random point", "ordinary", self._rounded(x + radius * around.direction()))
            for radius in (0.1, 0.5, 0.9)
        ]
        if x.any() and np.isfinite(around.autodiff(0 * x)).all():
            others.append(ProbePoint("w = 0", "special", 0 * x))
        values = [(p, self.f(p.weights.astype(self.form.dtype))) for p in (*others, *trained)]
        moderate = np.sqrt(np.finfo(self.form.dtype).max)
        return [self.start] + [point for point, value in values if abs(value) < moderate]

    def clues(self, l2: float | None) -> Clues:
        return Clues(lambda i: f"w[{i}]", self.form.dtype, 0, l2=l2)

    def gradient(self, point: ProbePoint, l2: float) -> Probe:
        function = self._function(point)
        expected, pull = function.autodiff(point.weights), l2 * point.weights
        size, allowed = function.rounding([point], [expected])
        allowed += RELATIVE_TOLERANCE[self.form.dtype] * np.abs(pull)
        return Probe(point, expected + pull, size + np.abs(pull), allowed)

    def value(self, point: ProbePoint, l2: float) -> Probe:
        function, w = self._function(point), point.weights
        penalty = l2 / 2 * w @ w
        size = abs(function.value) + penalty + np.abs(function.autodiff(w)) @ np.abs(w)
        noise = function.line(w, function.direction()).noise
        tolerance = RELATIVE_TOLERANCE[self.form.dtype] * size + 8 * noise
        return Probe(point, *np.array([[function.value + penalty], [size], [tolerance]]))

    def checks(self, problem: Problem, points: Sequence[ProbePoint], l2: float) -> list[Check]:
        dtype = self.form.dtype
        problem = replace(problem, penalties=penalties_of(np.array(l2, dtype)))
        probes = [self.gradient(point, l2) for point in points]
        weights = [point.weights.astype(dtype) for point in points]
        gradient = jax.jit(Problem.gradient)
        reverse = [np.asarray(gradient(problem, w), np.float64) for w in weights]
        curves = []
        for point in points:
            function, probe = self._function(point), self.gradient(point, 0)
            v = function.direction()
            test = function.line(point.weights, v).test(
                probe.expected @ v, probe.tolerance @ abs(v)
            )
            curves.append((point.name, test))
        taylor = Check.of_taylor("gradient, Taylor remainder", "the objective's values", curves)
        if not taylor.ok:
            at = next(w for w, (_, test) in zip(weights, curves, strict=True) if not test.ok)
            report = check_gradient(self.f, x=at)
            taylor = replace(taylor, diagnosis="" if report.ok else report.diagnosis)
        checks = [
            diagnosed("gradient, reverse mode", self.against, probes, reverse, self.clues(l2))
        ]
        try:
            return [*checks, taylor, *self._forward(problem, probes)]
        except TypeError as error:
            if not lacks_forward_mode(error):
                raise
            return [*checks, taylor, NO_FORWARD_MODE]

    def _forward(self, problem: Problem, probes: Sequence[Probe]) -> list[Check]:
        @jax.jit
        def forward(weights: Array, v: Array) -> tuple[Array, Array, Array]:
            slope, product = slope_and_product(problem, weights, v)
            return slope, problem.gradient(weights) @ v, product

        along, slopes, curves = [], [], []
        for probe in probes:
            point, dtype = probe.point, self.form.dtype
            v = self._function(point).direction().astype(dtype)
            slope, _, product = forward(point.weights.astype(dtype), v)
            along.append(probe.along(v))
            slopes.append(np.array([slope], np.float64))
            if point.name == "a random point":
                flat = Flat(point.weights.astype(dtype))
                line = Function(lambda w, v=v: forward(w, v)[1], flat).line(point.weights, v)  # type: ignore[misc]
                allowed = RELATIVE_TOLERANCE[dtype] * float(np.abs(product) @ np.abs(v))
                curves.append((point.name, line.test(float(product @ v), allowed)))
        checks = [Check.comparing("gradient, forward mode", self.against, along, slopes)]
        if curves:
            second = Check.of_taylor("Hessian, Taylor remainder", "the gradients", curves)
            checks.append(replace(second, curves=()))
        return checks
