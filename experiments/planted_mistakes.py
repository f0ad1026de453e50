"""Logistic gradients with one planted mistake each, for trying gradient checkers on.

`right` is the gradient of the mean loss plus L2/2 ‖w[1:]‖², for labels 0 and 1 and a first column
of ones. PLANTED maps each wrong one to the kind of mistake that a diagnosis should name.
"""

import numpy as np
from scipy.special import expit as sigmoid

L2 = 0.1
PLANTED = {}


def planted(kind):
    def register(function):
        PLANTED[function] = kind
        return function

    return register


def pull(w):
    return L2 * np.r_[0 * w[:1], w[1:]]


def mean(slopes, X):
    return X.T @ slopes / len(X)


def right(w, X, y):
    return mean(sigmoid(X @ w) - y, X) + pull(w)


@planted("sign")
def flipped_sign(w, X, y):
    return -right(w, X, y)


@planted("sign")
def label_minus_probability(w, X, y):
    return mean(y - sigmoid(X @ w), X) + pull(w)


@planted("factor")
def times_n(w, X, y):
    return len(y) * right(w, X, y)


@planted("factor")
def divided_by_n_twice(w, X, y):
    return right(w, X, y) / len(y)


@planted("factor")
def times_two(w, X, y):
    return 2 * right(w, X, y)


@planted("factor")
def divided_by_n_minus_one(w, X, y):
    return X.T @ (sigmoid(X @ w) - y) / (len(y) - 1) + pull(w)


@planted("factor")
def one_part_in_a_million(w, X, y):
    return right(w, X, y) * (1 + 1e-6)


@planted("labels")
def signs_in_the_01_formula(w, X, y):
    return mean(sigmoid(X @ w) - np.where(y > 0, 1, -1), X) + pull(w)


@planted("labels")
def zeros_in_the_signed_formula(w, X, y):
    y = (y > 0).astype(w.dtype)
    return mean(-y * sigmoid(-y * (X @ w)), X) + pull(w)


@planted("missing penalty")
def no_penalty(w, X, y):
    return right(w, X, y) - pull(w)


@planted("doubled penalty")
def penalty_twice(w, X, y):
    return right(w, X, y) + pull(w)


@planted("penalised intercept")
def intercept_penalised(w, X, y):
    return mean(sigmoid(X @ w) - y, X) + L2 * w


@planted("missing intercept")
def intercept_never_moves(w, X, y):
    return np.r_[0, right(w, X, y)[1:]]


@planted("missing intercept")
def intercept_not_in_scores(w, X, y):
    return mean(sigmoid(X[:, 1:] @ w[1:]) - y, X) + pull(w)


@planted("sigmoid factor")
def extra_sigmoid_derivative(w, X, y):
    p = sigmoid(X @ w)
    return mean((p - y) * p * (1 - p), X) + pull(w)


@planted("coordinates")
def two_coordinates_swapped(w, X, y):
    gradient = right(w, X, y)
    gradient[[1, 2]] = gradient[[2, 1]]
    return gradient


@planted("coordinates")
def last_coordinate_skipped(w, X, y):
    return np.r_[right(w, X, y)[:-1], 0]


@planted("shape")
def column_vector(w, X, y):
    return right(w, X, y)[:, None]


@planted("shape")
def rows_not_summed(w, X, y):
    return (sigmoid(X @ w) - y)[:, None] * X + pull(w)


@planted("overflow")
def exp_overflows(w, X, y):
    odds = np.exp(X @ w)
    return mean(odds / (1 + odds) - y, X) + pull(w)


@planted("overflow")
def probabilities_clipped(w, X, y):
    return mean(np.clip(sigmoid(X @ w), 1e-7, 1 - 1e-7) - y, X) + pull(w)


@planted("kink")
def no_branch_for_zero(w, X, y):
    z = X @ w
    return mean((z > 0) * sigmoid(z) + (z < 0) * (1 - sigmoid(-z)) - y, X) + pull(w)


@planted("float32")
def computed_in_float32(w, X, y):
    return right(*(x.astype(np.float32) for x in (w, X, y))).astype(np.float64)


@planted("unknown")
def tanh_for_sigmoid(w, X, y):
    return mean(np.tanh(X @ w) - y, X) + pull(w)
