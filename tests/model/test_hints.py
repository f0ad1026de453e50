"""XLA aborts the whole process on a kernel that it cannot compile, so each way there is tried."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gdlab.model.hints import NEEDS_HINT, kernel_loop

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
    looped = jax.jit(lambda w, x: kernel_loop(0, stop, lambda i, w: body(i, w, x), w))
    expected = jnp.asarray(w)
    for i in range(stop):
        expected = body(i, expected, jnp.asarray(x))
    np.testing.assert_allclose(looped(w, x), expected, rtol=1e-4)
    assert ("xla_cpu_small_call" in looped.lower(w, x).as_text()) == (is_kernel and NEEDS_HINT)
