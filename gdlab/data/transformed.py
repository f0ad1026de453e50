"""What a transformer makes of each split, found once: names, sizes, and hashes for the digest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gdlab.data import preparation
from gdlab.data.hashing import digest_of, hashed_rows
from gdlab.data.rows import Examples, Split
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError


@dataclass(frozen=True)
class Transformed:
    features: tuple[str, ...]
    digests: list[str]  # of the split without a fold, then of each fold's
    nbytes: int
    stored: dict[str, Any]  # the preparation of the split without a fold
    notes: list[str]

    def check(self, split: Split, fold: int | None) -> None:
        """Splits are made again whenever they are needed, and must come out the same."""
        if _digest(split) != self.digests[0 if fold is None else fold + 1]:
            problem = "the transformer gave other rows when it was fitted again on the same ones."
            raise InputError(f"{problem} Draw from its `random_state` alone.", "data.transform")


def prepared(split: Split, fitted: preparation.Preparation) -> Split:
    def of(rows: Examples) -> Examples:
        return Examples(fitted(rows.X), rows.y, rows.weights)

    return Split(of(split.train), split.test and of(split.test))


def survey(spec: DataSpec, splits: Iterable[Split], inputs: Sequence[str]) -> Transformed:
    """`splits` starts with the one that has no fold. Only one is held at a time."""
    digests: list[str] = []
    names, notes = set(), []
    for split in splits:
        fitted = preparation.fit_preparation(spec, split.train)
        transformer: Any = fitted.transformer
        made = prepared(split, fitted)
        parts = [rows.X for rows in (made.train, made.test) if rows]
        if not digests:
            width, nbytes = made.train.X.shape[1], 8 * sum(X.size for X in parts)
            stored = preparation.to_json(fitted, split.train.X)
            if split.train.weights is not None and not transformer.takes_weights:
                notes.append(f"{transformer.name} takes no row weights, so was fitted without.")
        if other := next((X.shape[1] for X in parts if X.shape[1] != width), None):
            raise InputError(
                f"{transformer.name} makes {width:,} features of all training rows, but {other:,} "
                "of a fold's or of the test rows. Give it a fixed number.",
                "data.transform",
            )
        names.add(transformer.feature_names(inputs, width))
        digests.append(_digest(made))
    if len(names) > 1:
        names = {transformer.numbered_names(width)}
        notes.append("The features differ between folds, so they are numbered and not named.")
    return Transformed(names.pop(), digests, nbytes, stored, notes)


def _digest(split: Split) -> str:
    return digest_of([hashed_rows(rows) for rows in (split.train, split.test) if rows])
