"""The objective's derivatives in what is not the weights, against their formulas."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout, lay_out
from gdlab.model.losses import LOSSES
from gdlab.model.penalties import penalties_of
from gdlab.model.problem import Problem
from tests import plain
from tests.plain import close


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[1.0, 0.05], ids=["dense", "sparse"])
def posed(request):
    X, y = plain.sample(3000, 50, density=request.param)
    row_weights = np.r_[0, np.ones(len(y) - 1)]
    design = Design(sparse.csr_array(X), y, row_weights)
    rows = jax.device_put(lay_out(design, choose_layout(design, "float64")))
    penalties = penalties_of(0.3, 0.2)
    problem = Problem(
        rows, np.int32(len(y)), penalties, loss=LOSSES["cross_entropy"], intercept=True
    )
    return problem, plain.with_ones(X), y, np.random.default_rng(1).normal(size=51) / 5


def test_in_the_penalties_the_shares_and_the_weights_at_once(posed):
    problem, A, y, w = posed

    def objective(l2, l1, shares, w):
        return replace(
            problem,
            penalties=penalties_of(l2, l1),
            rows=replace(problem.rows, shares=shares),
        ).objective(w)

    found = jax.jit(jax.grad(objective, (0, 1, 2, 3)))(0.3, 0.2, problem.rows.shares, w)
    close(found[0], w[1:] @ w[1:] / 2)
    close(found[1], np.abs(w[1:]).sum())
    close(found[2][: len(y)], plain.losses(w, A, y))  # the first row has no share
    close(found[3], plain.gradient(w, A[1:], y[1:], 0.3) + 0.2 * plain.penalised(np.sign(w)))


@pytest.mark.slow
def test_in_the_features():
    (X, y), w = plain.sample(), np.linspace(-1, 1, 4)
    design = Design(X, y, intercept=False)
    rows = jax.device_put(lay_out(design, choose_layout(design, "float64")))

    def value(features):
        return Problem(replace(rows, features=features), loss=LOSSES["cross_entropy"]).value(w)

    found = jax.grad(value)(rows.features).matrix
    close(found[: len(y)], np.outer(expit(X @ w) - y, w) / len(y))


def test_a_hessian_of_several_runs(posed):
    problem, A, y, w = posed
    found = jax.jit(jax.vmap(jax.hessian(problem.value)))(np.stack([w, 0 * w]))[0]
    p, rows = expit(A[1:] @ w), A[1:]
    close(found, rows.T * (p * (1 - p)) @ rows / len(p) + 0.3 * np.diag(plain.penalised(1 + 0 * w)))
