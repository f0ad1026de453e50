"""The small data sets that come with scikit-learn, read without its slow import."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gdlab.data.readers.arrays import Arrays

CELL_TRAITS = (
    "radius",
    "texture",
    "perimeter",
    "area",
    "smoothness",
    "compactness",
    "concavity",
    "concave points",
    "symmetry",
    "fractal dimension",
)


def _read(file: str, skip: int = 0) -> tuple[np.ndarray, np.ndarray]:
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None, "scikit-learn is a dependency"
    path = Path(package.origin).parent / "datasets" / "data" / file
    table = np.loadtxt(path, delimiter=",", skiprows=skip)
    return np.ascontiguousarray(table[:, :-1]), table[:, -1].astype(int)


def breast_cancer() -> Arrays:
    X, y = _read("breast_cancer.csv", skip=1)
    forms = ("mean {}", "{} error", "worst {}")
    names = tuple(form.format(measure) for form in forms for measure in CELL_TRAITS)
    return Arrays(X, y, "breast_cancer", names, notes=("Label 0 is malignant and 1 is benign.",))


def digits() -> Arrays:
    X, y = _read("digits.csv.gz")
    names = tuple(f"pixel_{row}_{column}" for row in range(8) for column in range(8))
    return Arrays(X, y, "digits", names)


def digit_features() -> Arrays:
    """With ink from 0 to 1: its mean, and minus its mean change under the two mirror flips."""
    pixels, y = _read("digits.csv.gz")
    ink = pixels.reshape(-1, 8, 8) / 16
    change = (np.abs(ink - ink[:, :, ::-1]) + np.abs(ink - ink[:, ::-1])) / 2
    X = np.column_stack([ink.mean(axis=(1, 2)), -change.mean(axis=(1, 2))])
    return Arrays(X, y, "digit_features", ("intensity", "symmetry"))


BUNDLED: dict[str, Callable[[], Arrays]] = {
    "breast_cancer": breast_cancer,
    "digits": digits,
    "digit_features": digit_features,
}
