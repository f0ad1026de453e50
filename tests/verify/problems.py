"""Seeded logistic problems whose columns have scales anywhere from 1e-6 to 1e6."""

import numpy as np


def badly_scaled(seed, dtype, rows=40, columns=5):
    """X with a first column of ones, labels 0/1, weights that give moderate scores, and l2."""
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.uniform(-6, 6, columns if seed % 2 else 1)
    features = rng.normal(size=(rows, columns)) + rng.choice([0, 0, 3])
    if seed % 5 == 0:
        features = 1.0 * (features > 0.5)
    X = np.c_[np.ones(rows), features * scales].astype(dtype)
    w = rng.normal(size=columns + 1) / np.r_[1, scales * np.ones(columns)]
    noise = rng.choice([0, 1, 10]) * rng.logistic(size=rows)
    y = X @ w + noise > 0
    w *= rng.choice([0, 0.01, 1, 1, 30])
    return X, y.astype(dtype), w.astype(dtype), float(rng.choice([0, 1e-4, 1]))
