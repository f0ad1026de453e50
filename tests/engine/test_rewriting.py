"""Users' steps are rewritten before they are mapped over runs, and must compute what they did."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import sparse

from experiments.benchmarks.grid import own_methods
from gdlab.engine.patterns import LAPACK
from gdlab.engine.rewriting import rewritten
from gdlab.engine.sampling import Sampler
from gdlab.model.hints import equations
from tests import plain
from tests.plain import close, sample, train, weights_of, with_ones


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def positive(table):
    return table[:24] @ table[:24].T + jnp.eye(24)


def exchange(table, rows, coin):
    written = table.at[rows].set(coin)
    return written.at[0].add(1), table[rows] + written[rows[::-1]], table.sum()


def branches(table, rows, coin):
    def costly(table):
        return lax.cond(rows[0] > 20, jnp.tanh, lambda x: x.at[rows].mul(2), table)

    return lax.switch((3 * coin).astype(int), [costly, jnp.negative, lambda x: x], table)


def refresh(table, rows, coin):
    before = table[rows]
    table, count = lax.cond(coin > 0.3, lambda: (table @ table[:24], 1), lambda: (table, 0))
    return before + count, table.at[rows].add(table[rows[::-1]])


def branch_in_a_loop(table, rows, coin):
    def body(i, table):
        return lax.cond(coin * i > 0.7, lambda: table @ table[:24], lambda: table + i)

    return lax.fori_loop(0, 3, body, table)


def factorisations(table, rows, coin):
    matrix, right = positive(table), table[0]
    return (
        jnp.linalg.eigvalsh(matrix),
        jnp.linalg.solve(matrix, right),
        jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), right),
        jnp.linalg.svd(table, compute_uv=False),
        jnp.linalg.qr(table, mode="r") ** 2,
        jnp.linalg.pinv(matrix),
        jax.grad(lambda x: jnp.linalg.slogdet(x)[1])(matrix),
    )


def stacks_of_matrices(table, rows, coin):
    def solve(shift):
        return jnp.linalg.solve(positive(table) + shift * jnp.eye(24), table[1])

    return lax.scan(lambda _, shifts: (None, jax.vmap(solve)(shifts)), None, jnp.ones((2, 3)))[1]


@pytest.mark.parametrize(
    "function", [exchange, branches, refresh, branch_in_a_loop, factorisations, stacks_of_matrices]
)
@pytest.mark.slow_after_first
def test_a_grid_of_rewritten_runs_equals_each_run_alone(function):
    rng = np.random.default_rng(0)
    tables, rows = rng.normal(size=(3, 2, 40, 24)), np.array([[3, 7], [30, 1], [25, 9]])
    coins = np.array([[0.1, 0.2], [0.1, 0.5], [0.9, 0.9]])  # runs agree, and differ
    mapped = jax.vmap(jax.vmap(rewritten(function), (0, None, 0)))
    found, alone = jax.jit(mapped)(tables, rows, coins), jax.jit(function)
    for place in np.ndindex(coins.shape):
        expected = alone(tables[place], rows[place[0]], coins[place])
        for each, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            close(each[place], right, 1e-9)
    # A stack of matrices is what hangs.
    calls = equations(jax.make_jaxpr(mapped)(tables, rows, coins).jaxpr)
    ranks = {each.invars[0].aval.ndim for each in calls if each.primitive.name in LAPACK}
    assert ranks == ({2} if function in (factorisations, stacks_of_matrices) else set())


def test_a_sweep_with_an_eigendecomposition_in_each_step_ends():
    (X, y), rates = sample(200, 63), np.linspace(0.1, 0.8, 8)
    results = train((X, y), {"use": own_methods.shampoo, "learning_rate": rates}, steps=10)
    for i, rate in enumerate(rates):
        w, moments = np.zeros(64), np.eye(32)
        for _ in range(10):
            gradient = plain.gradient(w, with_ones(X), y).reshape(32, 2)
            values, vectors = np.linalg.eigh(moments := moments + gradient @ gradient.T)
            w = w - rate * (vectors / np.sqrt(values) @ vectors.T @ gradient).ravel()
        close(weights_of(results, i), w)


@pytest.mark.parametrize(("density", "classes"), [(1, 2), (0.02, 3)])
@pytest.mark.slow
def test_a_table_of_row_gradients_equals_a_plain_loop(density, classes):
    X, y = sample(300, 500, density=density, classes=classes)
    method = {"use": own_methods.sag, "learning_rate": [0.01, 0.02], "batch_size": 7}
    results = train((sparse.csr_array(X), y), method, model={"l2": 0.1}, steps=60, seeds=2)
    A = with_ones(X)
    for i, run in results.runs.iterrows():
        w = np.zeros((501, 3) if classes > 2 else 501)
        table = np.zeros((300, *w.shape))
        for rows in Sampler(300, 7, "reshuffle", run["seed"]).batches(0, 60):
            for row in rows[rows < 300]:
                table[row] = plain.gradient(w, A[[row]], y[[row]], 0.1)
            w = w - run["learning_rate"] * table.mean(axis=0)
        close(weights_of(results, i), w)
