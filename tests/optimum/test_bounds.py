"""The bound holds, and separation is found, on problems that nobody chose."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.svm import SVC

import gdlab
from gdlab.model.design import Design
from gdlab.optimum import certificate, equations, frames, solving
from gdlab.optimum.answers import Deadline, Question
from gdlab.optimum.batch import Evaluation
from tests import plain
from tests.optimum import judges
from tests.optimum.judges import Case, optimum_of


@st.composite
def problems(draw, classes=(2, 2, 3)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, d = draw(st.sampled_from([3, 8, 16])), draw(st.integers(1, 3))
    classes = draw(st.sampled_from(classes))
    # Whole numbers make ties, and so quasi-complete separation.
    X = rng.integers(-1, 3, (n, d)) * 1.0 if draw(st.booleans()) else rng.normal(size=(n, d))
    X = np.c_[X, 2 * X[:, 0]] if draw(st.booleans()) else X
    scores = X @ rng.normal(size=(X.shape[1], classes)) * draw(st.sampled_from([0, 1, 4]))
    y = (scores + rng.gumbel(size=(n, classes))).argmax(axis=1)
    weights = rng.integers(1, 5, n) * 1.0 if draw(st.booleans()) else np.ones(n)
    options = {
        "classes": classes,
        "row_weights": weights,
        "intercept": draw(st.booleans()),
        "reduction": draw(st.sampled_from(["mean", "sum"])),
    }
    return X, y, options


def written_out(X, y, classes, row_weights, intercept, reduction):
    row, M = judges.margin_rows(plain.with_ones(X) if intercept else X, y, classes)
    shares = row_weights / (row_weights.sum() if reduction == "mean" else 1)
    penalised = np.arange(M.shape[1]) >= intercept * (classes if classes > 2 else 1)
    return row, M, shares, penalised


def assert_bounded(optimum, truth, slack=0.0):
    assert abs(optimum.value - truth) <= optimum.error + slack
    assert optimum.error < 1e-9 * max(truth, 1)


@given(problems(), st.sampled_from([0, 0, 1e-9, 1e-3, 10]), st.booleans(), st.integers(-17, 17))
@settings(max_examples=30)
@pytest.mark.slow
def test_the_bound_holds_against_fifty_digits(problem, l2, exponential, power):
    X, y, options = problem
    exponential &= options["classes"] == 2
    row, M, shares, penalised = written_out(X, y, **options)
    gone = judges.separable_margins(M * ~penalised if l2 else M)
    X = X * 2.0 ** (power * (np.arange(X.shape[1]) % 2))
    M = written_out(X, y, **options)[1]
    truth = judges.precise_minimum(row[~gone], M[~gone], shares, l2 * penalised, exponential)
    optimum = optimum_of(
        X, y, l2, loss="exponential" if exponential else "cross_entropy", **options
    )
    assert_bounded(optimum, truth)
    assert optimum.separation == ("complete" if gone.all() else "quasi-complete" * int(gone.any()))


@given(problems(), st.sampled_from([0, 1e-2]), st.sampled_from([1e-3, 0.1]))
@settings(max_examples=25)
@pytest.mark.slow
def test_under_l1_no_other_solver_gets_below_the_bound(problem, l2, l1):
    X, y, options = problem
    row, M, shares, penalised = written_out(X, y, **options)
    other = judges.split_minimum(row, M, shares, l2 * penalised, l1 * penalised)
    optimum = optimum_of(X, y, l2, l1, **options)
    assert optimum.value - optimum.error <= other
    assert_bounded(optimum, other, slack=1e-7)


@given(problems(classes=[2]), st.sampled_from([0, 1e-2, 0.3]))
@settings(max_examples=25)
def test_the_hinge_loss_agrees_with_a_linear_programme(problem, l1):
    X, y, options = problem
    _, M, shares, penalised = written_out(X, y, **options)
    truth = judges.hinge_minimum(M, shares, l1 * penalised)
    assert_bounded(optimum_of(X, y, l1=l1, loss="hinge", **options), truth, slack=1e-12)


def test_the_hinge_loss_with_l2_agrees_with_libsvm():
    X, y = plain.sample(80)
    fit = SVC(kernel="linear", C=1 / (0.05 * 80), tol=1e-9).fit(X, y)
    losses = np.maximum(1 - (2 * y - 1) * fit.decision_function(X), 0)
    other = losses.mean() + 0.05 / 2 * np.sum(fit.coef_**2)
    assert_bounded(optimum_of(X, y, 0.05, loss="hinge"), other, slack=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (0.1, 0), (0, 0.02), (0.1, 0.02)])
def test_the_duality_gap_bounds_points_that_are_far_from_the_optimum(classes, l2, l1):
    X, y = plain.sample(80, classes=classes)
    case, rng = Case(Design(X, y, classes=classes)), np.random.default_rng(0)
    frame = frames.Frame(case.design, penalised=True)
    batch = solving._batch([Question(case, "cross_entropy", l2, l1)], [frame], Deadline(600))
    best = optimum_of(X, y, l2, l1)
    for distance in np.geomspace(1e-5, 3e-2, 8):
        weights = best.minimiser * (1 + distance * rng.normal(size=best.minimiser.shape))
        point = Evaluation(batch, frame.units.to_trained(weights)[None])
        pull = point.gradient + batch.l2 * point.weights + batch.l1 * np.sign(point.weights)
        matrix = point.hessian()[0] + np.diag((batch.l2 + 0 * pull).ravel())
        # Softmax's common shift is flat, and is left out of the step.
        free, step = point.weights != 0, np.zeros(pull.shape)
        step[free] = -np.linalg.lstsq(matrix[free.ravel()][:, free.ravel()], pull[free], 1e-12)[0]
        with np.errstate(all="ignore"):
            gap = certificate.duality_gap(point, batch.features.times(step)).item()
        excess = point.value.item() - best.value
        assert excess <= gap < 2.5 * excess


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (1e-3, 0), (0, 1e-3), (1e-3, 1e-3)])
@pytest.mark.parametrize("factored", [True, False])
def test_sparse_and_matrix_free_agree_with_dense(monkeypatch, classes, l2, l1, factored):
    X, y = plain.sample(300, 12, density=0.3, classes=classes)
    X[:, 0] += 1e5
    X[:, 1] = 0
    X[:, 2] = (y == 1) * (np.arange(300) < 40)
    scaling = {"center": X.mean(axis=0), "scale": np.maximum(X.std(axis=0), 0.1)}
    dense = optimum_of(X, y, l2, l1, **scaling)
    monkeypatch.setattr(frames, "MOST_CELLS_FILLED", 0)
    if not factored:
        for module in ("solving", "steps"):
            monkeypatch.setattr(f"gdlab.optimum.{module}.MOST_FACTORED", 0)
        monkeypatch.setattr("gdlab.optimum.steps.MOST_FACTORED_OF_WIDE", 0)
        monkeypatch.setattr(equations.Solver.__init__, "__defaults__", (False, 0))
    found = optimum_of(sparse.csr_array(X), y, l2, l1, **scaling)
    assert_bounded(found, dense.value, slack=dense.error)
    assert found.separating == dense.separating == (() if l2 or l1 else (3,))
    if l2:
        start = np.ones(dense.minimiser.shape)
        assert found.distance(start) == pytest.approx(dense.distance(start), rel=1e-6)


@pytest.mark.parametrize("numbers", [1, 3000, 1 << 19])
def test_batches_and_warm_starts_change_no_answer(monkeypatch, numbers):
    samples = [plain.sample(12, 2, seed) for seed in range(12)]
    cases = {Case(Design(X, y)): (X, y) for X, y in samples}
    penalties = [(0, 0), (1e-6, 0), (1e-2, 0), (1, 0), (0, 1e-3), (0, 0.1)]
    questions = [Question(case, "cross_entropy", *each) for case in cases for each in penalties]
    monkeypatch.setattr(solving, "NUMBERS_IN_A_BATCH", numbers)
    found = dict(solving.solve(questions, Deadline(600)))
    assert {each.separation for each in found.values()} == {"", "complete"}
    for question in questions:
        alone = optimum_of(*cases[question.case], question.l2, question.l1)
        assert_bounded(found[question], alone.value, slack=alone.error)
        assert found[question].separation == alone.separation


def test_nearly_collinear_powers_give_what_an_orthogonal_basis_does():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 500)
    y = (rng.random(500) < 0.5 + 0.4 * np.sin(x)).astype(int)
    truth = optimum_of(np.polynomial.legendre.legvander((x - 5.5) / 4.5, 11)[:, 1:], y)
    found = optimum_of(x[:, None] ** np.arange(1, 12), y)
    assert abs(found.value - truth.value) <= found.error < 1e-6


def test_features_whose_squares_overflow_get_no_bound():
    X, y = plain.sample()
    assert optimum_of(X * 1e200, y) is None


def test_setosa_is_separated_and_leaves_the_other_two_classes_loss():
    X, y = load_iris(return_X_y=True)
    rest = -sm.Logit(y[50:] - 1, plain.with_ones(X[50:])).fit(disp=False).llf / 150
    optimum = optimum_of(X, y)
    assert optimum.separation == "quasi-complete"
    assert_bounded(optimum, rest, slack=1e-14)


def test_a_minimiser_among_margins_too_large_to_see_is_still_bounded():
    X, y = load_digits(return_X_y=True)
    y = (y == 9).astype(int)
    optimum = optimum_of(X, y)
    weights = optimum_of(X, y, 1e-16).minimiser[:, 0]
    assert_bounded(optimum, plain.objective(weights, plain.with_ones(X), y), slack=1e-12)


@pytest.mark.slow
def test_a_nearly_separated_softmax_with_a_tiny_penalty_is_certified():
    config = {"model": {"l2": [1e-4, 1e-6, 1e-8]}, "methods": [{"use": "newton"}]}
    runs = gdlab.run(config, load_iris(return_X_y=True)).runs
    assert (runs["gap"].abs() < 1e-12).all() and (runs["optimum_error"] < 1e-10).all()
