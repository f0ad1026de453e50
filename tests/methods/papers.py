"""Each baseline as its paper's box has it, in NumPy.

A box takes a `Run` and the method's settings. It yields each step's weights and passes.
"""

from dataclasses import dataclass
from itertools import count

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from gdlab.engine.sampling import Sampler
from tests.plain import losses, penalised, shrink


@dataclass
class Run:
    A: np.ndarray
    y: np.ndarray
    shares: np.ndarray
    l2: float
    l1: float
    size: int
    seed: int

    @property
    def n(self):
        return len(self.y)

    @property
    def start(self):
        return np.zeros((self.A.shape[1], 3) if self.y.max() > 1 else self.A.shape[1])

    def batches(self):
        """Each step, its rows' factors in the batch's objective, and the passes that they are."""
        sampler = Sampler(self.n, self.size, "reshuffle", self.seed)
        for t in count():
            drawn = np.isin(np.arange(self.n), sampler.batches(t, t + 1))
            yield t, drawn * self.shares * sampler.scale, drawn.mean()

    def f(self, w, factors=None):
        factors = self.shares if factors is None else factors
        return factors @ losses(w, self.A, self.y) + self.l2 / 2 * np.sum(penalised(w) ** 2)

    def g(self, w, factors=None):
        factors, z = self.shares if factors is None else factors, self.A @ w
        slopes = expit(z) - self.y if w.ndim == 1 else softmax(z, axis=1) - np.eye(3)[self.y]
        return (self.A.T * factors) @ slopes + self.l2 * penalised(w)

    def hessian(self, w):
        A, z = self.A, self.A @ w
        if w.ndim == 1:
            bends = (expit(z) * expit(-z))[:, None, None]
        else:
            bends = softmax(z, axis=1)[:, :, None] * (np.eye(3) - softmax(z, axis=1)[:, None])
        gram = np.einsum("n,ni,nkl,nj->ikjl", self.shares, A, bends, A, optimize=True)
        return gram.reshape(w.size, -1) + np.diag(self.l2 * penalised(1 + 0 * w).ravel())

    def prox(self, w, rate):
        return shrink(w, rate * self.l1)

    def key(self, t):
        return jax.random.fold_in(jax.random.key(np.uint32(self.seed)), t)

    def coin(self, p):
        """Whether each of the steps 1, 2, ... shows heads."""
        t = 0
        while True:
            wait = int(jax.random.geometric(self.key(t), np.float32(p)))
            yield from [False] * (wait - 1) + [True]
            t += wait


def loopless_svrg(run, learning_rate, p=None):
    w = anchor = run.start
    coin, moved = run.coin(p or run.size / run.n), True
    for _, rows, share in run.batches():
        v, passes = run.g(w, rows) - run.g(anchor, rows) + run.g(anchor), 2 * share + moved
        anchor = w if (moved := next(coin)) else anchor
        w = run.prox(w - learning_rate * v, learning_rate)
        yield w, passes


def loopless_katyusha(run, learning_rate, p=None, mu=None):
    y = z = anchor = run.start
    p, sigma = p or run.size / run.n, learning_rate * (run.l2 if mu is None else mu)
    coin, moved, theta2 = run.coin(p), True, 1 / 2
    for t, rows, share in run.batches():
        theta1 = min(np.sqrt(2 * sigma / (3 * p)), 1 / 2) if sigma else 2 / (4 + p * t)
        eta = theta2 / ((1 + theta2) * theta1)
        x = theta1 * z + theta2 * anchor + (1 - theta1 - theta2) * y
        v, passes = run.g(x, rows) - run.g(anchor, rows) + run.g(anchor), 2 * share + moved
        following = (eta * sigma * x + z - eta * learning_rate * v) / (1 + eta * sigma)
        anchor = y if (moved := next(coin)) else anchor
        y, z = x + theta1 * (following - z), following
        yield y, passes


def _recursive(run, rate, is_exact):
    w, previous, v = run.start, None, None
    for t, rows, share in run.batches():
        exact = is_exact(t)
        v = run.g(w) if exact else v + run.g(w, rows) - run.g(previous, rows)
        w, previous = run.prox(w - rate * v, rate), w
        yield w, 2 * share + exact


