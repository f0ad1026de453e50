"""Other problems as a practised JAX user would script them, in the form of `scripts`."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from experiments.benchmarks.grid.scripts import Run, saga

STRENGTH, RADIUS, HIDDEN = 0.1, 3.0, 16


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


class Network(Run):
    def scores(self, layers: Any, X: Array) -> Array:
        (first, bias), (second, offset) = layers
        return (jnp.tanh(X[:, 1:] @ first + bias) @ second + offset)[:, 0]

    def objective(self, w: Any, rows: Any = None) -> Array:
        X, y = (self.X, self.y) if rows is None else (self.X[rows], self.y[rows])
        losses = optax.sigmoid_binary_cross_entropy(self.scores(w, X), y)
        return losses.mean() + self.l2 / 2 * optax.tree.norm(w, squared=True)

    def measures(self, w: Any) -> Array:
        value, gradient = jax.value_and_grad(self.objective)(w)
        accuracy = ((self.scores(w, self.X) > 0) == self.y).mean()
        return jnp.stack([value, optax.tree.norm(gradient), accuracy])


def on_network(run: Run, w: Array) -> Any:
    def layer(key: Array, inputs: int, units: int) -> Any:
        kernel = jax.random.normal(key, (inputs, units), "f4") / inputs**0.5
        return kernel.astype(w.dtype), jnp.zeros(units)

    def step(state: Any, t: Array, rows: Any) -> Any:
        return (optax.tree.add_scale(state[0], -run.rate, run.gradient(state[0], rows)),)

    first, second = jax.random.split(jax.random.key(run.seed))
    return ((layer(first, len(w) - 1, HIDDEN), layer(second, HIDDEN, 1)),), step


class InL2Ball(Run):
    project = staticmethod(optax.projections.projection_l2_ball)

    def measures(self, w: Array) -> Array:
        """Under a constraint, the length of a projected step takes the gradient's place."""
        value, gradient = jax.value_and_grad(self.objective)(w)
        move, accuracy = w - self.project(w - gradient, RADIUS), ((self.X @ w > 0) == self.y).mean()
        return jnp.stack([value, jnp.linalg.norm(move), accuracy])


class InL1Ball(InL2Ball):
    project = staticmethod(optax.projections.projection_l1_ball)


def projected(run: InL2Ball, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Any) -> Any:
        return (run.project(state[0] - run.rate * run.gradient(state[0], rows), RADIUS),)

    return (run.project(w, RADIUS),), step


def chances_of(X: Any) -> Any:
    squares = (X**2).sum(axis=1)
    return (1 / len(X) + squares / squares.sum()) / 2


def by_importance(run: Run, w: Array) -> Any:
    return saga(run, w, 1 / (len(run.y) * chances_of(run.X)))
