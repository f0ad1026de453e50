"""Prints, as Markdown, what each gradient checker makes of the planted mistakes.

    pip install torch pymanopt "numpy<2.3"    # pymanopt 2.2.1 fails on NumPy 2.4
    python -m experiments.checker_peers

Every checker that takes a point gets the same random one, in float64, with its default settings.
A peer that is not installed is left out.
"""

import contextlib
import importlib.util
import io
import warnings
from importlib.metadata import version

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads
from scipy.optimize import check_grad

import gdlab
from experiments.planted_mistakes import L2, PLANTED, right
from gdlab.model.design import Design
from gdlab.verify.exercise import Exercise

ROWS, FEATURES = 200, 5
rng = np.random.default_rng(0)
X = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, FEATURES))]
Y = (rng.random(ROWS) < 1 / (1 + np.exp(-X @ rng.normal(size=FEATURES + 1)))).astype(float)
W = rng.normal(size=FEATURES + 1)


def objective(w, xp=np):
    return xp.mean(xp.logaddexp(0, (1 - 2 * Y) * (X @ w))) + L2 / 2 * xp.sum(w[1:] ** 2)


def ours_on_data(gradient):
    exercise = Exercise(Design(X[:, 1:], Y), list("abcde"), L2, "float64")
    answers = {
        k: [gradient(point.weights, exercise.X, y) for point in exercise.points]
        for k, y in enumerate(exercise.labels.values())
    }
    return ", ".join(exercise.judge(answers, strict=False).kinds) or "passes"


def ours_at_a_point(gradient):
    report = gdlab.check_gradient(lambda w: objective(w, jnp), lambda w: gradient(w, X, Y), W)
    return ", ".join(report.kinds) or "passes"


def scipy_peer(gradient):
    return f"{check_grad(objective, lambda w: gradient(w, X, Y), W):.0e}"


def jax_peer(gradient):
    """It takes no hand-written gradient, so that is wrapped as a custom rule."""
    f = jax.custom_vjp(lambda w: objective(w, jnp))
    f.defvjp(lambda w: (f(w), w), lambda w, up: (up * gradient(np.asarray(w), X, Y),))
    try:
        check_grads(f, (W,), order=1, modes=["rev"])
    except AssertionError:
        return "fails"
    return "passes"


def torch_peer(gradient):
    import torch

    class Objective(torch.autograd.Function):
        @staticmethod
        def forward(context, w):
            context.w = w.detach().numpy().copy()
            return torch.tensor(objective(context.w), dtype=torch.float64)

        @staticmethod
        def backward(context, up):
            return up * torch.from_numpy(gradient(context.w, X, Y))

    w = torch.tensor(W, requires_grad=True)
    agrees = torch.autograd.gradcheck(Objective.apply, (w,), raise_exception=False)
    return "passes" if agrees else "fails"


def pymanopt_peer(gradient):
    """The slope that its `check_gradient` prints beside a plot, for the reader to judge."""
    import pymanopt
    from pymanopt.tools.diagnostics import check_directional_derivative

    space = pymanopt.manifolds.Euclidean(len(W))
    wrap = pymanopt.function.numpy(space)
    cost, slope = wrap(lambda w: objective(w)), wrap(lambda w: gradient(w, X, Y))
    problem = pymanopt.Problem(space, cost, euclidean_gradient=slope)
    direction = np.random.default_rng(1).normal(size=len(W))
    fit = check_directional_derivative(problem, W, direction / np.linalg.norm(direction))[3]
    return f"{fit[0]:.2f}"


def outcome(checker, gradient):
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return checker(gradient)
    except Exception as error:
        return f"`{type(error).__name__}`"


def main():
    peers = {"scipy": scipy_peer, "jax": jax_peer, "torch": torch_peer, "pymanopt": pymanopt_peer}
    checkers = {"`gdlab check --gradient`": ours_on_data, "`check_gradient`": ours_at_a_point}
    for name, peer in peers.items():
        if importlib.util.find_spec(name):
            checkers[f"{name} {version(name)}"] = peer
    print("| gradient |", " | ".join(checkers), "|")
    print("|---" * (len(checkers) + 1) + "|")
    with jax.enable_x64(True):
        for gradient in (right, *PLANTED):
            cells = (outcome(checker, gradient) for checker in checkers.values())
            print(f"| {gradient.__name__.replace('_', ' ')} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
