"""XLA aborts the whole process on a kernel that it cannot compile, so each way there is tried."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import gdlab
from gdlab.engine.programs import Jit
from gdlab.model import hints
from gdlab.model.hints import NEEDS_HINT, kernel_loop
from tests import plain

BODIES = {
    "plain": (lambda i, w, x: w + x[i], True),
    "idle": (lambda i, w, x: w, True),
    "idle after reading": (lambda i, w, x: (x[i], w)[1], True),
    "constant": (lambda i, w, x: jnp.ones_like(x[i]), True),
    "sort": (lambda i, w, x: jnp.sort(w + x[i]), False),
    "scatter": (lambda i, w, x: w.at[jnp.array([0, 0])].add(x[i, :2]), False),
    "solve": (lambda i, w, x: jnp.linalg.solve(x, w + 1), False),
}


@pytest.mark.parametrize("stop", [0, 1, 3])
@pytest.mark.parametrize("name", BODIES)
def test_equals_an_ordinary_loop(name, stop):
    body, is_kernel = BODIES[name]
    x, w = np.random.default_rng(0).normal(size=(3, 3)), np.arange(3.0)
    looped = Jit(lambda w, x: kernel_loop(0, stop, lambda i, w: body(i, w, x), w))
    expected = jnp.asarray(w)
    for i in range(stop):
        expected = body(i, expected, jnp.asarray(x))
    np.testing.assert_allclose(looped(w, x), expected, rtol=1e-4)
    assert ("xla_cpu_small_call" in looped.lower(w, x).as_text()) == (is_kernel and NEEDS_HINT)
    assert "xla_cpu_small_call" not in jax.jit(looped.function).lower(w, x).as_text()


@pytest.mark.parametrize(
    ("version", "choice", "expected"),
    [
        ((0, 12, 9), "", True),
        ((0, 13, 0), "", False),
        ((0, 13, 0), "1", True),
        ((0, 12, 0), "0", False),
    ],
)
def test_hints_are_off_when_asked_and_on_an_untested_jax(version, choice, expected, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", version)
    monkeypatch.setenv("GDLAB_XLA_HINTS", choice)
    assert hints._wanted() == expected


def test_without_hints_a_program_has_none_and_gives_the_same_weights(float64):
    X, y = plain.sample(700, 200, density=0.05)
    problem = gdlab.make_problem(sparse.csr_array(X), y, l2=0.1)

    def compiled():
        last = Jit(lambda problem: gdlab.train(problem, gdlab.methods.saga(0.02), steps=99).weights)
        return re.findall(
            "xla_cpu|inlineable|optimization_barrier", last.lower(problem).as_text()
        ), last(problem)

    with hints.HINTED(True):
        some, expected = compiled()
    with hints.HINTED(False):
        none, found = compiled()
        assert hints.cpu_options(True, 64) == {}
    assert some and not none
    plain.close(found, expected)
