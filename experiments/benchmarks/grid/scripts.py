"""Each family as a practised JAX user would script it.

A script gives a first state, whose first entry is the weights, and a step. `sweep` maps it over
step sizes and seeds, and computes gdlab's measures at the recorded steps alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from experiments.benchmarks.by_hand import loss
from experiments.benchmarks.grid.own_methods import SHAMPOO_SIDE, preconditioned

RECORDS = 50
WIDEST_HESSIAN = 1_000
SOLVED = 1e-7  # the gradient norm at which a solver stops


class Run(NamedTuple):
    X: Array
    y: Array
    l2: Array
    rate: Array
    seed: Array
    epoch: int  # its steps

    def pull(self, w: Array) -> Array:
        return self.l2 * w * (jnp.arange(len(w)) > 0)

    def objective(self, w: Array, rows: Any = None) -> Array:
        X, y = (self.X, self.y) if rows is None else (self.X[rows], self.y[rows])
        return loss(w, X, y) + self.pull(w) @ w / 2

    def gradient(self, w: Array, rows: Any = None) -> Array:
        return jax.grad(self.objective)(w, rows)

    def curvatures(self, w: Array) -> Array:
        p = jax.nn.sigmoid(self.X @ w)
        return p * (1 - p) / len(p)

    def hessian(self, w: Array) -> Array:
        return self.X.T * self.curvatures(w) @ self.X + jnp.diag(self.pull(jnp.ones_like(w)))

    def slopes(self, w: Array, rows: Array) -> Array:
        return jax.nn.sigmoid(self.X[rows] @ w) - self.y[rows]

    def key(self, t: Array) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed), t)

    def measures(self, w: Array) -> Array:
        value, gradient = jax.value_and_grad(self.objective)(w)
        accuracy = ((self.X @ w > 0) == self.y).mean()
        return jnp.stack([value, jnp.linalg.norm(gradient), accuracy])


def sgd(run: Run, w: Array) -> Any:
    return (w,), lambda state, t, rows: (state[0] - run.rate * run.gradient(state[0], rows),)


def adam(run: Run, w: Array) -> Any:
    optimiser = optax.adam(run.rate)

    def step(state: Any, t: Array, rows: Any) -> Any:
        updates, moments = optimiser.update(run.gradient(state[0], rows), state[1])
        return state[0] + updates, moments

    return (w, optimiser.init(w)), step


def _corrected(run: Run, w: Array, anchor: Array, full: Array, rows: Array) -> Array:
    return w - run.rate * (run.gradient(w, rows) - run.gradient(anchor, rows) + full)


def svrg(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w = state[0]
        anchor = lax.cond(t % run.epoch == 0, lambda: (w, run.gradient(w)), lambda: state[1:])
        return _corrected(run, w, *anchor, rows), *anchor

    return (w, w, w), step


def loopless_svrg(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w, coin = state[0], jax.random.bernoulli(run.key(t), 1 / run.epoch)
        anchor = lax.cond(coin, lambda: (w, run.gradient(w)), lambda: state[1:])
        return _corrected(run, *state, rows), *anchor

    return (w, w, run.gradient(w)), step


def _table(run: Run, entries: Array) -> tuple[Array, ...]:
    """With the rows and values of a write that is still to be made."""
    size = len(run.y) // run.epoch
    return entries, jnp.arange(size, dtype=jnp.int32), entries[:size]


def _exchanged(table: tuple[Array, ...], rows: Array, new: Array) -> tuple[Any, Array]:
    """The table with new entries, and their change. Writing a step late spares XLA a copy."""
    entries = table[0].at[table[1]].set(table[2], unique_indices=True)
    return (entries, rows, new), new - entries[rows]


def saga(run: Run, w: Array, corrections: Any = None) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w, table, mean = state
        table, change = _exchanged(table, rows, run.slopes(w, rows))
        total = change @ run.X[rows]
        estimate = total if corrections is None else (change * corrections[rows]) @ run.X[rows]
        w = w - run.rate * (estimate / len(rows) + mean + run.pull(w))
        return w, table, mean + total / len(run.y)

    return (w, _table(run, jnp.zeros_like(run.y)), 0 * w), step


def sag(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w, table, total = state
        gradients = run.slopes(w, rows)[:, None] * run.X[rows] + run.pull(w)
        table, change = _exchanged(table, rows, gradients)
        total = total + change.sum(axis=0)
        return w - run.rate * total / len(run.y), table, total

    return (w, _table(run, jnp.zeros_like(run.X)), 0 * w), step


def shampoo(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Any) -> Any:
        direction, moments = preconditioned(run.gradient(state[0], rows), state[1])
        return state[0] - run.rate * direction, moments

    return (w, jnp.eye(SHAMPOO_SIDE)), step


def pla(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: None) -> Any:
        signs = 2 * run.y - 1
        wrong = jnp.cumsum(signs * (run.X @ state[0]) <= 0, dtype=float)
        draw = (1 - jax.random.uniform(run.key(t), dtype=jnp.float32)) * wrong[-1]
        row = jnp.argmax(wrong >= draw)
        return (state[0] + (wrong[-1] > 0) * run.rate * signs[row] * run.X[row],)

    return (w,), step


def newton(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: None) -> Any:
        (w,) = state
        curvatures, gradient = run.curvatures(w), run.gradient(w)
        if len(w) > WIDEST_HESSIAN:

            def times(v: Array) -> Array:
                return curvatures * (run.X @ v) @ run.X + run.pull(v)

            return (w - jax.scipy.sparse.linalg.cg(times, gradient, tol=1e-2)[0],)
        return (w - jnp.linalg.solve(run.hessian(w), gradient),)

    return (w,), step


def lbfgs(run: Run, w: Array) -> Any:
    optimiser = optax.lbfgs()

    def step(state: Any, t: Array, rows: None) -> Any:
        w, memory = state
        value, gradient = optax.value_and_grad_from_state(run.objective)(w, state=memory)
        known = {"value": value, "grad": gradient, "value_fn": run.objective}
        updates, memory = optimiser.update(gradient, memory, w, **known)
        return w + updates, memory

    return (w, optimiser.init(w)), step


def _each(function: Callable[..., Any], *arguments: Any, in_turn: bool = False) -> Any:
    if len(arguments[0]) == 1:
        return function(*jax.tree.map(lambda x: x[0], arguments))[None]
    if in_turn:
        return lax.map(lambda each: function(*each), arguments)
    return jax.vmap(function)(*arguments)


@partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def sweep(
    script: Any,
    problem: type[Run],
    has_coin: bool,
    steps: int,
    epoch: int,
    data: Any,
    l2: float,
    rates: Array,
    seeds: Any,
) -> Array:
    """The measures for each seed, step size and record.

    `seeds` are their numbers, their starts, and their batches as (seeds, records, steps, size).
    """

    def train(rate: Array, seed: Array, start: Array, batches: Any) -> Array:
        run = problem(*data, l2, rate, seed, epoch)
        state, step = script(run, start)

        def stretch(state: Any, turns: Any) -> Any:
            state = lax.scan(lambda state, turn: (step(state, *turn), None), state, turns)[0]
            return state, run.measures(state[0])

        t = jnp.arange(steps).reshape(RECORDS, -1)
        return lax.scan(stretch, state, (t, batches))[1]

    def of_seed(*seed: Any) -> Array:
        return _each(lambda rate: train(rate, *seed), rates)

    # Under vmap, each seed's own coin would take the full gradient at every step.
    return _each(of_seed, *seeds, in_turn=has_coin)


@partial(jax.jit, static_argnums=0)
def solve(script: Any, data: Any, penalties: Array) -> Array:
    """The last measures for each value of l2, from a start at zero."""

    def train(l2: Array) -> Array:
        run = Run(*data, l2, None, None, 1)
        state, step = script(run, jnp.zeros(run.X.shape[1]))

        def advance(loop: Any) -> Any:
            state = step(loop[0], None, None)
            return state, run.measures(state[0])

        first = state, run.measures(state[0])
        return lax.while_loop(lambda loop: loop[1][1] > SOLVED, advance, first)[1]

    # Under vmap, runs that have stopped would go on computing.
    return _each(train, penalties, in_turn=True)
