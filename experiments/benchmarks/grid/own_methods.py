"""Methods as users write them, with no thought for the compiler."""

from typing import Any

import jax
import jax.numpy as jnp

import gdlab

SHAMPOO_SIDE = 32


def sag(learning_rate: Any) -> gdlab.Method:
    """Keeps a table with each row's latest gradient (Schmidt, Le Roux and Bach, 2017)."""

    def init(weights: jax.Array, problem: Any) -> Any:
        return jnp.zeros((problem.padded_rows, *weights.shape)), jnp.zeros_like(weights)

    def step(state: Any, turn: Any) -> gdlab.Step:
        table, total = state
        gradients = turn.row_gradients
        total = total + (gradients - table[turn.rows]).sum(axis=0)
        table = table.at[turn.rows].set(gradients)
        weights = turn.weights - learning_rate * total / turn.problem.n
        return gdlab.Step(weights, (table, total))

    return gdlab.Method(init, step, random=False)


def loopless_svrg(learning_rate: Any, p: Any) -> gdlab.Method:
    """A coin moves the anchor (Kovalev, Horváth and Richtárik, 2020)."""

    def init(weights: jax.Array, problem: Any) -> Any:
        return weights, problem.gradient(weights)

    def step(state: Any, turn: Any) -> gdlab.Step:
        anchor, full = state
        weights = turn.weights - learning_rate * (
            turn.gradient - turn.batch.gradient(anchor) + full
        )
        coin = jax.random.bernoulli(turn.key, p)
        state = jax.lax.cond(
            coin, lambda: (turn.weights, turn.problem.gradient(turn.weights)), lambda: state
        )
        return gdlab.Step(weights, state, turn.share + coin)

    return gdlab.Method(init, step)


def shampoo(learning_rate: Any) -> gdlab.Method:
    """One side of Shampoo (Gupta, Koren and Singer, 2018): an eigendecomposition at each step."""

    def init(weights: jax.Array, problem: Any) -> jax.Array:
        return jnp.eye(SHAMPOO_SIDE)

    def step(moments: jax.Array, turn: Any) -> gdlab.Step:
        direction, moments = preconditioned(turn.gradient, moments)
        return gdlab.Step(turn.weights - learning_rate * direction, moments)

    return gdlab.Method(init, step, random=False)


def preconditioned(gradient: jax.Array, moments: jax.Array) -> tuple[jax.Array, jax.Array]:
    matrix = gradient.reshape(SHAMPOO_SIDE, -1)
    moments = moments + matrix @ matrix.T
    values, vectors = jnp.linalg.eigh(moments)
    return (vectors / jnp.sqrt(values) @ (vectors.T @ matrix)).ravel(), moments