def sarah(run, learning_rate, inner_steps=None):
    return _recursive(run, learning_rate, lambda t: t % (inner_steps or -(-run.n // run.size)) == 0)


def page(run, learning_rate, p=None):
    coin = run.coin(p or run.size / (run.n + run.size))
    return _recursive(run, learning_rate, lambda t: t == 0 or next(coin))


def stochastic_polyak(run, learning_rate, c=0.5, minimum=0):
    w = run.start
    for _, rows, share in run.batches():
        g = run.g(w, rows)
        w = w - min(max(run.f(w, rows) - minimum, 0) / (c * np.sum(g**2)), learning_rate) * g
        yield w, share


def clipped_sgd(run, learning_rate, threshold=1):
    w = run.start
    for _, rows, share in run.batches():
        g = run.g(w, rows)
        rate = learning_rate * min(1, threshold / np.linalg.norm(g))
        w = run.prox(w - rate * g, rate)
        yield w, share


def adaptive_gd(run, learning_rate):
    w, rate, theta = run.start, learning_rate, np.inf
    while True:
        w, previous = run.prox(w - rate * run.g(w), rate), w
        yield w, 1
        local = np.linalg.norm(w - previous) / (2 * np.linalg.norm(run.g(w) - run.g(previous)))
        following = min(np.sqrt(1 + theta) * rate, local)
        rate, theta = following, following / rate


def barzilai_borwein(run, learning_rate, short=False):
    w, rate = run.start, learning_rate
    while True:
        w, previous = w - rate * run.g(w), w
        yield w, 1
        s, y = (w - previous).ravel(), (run.g(w) - run.g(previous)).ravel()
        rate = s @ y / (y @ y) if short else s @ s / (s @ y)


def _wolfe(run, w, direction):
    """The first length that meets the weak conditions, and the trials that it took."""
    slope, length, short, long = np.vdot(run.g(w), direction), 1, 0, np.inf
    for trial in range(60):
        if run.f(w + length * direction) > run.f(w) + 1e-4 * length * slope:
            long = length
        elif np.vdot(run.g(w + length * direction), direction) < 0.9 * slope:
            short = length
        else:
            return length, trial + 1
        factor = 2 ** (1 + trial // 2)
        length = short * factor if long == np.inf else np.sqrt(short * long) or long / factor
    raise AssertionError("no length meets them")


def bfgs(run):
    w, identity = run.start, np.eye(run.start.size)
    B = identity / np.linalg.norm(run.g(w))
    for t in count():
        direction = -(B @ run.g(w).ravel()).reshape(w.shape)
        length, trials = _wolfe(run, w, direction)
        w, previous = w + length * direction, w
        yield w, trials + (t == 0)
        s, y = (w - previous).ravel(), (run.g(w) - run.g(previous)).ravel()
        B = B if t else s @ y / (y @ y) * identity
        V = identity - np.outer(s, y) / (s @ y)
        B = V @ B @ V.T + np.outer(s, s) / (s @ y)


def cubic_newton(run, learning_rate):
    w, M = run.start, 1 / learning_rate

    def move(length, H, g):
        return -np.linalg.solve(H + M * length / 2 * np.eye(len(g)), g)

    def excess(length, H, g):
        return np.linalg.norm(move(length, H, g)) - length

    while True:
        model = run.hessian(w), run.g(w).ravel()
        w = w + move(brentq(excess, 1e-10, 1e3, model, xtol=1e-15), *model).reshape(w.shape)
        yield w, 2


def coordinate_descent(run, learning_rate, order="reshuffle"):
    w, d = run.start, len(run.start)
    L = run.shares @ run.A**2 / (4 if w.ndim == 1 else 2) + run.l2 * penalised(np.ones(d))
    for t in count():
        drawn = {
            "cyclic": range(d),
            "reshuffle": jax.random.permutation(run.key(t), d),
            "replacement": jax.random.randint(run.key(t), (d,), 0, d, np.int32),
        }
        for j in np.array(drawn[order]):
            rate = learning_rate / (L[j] or 1)
            w[j] = run.prox(w - rate * run.g(w), rate)[j]
        yield w.copy(), 1
