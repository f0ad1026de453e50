"""Checks a network's loss as an objective: one plain sum, without blocks, padding or batches."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdlab.engine.groups import Form
from gdlab.model.design import Design
from gdlab.verify.diagnosis import Clues
from gdlab.verify.function import RELATIVE_TOLERANCE
from gdlab.verify.objective_problem import ObjectiveProblem
from gdlab.verify.probes import Probe, ProbePoint


class NetworkProblem(ObjectiveProblem):
    def __init__(self, design: Design, form: Form, start: np.ndarray) -> None:
        network, loss = form.network, form.loss
        assert network is not None and loss is not None
        X = np.concatenate([block[:, 1:] for _, block in design.blocks()])
        rows = tuple(each.astype(form.dtype) for each in (X, design.y, design.shares))

        def total(weights: Array, rows: tuple[Any, ...] = rows) -> Array:
            X, labels, shares = map(jnp.asarray, rows)
            return shares @ loss.values(network.scores(weights, X), labels)

        def sizes(weights: Array) -> Array:
            def add(sums: Array, row: tuple[Any, ...]) -> tuple[Array, None]:
                return sums + jnp.abs(jax.grad(total)(weights, tuple(x[None] for x in row))), None

            return lax.scan(add, jnp.zeros_like(weights), rows)[0]

        self._names, self._sizes = network.names, jax.jit(sizes)
        super().__init__(replace(form, function=total), start)

    def clues(self, l2: float | None) -> Clues:
        return Clues(self._names.__getitem__, self.form.dtype, 0, l2=l2)

    def gradient(self, point: ProbePoint, l2: float) -> Probe:
        """Rows' gradients may cancel, and rounding is relative to their own sizes."""
        probe, dtype = super().gradient(point, l2), self.form.dtype
        sizes = np.asarray(self._sizes(point.weights.astype(dtype)), np.float64)
        tolerance = probe.tolerance + RELATIVE_TOLERANCE[dtype] * sizes
        return replace(probe, size=probe.size + sizes, tolerance=tolerance)
