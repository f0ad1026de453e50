"""The baselines as a practised JAX user would script them, in the form of `scripts`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from experiments.benchmarks.grid.scripts import Run

CUBIC_RATE = 10.0
RADIUS = 5.0  # of a box that holds every start


def _next_heads(run: Run, t: Array, p: float) -> Array:
    """Drawing the wait is faster than a toss at every step, and gives gdlab's coin."""
    return t + jax.random.geometric(run.key(t), jnp.float32(p), dtype=int)


def _change(run: Run, w: Array, other: Array, rows: Array) -> Array:
    """g(w) - g(other), with one product for both."""
    slopes = run.slopes(w, rows) - run.slopes(other, rows)
    return slopes @ run.X[rows] / len(rows) + run.pull(w - other)


def _anchor(run: Run, t: Array, previous: Array, kept: Any) -> Any:
    """Its weights, their gradient, and the step before which it moves."""

    def moved() -> Any:
        return previous, run.gradient(previous), _next_heads(run, t, 1 / run.epoch)

    return lax.cond(t == kept[2], moved, lambda: kept)


def loopless_svrg(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w, kept = state[0], _anchor(run, t, *state[1:])
        return w - run.rate * (_change(run, w, kept[0], rows) + kept[1]), w, kept

    return (w, w, (w, w, 0)), step


def loopless_katyusha(run: Run, w: Array) -> Any:
    theta = jnp.minimum(jnp.sqrt(2 * run.l2 * run.rate * run.epoch / 3), 1 / 2)
    alpha = run.rate / (3 * theta)

    def step(state: Any, t: Array, rows: Array) -> Any:
        y, z, kept = *state[:2], _anchor(run, t, *state[2:])
        x = theta * z + kept[0] / 2 + (1 / 2 - theta) * y
        v = _change(run, x, kept[0], rows) + kept[1]
        move = alpha / (1 + alpha * run.l2) * (run.l2 * (x - z) - v)
        return x + theta * move, z + move, y, kept

    return (w, w, w, (w, w, 0)), step


def _recursive(run: Run, w: Array, next_exact: Callable[[Array], Array]) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        w, previous, v, due = state
        v, due = lax.cond(
            t == due,
            lambda: (run.gradient(w), next_exact(t)),
            lambda: (v + _change(run, w, previous, rows), due),
        )
        return w - run.rate * v, w, v, due

    return (w, w, w, 0), step


def sarah(run: Run, w: Array) -> Any:
    return _recursive(run, w, lambda t: t + run.epoch)


def page(run: Run, w: Array) -> Any:
    return _recursive(run, w, lambda t: _next_heads(run, t, 1 / (1 + run.epoch)))


def stochastic_polyak(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        value, g = jax.value_and_grad(run.objective)(state[0], rows)
        return (state[0] - jnp.minimum(2 * value / (g @ g), run.rate) * g,)

    return (w,), step


def clipped_sgd(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: Array) -> Any:
        g = run.gradient(state[0], rows)
        return (state[0] - run.rate * jnp.minimum(1, lax.rsqrt(g @ g)) * g,)

    return (w,), step


def adaptive_gd(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: None) -> Any:
        w, previous, before, last, theta = state
        g = run.gradient(w)
        local = jnp.linalg.norm(w - previous) / (2 * jnp.linalg.norm(g - before))
        rate = jnp.where(
            (t > 0) & (g != before).any(), jnp.minimum(jnp.sqrt(1 + theta) * last, local), last
        )
        return w - rate * g, w, g, rate, jnp.where(t > 0, rate / last, jnp.inf)

    return (w, w, w, run.rate, jnp.inf), step


def barzilai_borwein(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: None) -> Any:
        w, g = state[0], run.gradient(state[0])
        s, y = w - state[1], g - state[2]
        return w - jnp.where(s @ y > 0, s @ s / (s @ y), run.rate) * g, w, g

    return (w, w, w), step


def bfgs(run: Run, w: Array) -> Any:
    search = optax.scale_by_zoom_linesearch(20, initial_guess_strategy="one")

    def step(state: Any, t: None, rows: None) -> Any:
        w, value, g, B, searched, first = state
        known = {"value": value, "grad": g, "value_fn": run.objective}
        s, searched = search.update(-B @ g, searched, w, **known)
        y = searched.grad - g
        rho, scale = 1 / (s @ y), jnp.where(first, s @ y / (y @ y) / B[0, 0], 1)
        image = scale * (B @ y)
        u = rho * ((1 + rho * (y @ image)) / 2 * s - image)
        B = scale * B + jnp.outer(u, s) + jnp.outer(s, u)
        return w + s, searched.value, searched.grad, B, searched, False

    value, g = jax.value_and_grad(run.objective)(w)
    return (w, value, g, jnp.eye(len(w)) / jnp.linalg.norm(g), search.init(w), True), step


def cubic_newton(run: Run, w: Array) -> Any:
    def step(state: Any, t: None, rows: None) -> Any:
        (w,) = state
        values, axes = jnp.linalg.eigh(run.hessian(w))
        g = run.gradient(w) @ axes

        def bisect(_: Array, ends: Any) -> Any:
            shift = (ends[0] + ends[1]) / 2
            too_long = jnp.linalg.norm(g / (values + shift)) > 2 * CUBIC_RATE * shift
            return jnp.where(too_long, shift, ends[0]), jnp.where(too_long, ends[1], shift)

        highest = jnp.sqrt(jnp.linalg.norm(g) / (2 * CUBIC_RATE))
        _, shift = lax.fori_loop(0, 50, bisect, (0.0, highest))
        return (w - axes @ (g / (values + shift)),)

    return (w,), step


def coordinate_descent(run: Run, w: Array) -> Any:
    # Unless the copy is flat, XLA leaves it in the order of the rows.
    columns = lax.optimization_barrier(run.X.T.ravel()).reshape(len(w), -1)
    l2 = run.pull(jnp.ones_like(w))
    rates = run.rate / ((columns**2).mean(axis=1) / 4 + l2)

    def update(state: Any, j: Array) -> Any:
        (w, z), x = state, columns[j]
        move = -rates[j] * ((jax.nn.sigmoid(z) - run.y) @ x / len(x) + l2[j] * w[j])
        return (w.at[j].add(move), z + move * x), None

    def step(state: Any, t: Array, rows: None) -> Any:
        return lax.scan(update, state, jax.random.permutation(run.key(t), len(w)))[0]

    return (w, run.X @ w), step


def frank_wolfe(run: Run, w: Array) -> Any:
    def step(state: Any, t: Array, rows: None) -> Any:
        (w,) = state
        return (w - run.rate * (RADIUS * jnp.sign(run.gradient(w)) + w),)

    return (w,), step
