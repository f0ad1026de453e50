"""Compares autodiff of a loss on a data set with the closed form and with the loss's values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from gdlab.engine.groups import Form
from gdlab.engine.programs import Jit
from gdlab.model import closed_form
from gdlab.model.design import Design
from gdlab.model.losses import Loss
from gdlab.model.penalties import penalties_of
from gdlab.model.problem import Problem
from gdlab.verify import losses
from gdlab.verify.diagnosis import Clues, diagnosed
from gdlab.verify.forward import NO_FORWARD_MODE, lacks_forward_mode, slope_and_product
from gdlab.verify.probes import Check, Probe, ProbePoint, coordinate_names
from gdlab.verify.reference import CLOSED_FORM, LARGEST_SCORE, Reference
from gdlab.verify.taylor import Line

# For directions that move no score by more than 1.
LADDER = 2.0 ** np.arange(0, -46, -1)
SAMPLE_ROWS, SAMPLE_ENTRIES = 128, 1 << 20
HESSIAN_SIDE = 128


class DataProblem:
    def __init__(self, design: Design, form: Form, features: Sequence[str], analytic: bool) -> None:
        assert form.loss is not None
        self.loss, self.form, self.analytic = form.loss, form, analytic
        # Sparse storage rounds in its own way, since it centres after the product.
        design = replace(design, X=sparse.csr_array(design.X)) if form.sparse else design
        formulas = CLOSED_FORM if analytic else losses.by_autodiff(self.loss)
        self.reference = Reference(
            design, form.dtype, formulas, penalize_intercept=not form.intercept
        )
        self.reach = LARGEST_SCORE if analytic else losses.reach(self.loss)
        formula = "(σ − y)·x" if form.outputs == 1 else "(p − y)·x"
        self.against = formula if analytic else "float64 autodiff"
        second = "Xᵀdiag(σ(1 − σ))X" if form.outputs == 1 else "Σ (diag p − ppᵀ) ⊗ xxᵀ"
        self._second = second if analytic else self.against
        self._name = coordinate_names(features, design.intercept, design.weights_shape)
        self._known: dict[tuple[str, int], Probe] = {}

    def points(self, trained: Sequence[ProbePoint]) -> list[ProbePoint]:
        within = [p for p in trained if self.reference.largest_score(p.weights) <= self.reach]
        return self.reference.points(self.reach) + within

    def clues(self, l2: float | None) -> Clues:
        form, n = self.form, self.reference.design.n
        return Clues(self._name, form.dtype, form.intercept * form.outputs, n, l2)

    def gradient(self, point: ProbePoint, l2: float) -> Probe:
        return self.reference.with_l2(self._remembered(self.reference.gradient, point), l2)

    def value(self, point: ProbePoint, l2: float) -> Probe:
        probe = self._remembered(self.reference.value, point)
        penalty = l2 / 2 * np.sum(self.reference.penalised(point.weights) ** 2)
        allowed = (32 + self.form.size) * self.reference.epsilon * penalty
        return Probe(
            point, probe.expected + penalty, probe.size + penalty, probe.tolerance + allowed
        )

    def _remembered(self, make: Callable[[ProbePoint], Probe], point: ProbePoint) -> Probe:
        key = make.__name__, id(point)  # the probe keeps its point alive
        if key not in self._known:
            self._known[key] = make(point)
        return self._known[key]

    def checks(self, problem: Problem, points: Sequence[ProbePoint], l2: float) -> list[Check]:
        """`problem` holds the same rows on a device."""
        reference, dtype = self.reference, self.form.dtype
        problem = replace(problem, penalties=penalties_of(np.array(l2, dtype)))
        rng = np.random.default_rng(1)
        lines = [(point, reference.random(rng, 1)) for point in points]
        on_device = [(point.weights.astype(dtype), v.astype(dtype)) for point, v in lines]
        rows = self._sample[0].astype(np.int32)
        reverse, per_row = _columns(_reverse(problem, w, rows) for w, _ in on_device)
        probes = [self.gradient(point, l2) for point in points]
        if self.analytic:
            checks = losses.check_closed_form(self.loss, reference.design.classes, dtype)
        else:
            checks = [
                losses.check_finite(self.loss, dtype, self.reach),
                losses.check_slopes(self.loss),
            ]
        if self.analytic and self.form.outputs == 1:
            twins = [replace(p, expected=self._twin(p.point.weights, l2)) for p in probes]
            checks.append(Check.comparing("gradient, labels ±1", "−y·x·σ(−y·w·x)", twins, reverse))
        row_probes = [self._per_row(point) for point in points]
        checks += [
            diagnosed("gradient, reverse mode", self.against, probes, reverse, self.clues(l2)),
            self._taylor(lines, probes, reverse, l2),
            Check.comparing(
                f"gradients of {len(rows)} single rows", self.against, row_probes, per_row
            ),
        ]
        try:
            forward, products = _columns(_forward(problem, *each) for each in on_device)
        except TypeError as error:
            if self.analytic or not lacks_forward_mode(error):
                raise
            return [*checks, NO_FORWARD_MODE]
        along = [probe.along(v) for probe, (_, v) in zip(probes, lines, strict=True)]
        curved = [reference.with_l2(reference.hessian_vector(p, v), l2, v) for p, v in lines]
        checks += [
            Check.comparing("gradient, forward mode", self.against, along, forward),
            Check.comparing("Hessian × vector", self._second, curved, products),
        ]
        return [*checks, self._hessian(points) if self.analytic else self._second_taylor(lines)]

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of some rows, among them the first and the last, and their dense matrix."""
        design = self.reference.design
        count = min(design.n, SAMPLE_ROWS, max(SAMPLE_ENTRIES // self.form.size, 2))
        rows = np.linspace(0, design.n - 1, count).round().astype(int)
        return rows, design.sample(rows).write_rows(0, count, np.empty((count, design.width)))

    def _twin(self, weights: np.ndarray, l2: float) -> np.ndarray:
        design = self.reference.design
        slopes = closed_form.signed_residuals(design.times(weights), 2.0 * design.y - 1)
        return design.transposed_times(design.shares * slopes) + l2 * self.reference.penalised(
            weights
        )

    def _per_row(self, point: ProbePoint) -> Probe:
        rows, X = self._sample
        part = self.reference.on_rows(rows, 1.0)
        slopes, size, moved = part.slopes(point.weights)
        terms = np.abs(X)
        if self.form.sparse and (shift := self.reference.design.sparse_form[1]) is not None:
            terms = np.abs(X + shift) + np.abs(shift)
        outer = partial(np.einsum, "i,ij,i...->ij...", part.design.shares)
        tolerance = outer(terms, 32 * part.epsilon * size + moved) + np.finfo(part.dtype).tiny
        return Probe(point, outer(X, slopes), outer(terms, size), tolerance)

    def _hessian(self, points: Sequence[ProbePoint]) -> Check:
        """The matrix itself, on the sample's fullest columns, which keeps it small."""
        (rows, X), dtype = self._sample, self.form.dtype
        labels = self.reference.design.y[rows]
        count = max(HESSIAN_SIDE // self.form.outputs, 1)
        columns = np.argsort(-np.count_nonzero(X, axis=0), kind="stable")[:count]
        part = self.reference.rounded(X[:, columns])
        probes, found = [], []
        for point in points:
            z = self.reference.rounded(X @ point.weights)
            units = np.eye(self.form.outputs).reshape(-1, 1, *z.shape[1:])
            curvatures = np.stack([closed_form.curvatures_times(z, u + 0 * z) for u in units], -1)
            curvatures = curvatures.reshape(len(z), len(units), len(units))
            expected = np.einsum("ia,ikl,ib->akbl", part, curvatures, part, optimize=True)
            size = (np.abs(part).T @ np.abs(part))[:, None, :, None] / 4 + 0 * expected
            relative = (64 + 2 * len(z) + 4 * np.abs(z).max()) * self.reference.epsilon
            probes.append(Probe(point, expected, size, relative * size + np.finfo(dtype).tiny))
            arrays = (x.astype(dtype) for x in (part, z, labels))
            found.append(np.asarray(_hessian(self.loss, *arrays)).reshape(expected.shape))
        return Check.comparing(f"Hessian of {len(rows)} rows", self._second, probes, found)

    def _line(self, weights: np.ndarray, v: np.ndarray, l2: float, order: int) -> Line:
        design, penalised = self.reference.design, self.reference.penalised
        arrays = design.times(weights), design.times(v), design.y.astype(np.float64), design.shares
        w, v = penalised(weights), penalised(v)

        def values(h: np.ndarray) -> np.ndarray:
            penalty = l2 * (h * np.sum(w * v) + h**2 * np.sum(v * v) / 2)
            return np.asarray(_on_line(self.loss, order, h, *arrays)) + penalty

        return Line(values, np.dtype(np.float64), LADDER)

    def _taylor(
        self, lines: Sequence[Any], probes: Sequence[Probe], found: Sequence[np.ndarray], l2: float
    ) -> Check:
        curves = []
        for (point, v), probe, gradient in zip(lines, probes, found, strict=True):
            allowed = float(probe.along(v).tolerance[0])
            test = self._line(point.weights, v, l2, 0).test(float(np.sum(gradient * v)), allowed)
            curves.append((point.name, test))
        return Check.of_taylor("gradient, Taylor remainder", "the loss's values", curves)

    def _second_taylor(self, lines: Sequence[Any]) -> Check:
        curves = []
        for point, v in lines:
            if point.place == "ordinary":
                probe = self.reference.hessian_vector(point, v).along(v)
                test = self._line(point.weights, v, 0, 1).test(
                    probe.expected[0], probe.tolerance[0]
                )
                curves.append((point.name, test))
        return replace(
            Check.of_taylor("Hessian, Taylor remainder", "the slopes", curves), curves=()
        )


def _columns(results: Any) -> list[list[np.ndarray]]:
    return [[np.array(x, np.float64, ndmin=1) for x in each] for each in zip(*results, strict=True)]


@Jit
def _reverse(problem: Problem, weights: Array, rows: Array) -> tuple[Array, Array]:
    def of_row(row: Array) -> Array:
        return problem.keeping().batch(row[None], 1.0).gradient(weights)

    return jax.grad(problem.value)(weights), lax.map(of_row, rows)


_forward = Jit(slope_and_product)


@partial(Jit, static=1)
def _hessian(loss: Loss, X: Array, scores: Array, labels: Array) -> Array:
    start = jnp.zeros((X.shape[1], *scores.shape[1:]), X.dtype)
    return jax.hessian(lambda move: loss.values(scores + X @ move, labels).sum())(start)


@partial(Jit, static=2)
def _on_line(
    loss: Loss, order: int, steps: Array, scores: Array, moves: Array, labels: Array, shares: Array
) -> Array:
    """The data's term, or for order 1 its slope along the line, at each of the steps."""

    def at(step: Array) -> Array:
        z = scores + step * moves
        return shares @ (loss.slopes(z, labels) * moves if order else loss.values(z, labels))

    return lax.map(at, steps)
