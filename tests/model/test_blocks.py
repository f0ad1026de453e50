"""Products and Hessians of data stored in blocks, against the textbook's formulas in NumPy."""

import jax
import numpy as np
import pytest
from scipy import sparse, special

from gdlab.model import curvature
from gdlab.model.design import Design
from gdlab.model.features.layout import choose_layout, lay_out
from gdlab.model.losses import LOSSES, SOFTMAX
from gdlab.model.problem import Problem


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("density", "classes", "centred"), [(0.1, 2, False), (0.1, 3, True), (1, 3, True), (1, 6, True)]
)
@pytest.mark.slow
def test_gradient_and_hessian_of_blocks(density, classes, centred):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9001, 19)) * (rng.random((9001, 19)) < density)
    X[:, 7], y = 0, rng.integers(classes, size=len(X))
    center = X.mean(axis=0) + 0.1 if centred else None
    design = Design(sparse.csr_array(X), y, center=center, classes=classes)
    layout = choose_layout(design, "float64", devices=2)
    rows = jax.device_put(lay_out(design, layout))
    assert layout.sparse == (density < 1) and rows.features.blocks > 2
    problem = Problem(rows, loss=SOFTMAX if classes > 2 else LOSSES["cross_entropy"])
    A, w = np.c_[np.ones(len(X)), X - center if centred else X], rng.normal(size=(20, classes))
    if classes == 2:
        w, p = w[:, 0], special.expit(A @ w[:, 0])
        slopes, hessian = p - y, A.T @ (A * (p * (1 - p))[:, None])
    else:
        p = special.softmax(A @ w, axis=1)
        bends = p[:, :, None] * (np.eye(classes) - p[:, None])
        slopes = p - np.eye(classes)[y]
        hessian = np.einsum("na,nkl,nb->akbl", A, bends, A, optimize=True).reshape(w.size, -1)
    chosen = np.array([0, 4999, 9000])

    @jax.jit
    def found(problem, w):
        bent = curvature.hessian_operator(problem, w)(w)
        batch = problem.batch(chosen, 1.0).gradient(w)
        diagonal = curvature.hessian_diagonal(problem, w)
        return problem.gradient(w), batch, curvature.hessian(problem, w), diagonal, bent

    expected = A.T @ slopes, A[chosen].T @ slopes[chosen], hessian, np.diag(hessian)
    for one, other in zip(found(problem, w), (*expected, hessian @ w.ravel()), strict=True):
        close(one.ravel(), other.ravel() / len(X))


def test_rows_sorted_by_length_take_no_more_room_than_shuffled_ones():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((40_000, 100)) < np.where(np.c_[:40_000] < 2000, 0.9, 0.02))

    def stored(X):
        design = Design(X.astype(float), np.zeros(40_000))
        rows = lay_out(design, choose_layout(design, "float64", devices=4))
        return sum(each.nbytes for each in jax.tree.leaves(rows))

    assert stored(X) < 1.4 * stored(X[rng.permutation(40_000)])
