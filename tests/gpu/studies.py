"""Studies at stable step sizes that take every path of the engine, to compare devices on."""

import numpy as np
from scipy import sparse

import gdlab
from tests.plain import sample

GD = {"use": "gd", "learning_rate": ["0.5/L", "1/L"]}
SGD = {"use": "sgd", "learning_rate": [0.003, 0.01]}
ADAM = {"use": "optax.adam", "batch_size": 32, "learning_rate": 0.01}
STUDIES = {
    "tall": ({"n": 140_000, "d": 8}, {"methods": [GD], "data": {"test": 0.05}, "steps": 10}),
    "batches": ({}, {"methods": [SGD, ADAM], "seeds": 2}),
    "folds": ({"classes": 3}, {"methods": [GD], "data": {"folds": 3}, "tolerance": 1e-2}),
    "sparse": ({"n": 2000, "d": 100, "density": 0.05}, {"methods": [GD, SGD]}),
    "solvers": ({}, {"methods": [{"use": use} for use in ("newton", "saga")], "steps": 3}),
}


def run(name, **more):
    shape, config = STUDIES[name]
    X, y = sample(**{"n": 300, "d": 12} | shape)
    shared = {"model": {"l2": 0.01}, "steps": 40, "record": 4, "gap": False}
    return gdlab.run(
        shared | config | more, data=(sparse.csr_array(X) if name == "sparse" else X, y)
    )


def assert_alike(found, expected, tolerance):
    assert found.runs["status"].tolist() == expected.runs["status"].tolist()
    for table, columns in [
        ("curves", ["step", "objective", "grad_norm", "test_loss"]),
        ("weights", ["weight"]),
    ]:
        ours, theirs = (getattr(results, table)[columns] for results in (found, expected))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def round_to_tf32(array):
    return (array.astype(np.float32).view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)


# Between float32's rounding and TF32's, on the work of `float32_error`.
FLOAT32_LIMIT = 1e-5


def float32_error(device, spoil=lambda X: X):
    """Of a float32 sweep that is large enough for tensor cores, relative to NumPy in float64."""
    X, y = sample(1024, 127)
    rates = np.linspace(0.1, 1, 64)
    config = {"methods": [{"use": "gd", "learning_rate": rates}], "steps": 5, "gap": False}
    found = gdlab.run(config | {"dtype": "float32", "device": device}, data=(spoil(X), y))
    A, expected = np.c_[np.ones(len(X)), X], np.zeros((128, 64))
    for _ in range(5):
        expected -= rates * (A.T @ (1 / (1 + np.exp(-A @ expected)) - y[:, None])) / len(y)
    weights = found.weights["weight"].to_numpy().reshape(64, 128).T
    return np.abs(weights - expected).max() / np.abs(expected).max()
