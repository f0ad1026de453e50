"""A `data` section that suits a file, for `gdlab init`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from gdlab.data.arrays import Arrays
from gdlab.data.dataset import Dataset
from gdlab.data.labels import MANY, distinct
from gdlab.data.loading import load
from gdlab.data.ranges import NPY, format_of
from gdlab.data.sources import open_file
from gdlab.data.spec import Column, DataSpec
from gdlab.data.table import Table
from gdlab.data.tabular import why_unfit
from gdlab.errors import InputError

LABEL_NAMES = re.compile(r"(?i)y|label|target|class|outcome|response|survived|diagnosis|churn")
ROWS_TO_HOLD_OUT = 50


def suggest(path: str | Path) -> tuple[dict[str, Any], Dataset]:
    """The keys and values of the section, and the data as they load it, with no rows held out."""
    # A .npy matrix is a table, unless its labels are beside it.
    beside = Path(path).name != "y.npy" and Path(path).with_name("y.npy").is_file()
    label: Any = ("y.npy" if beside else -1) if format_of(Path(path)) == NPY else None
    source = open_file(Path(path), DataSpec(path=Path(path), label=label))
    if isinstance(source, Arrays):
        section: dict[str, Any] = {"standardize": isinstance(source.X, np.ndarray)}
        section |= {"label": label} if label else {}
        if section["standardize"] and np.isnan(source.X).any():
            section["missing"] = "mean"
    else:
        section = {**_choose_columns(source), "standardize": True}
    keys: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in section.items()}
    dataset = load(DataSpec(path=Path(path), **keys), opened=source)
    split = dataset.split()
    if len(split.train.y) >= ROWS_TO_HOLD_OUT and np.bincount(split.train.y).min() >= 5:
        section["test"] = 0.2
    return {"path": str(path), **section}, dataset


def _choose_columns(table: Table) -> dict[str, Any]:
    def written(j: int) -> Column:
        return table.names[j] if table.given_names and table.names[j] else j

    numeric = {j: table.holds_numbers(j) for j in range(len(table.names))}
    usable = [j for j in numeric if not why_unfit(table, j, numeric[j])]
    if table.labels is not None:  # an .npz file whose X is text
        return {}
    label = _choose_label(table, usable)
    features, categorical = [], []
    empty = table.coded(label).codes < 0
    for j in (j for j in usable if j != label):
        if numeric[j] and _has_worded_level(table, j):
            categorical.append(written(j))
        elif numeric[j] and _is_serial_number(table.numbers(j)):
            continue
        as_levels = not numeric[j] or written(j) in categorical
        gaps = table.coded(j).codes < 0 if as_levels else np.isnan(table.numbers(j))
        if gaps.mean() <= 0.9:
            features.append(written(j))
            empty |= gaps
    section: dict[str, Any] = {"label": written(label)}
    if len(features) < len(usable) - 1:
        section["features"] = features
    if categorical:
        section["categorical"] = categorical
    if empty.any():
        section["missing"] = "drop" if empty.mean() < 0.05 else "mean"
    return section


def _choose_label(table: Table, usable: list[int]) -> int:
    """By its name, then two classes before more, then the last or first column before others."""
    ranks = {}
    for j in usable:
        if len(table.sample(j).unique()) > 2 * MANY:
            continue
        values = distinct(table.coded(j))
        whole = all(isinstance(value, str) or value % 1 == 0 for value in values)
        if len(values) == 2 or (whole and 2 < len(values) <= MANY):
            named = LABEL_NAMES.fullmatch(table.names[j]) is not None
            edge = j in (usable[0], usable[-1])
            worded = not table.holds_numbers(j)
            ranks[j] = (named, edge and (len(values) == 2 or worded), len(values) == 2, edge, j)
    if not ranks:
        raise InputError(
            f"no column of {table.origin} looks like a label: each has a single value, continuous "
            f"values or more than {MANY}. Write a config that gives data.label."
        )
    return max(ranks, key=ranks.__getitem__)


def _has_worded_level(table: Table, j: int) -> bool:
    """As in 0, 1, 2, 3+: a few values, of which those that are not numbers recur."""
    if not table.is_text(j) or len(table.sample(j).unique()) > 10:
        return False
    column = table.coded(j)
    return any(isinstance(value, str) for value in column.values) and column.counts().min() > 2


def _is_serial_number(values: np.ndarray) -> bool:
    """Long whole numbers, nearly all different and hardly ever round."""
    return bool(
        (values % 1 == 0).all()
        and values.min() >= 10_000
        and np.median(values) >= 500_000
        and len(np.unique(values)) > 0.9 * len(values)
    )
