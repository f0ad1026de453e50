import numpy as np
import pytest

from tests import plain


@pytest.mark.slow
def test_a_sweep_with_large_hessians_on_every_device_finishes():
    """Batched LAPACK calls of this size hang JAX 0.10 when all devices make them at once."""
    X, y = plain.sample(400, 123)
    results = plain.train((X, y), {"use": "newton"}, model={"l2": np.geomspace(1e-3, 1, 20)})
    assert set(results.runs["status"]) == {"converged"}
    for i, l2 in enumerate(results.runs["l2"]):
        gradient = plain.gradient(plain.weights_of(results, i), plain.with_ones(X), y, l2)
        assert np.abs(gradient).max() < 1e-10
