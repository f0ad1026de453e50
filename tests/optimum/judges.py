"""Independent answers: 50-digit Newton, and linear programmes."""

from dataclasses import dataclass

import mpmath
import numpy as np
from scipy.optimize import linprog, minimize

from gdlab.model.design import Design
from gdlab.optimum.answers import Deadline, Question
from gdlab.optimum.solving import solve


@dataclass(eq=False)
class Case:
    design: Design


def optimum_of(X, y, l2=0.0, l1=0.0, loss="cross_entropy", **design):
    y = np.asarray(y)
    X = np.array(X, float).reshape(len(y), -1) if isinstance(X, list) else X
    case = Case(Design(X, y, **({"classes": max(y.max() + 1, 2)} | design)))
    ((_, optimum),) = solve([Question(case, loss, l2, l1)], Deadline(600))
    return optimum


def margin_rows(A, y, classes):
    """For each row and rival class: the row's number, and the margin as a function of weights."""
    if classes == 2:
        return np.arange(len(y)), A * (2 * y[:, None] - 1)
    row, rival = np.nonzero(np.arange(classes) != y[:, None])
    signs = np.eye(classes)[y[row]] - np.eye(classes)[rival]
    return row, (A[row, :, None] * signs[:, None]).reshape(len(row), -1)


def separable_margins(M):
    """Which margins some direction widens while it narrows none."""
    count, size = M.shape
    bounds = [(None, None)] * size + [(0, 1)] * count
    costs = np.r_[np.zeros(size), -np.ones(count)]
    return linprog(costs, np.c_[-M, np.eye(count)], np.zeros(count), bounds=bounds).x[size:] > 0.5


def precise_minimum(row, M, shares, l2, exponential=False):
    """Of Σ shareᵢ log(1 + Σ exp(-margin)) + Σ l2ⱼ wⱼ²/2, by damped Newton in 50 digits."""

    exact, exp = np.vectorize(mpmath.mpf, [object]), np.vectorize(mpmath.exp, [object])
    if not len(M):
        return 0.0
    with mpmath.workdps(50):
        M, shares, l2 = exact(M), exact(shares * 1.0), exact(l2)
        owns = (np.arange(len(shares))[:, None] == row).astype(int).astype(object)

        def value(w):
            odds = owns @ exp(-M @ w)
            losses = odds if exponential else [mpmath.log1p(each) for each in odds]
            return shares @ losses + l2 @ w**2 / 2

        w = exact(np.zeros(M.shape[1]))
        for _ in range(300):
            odds = exp(-M @ w)
            p = odds if exponential else odds / (1 + owns @ odds)[row]
            means = owns @ (M * p[:, None])
            gradient = l2 * w - shares @ means
            hessian = M.T @ (M * (shares[row] * p)[:, None]) + np.diag(l2)
            hessian -= 0 if exponential else means.T @ (means * shares[:, None])
            hessian += np.diag(np.diag(hessian) * 1e-30 + (np.diag(hessian) == 0))
            step = np.array(mpmath.lu_solve(mpmath.matrix(hessian.tolist()), list(-gradient)))
            step, now = step.ravel(), value(w)
            if -gradient @ step < 1e-24 * now:
                return float(now)
            while value(w + step) > now:
                step = step / 2
            w = w + step
    raise AssertionError("the judge did not converge")


def hinge_minimum(M, shares, l1):
    count, size = M.shape
    found = linprog(np.r_[l1, l1, shares], np.c_[-M, M, -np.eye(count)], -np.ones(count))
    w = found.x[:size] - found.x[size : 2 * size]
    return shares @ np.maximum(1 - M @ w, 0) + l1 @ np.abs(w)


def split_minimum(row, M, shares, l2, l1):
    """By L-BFGS-B on the positive and negative parts of the weights, where l1 is linear."""

    def objective(parts):
        up, down = np.split(parts, 2)
        w = up - down
        odds = np.exp(np.minimum(-M @ w, 300))
        sums = np.bincount(row, odds, len(shares))
        gradient = l2 * w - M.T @ (odds * (shares / (1 + sums))[row])
        value = shares @ np.log1p(sums) + l2 @ w**2 / 2 + l1 @ (up + down)
        return value, np.r_[l1 + gradient, l1 - gradient]

    size, limits = 2 * M.shape[1], {"ftol": 0, "gtol": 1e-10}
    start, bounds = np.zeros(size), [(0, None)] * size
    for _ in range(8):  # it often stops early at a bound, and a fresh start moves on
        start = minimize(objective, start, jac=True, bounds=bounds, options=limits).x
    return objective(start)[0]
