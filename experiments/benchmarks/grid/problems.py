"""Other problems as a practised JAX user would script them, in the form of `scripts`."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from experiments.benchmarks.grid.scripts import Run, saga

STRENGTH, RADIUS = 0.1, 3.0


class Nonconvex(Run):
    def objective(self, w: Array, rows: Any = None) -> Array:
        squares = w**2 * (jnp.arange(len(w)) > 0)
        return super().objective(w, rows) + STRENGTH * jnp.sum(squares / (1 + squares))


class LeastSquares(Run):
    def objective(self, w: Array, rows: Any = None) -> Array:
        X, y = (self.X, self.y) if rows is None else (self.X[rows], self.y[rows])
        return optax.l2_loss(X @ w, y).mean() + self.pull(w) @ w / 2

    def measures(self, w: Array) -> Array:
        value, gradient = jax.value_and_grad(self.objective)(w)
        return jnp.stack([value, jnp.linalg.norm(gradient)])


def _projected(project: Any, run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Any) -> Any:
        return (project(state[0] - run.rate * run.gradient(state[0], rows), RADIUS),)

    return (project(w, RADIUS),), step


def in_l2_ball(run: Run, w: Array) -> Any:
    return _projected(optax.projections.projection_l2_ball, run, w)


def in_l1_ball(run: Run, w: Array) -> Any:
    return _projected(optax.projections.projection_l1_ball, run, w)


def chances_of(X: Any) -> Any:
    squares = (X**2).sum(axis=1)
    return (1 / len(X) + squares / squares.sum()) / 2


def by_importance(run: Run, w: Array) -> Any:
    return saga(run, w, 1 / (len(run.y) * chances_of(run.X)))
