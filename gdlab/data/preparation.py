"""Rows under `data.transform` or `data.normalize`: standardised, transformed, then of length 1.

Otherwise the model standardises, and folds that into its weights. Here it cannot.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdlab.data import recipes, transforms
from gdlab.data.limits import MAX_DENSIFIED_CELLS
from gdlab.data.rows import Examples, Matrix
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError


@dataclass(frozen=True)
class Preparation:
    center: np.ndarray | None = None
    scale: np.ndarray | None = None
    transformer: Callable[[Matrix], Matrix] | None = None
    normalize: bool = False

    def __call__(self, X: Matrix) -> Matrix:
        X = self.standardized(X)
        X = self.transformer(X) if self.transformer else X
        return transforms.unit_rows(X) if self.normalize else X

    def standardized(self, X: Matrix) -> Matrix:
        if self.center is not None:
            why = "before data.transform or data.normalize, centring makes the rows dense"
            X = transforms.densified(X, why, "data.standardize") - self.center
        return X if self.scale is None else transforms.divided_columns(X, self.scale)

    def for_model(self, intercept: bool) -> "Preparation":
        """A model without an intercept is not centred. A transformer's input always is."""
        return self if intercept or self.transformer else replace(self, center=None)

    @property
    def is_fitted(self) -> bool:
        """Whether it depends on the training rows."""
        return self.scale is not None or self.transformer is not None

    def blocks(self, X: Matrix, width: int) -> Iterator[Matrix]:
        """The prepared rows, of this width, in blocks that are small enough to be dense."""
        n = size = X.shape[0]
        if self.center is not None or self.transformer:
            size = MAX_DENSIFIED_CELLS // 8 // max(X.shape[1], width) or 1
        return (self(X[start : start + size]) for start in range(0, n, size))


def fit_preparation(spec: DataSpec, train: Examples) -> Preparation:
    fitted = Preparation(normalize=spec.normalize)
    if spec.standardize:
        center, spread = transforms.center_and_spread(train.X, train.weights)
        fitted = replace(fitted, center=center, scale=transforms.scale_of(spread))
    if spec.transform is None:
        return fitted
    from gdlab.data.transformers import fit_transformer

    rows = replace(train, X=fitted.standardized(train.X))
    return replace(fitted, transformer=fit_transformer(spec.transform, rows, spec.seed))


def in_words(spec: DataSpec) -> str:
    """What was done to the rows, or "" where the weights are in the data's own units."""
    steps = [f"transformed by {spec.transform.name}"] if spec.transform else []
    steps += ["scaled to length 1"] * spec.normalize
    return ", then ".join(["standardised"] * spec.standardize + steps) if steps else ""


def to_json(fitted: Preparation, train: Matrix) -> dict[str, Any]:
    """A transformer's recipe is tried on some of the training rows."""
    scaling = {"center": fitted.center, "scale": fitted.scale}
    stored: dict[str, Any] = {k: recipes.packed(v) for k, v in scaling.items() if v is not None}
    transformer: Any = fitted.transformer
    if transformer:
        rows = fitted.standardized(train[:16])
        recipe = recipes.recipe_of(transformer.estimator, rows, transformer(rows))
        stored |= {"transformer": transformer.name, "recipe": recipe}
    return stored | {"normalize": fitted.normalize}


def from_json(stored: dict[str, Any]) -> Preparation:
    if "transformer" in stored and not stored.get("recipe"):
        raise InputError(
            f"this model was trained on rows transformed by {stored['transformer']}, which cannot "
            "be rebuilt without a pickle, and results hold none. To score other rows, give them "
            "as data.test. To predict, transform the rows yourself and train on those.",
            "data.transform",
        )
    try:
        scaling = [
            recipes.unpacked(stored[k]) if k in stored else None for k in ("center", "scale")
        ]
        transformer = recipes.follow(stored["recipe"]) if "transformer" in stored else None
        return Preparation(scaling[0], scaling[1], transformer, stored["normalize"])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError("the results' record of how the rows were prepared is damaged.") from None
