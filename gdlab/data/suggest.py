"""A `data` section that suits a file, for `gdlab init`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gdlab.data.dataset import Dataset
from gdlab.data.loading import load
from gdlab.data.readers import cells
from gdlab.data.readers.arrays import Arrays
from gdlab.data.readers.ranges import NPY, format_of
from gdlab.data.readers.sources import open_file
from gdlab.data.readers.table import Table
from gdlab.data.spec import Column, DataSpec
from gdlab.data.tabular import why_unfit
from gdlab.data.targets import choose_targets
from gdlab.errors import InputError

ROWS_TO_HOLD_OUT = 50
SLIPS = 0.05  # words in up to this share of a column of numbers are mistakes, to be corrected


def suggest(path: str | Path) -> tuple[dict[str, Any], Dataset]:
    """The keys and values of the section, and the data as they load it, with no rows held out."""
    # A .npy matrix is a table, unless its labels are beside it.
    beside = Path(path).name != "y.npy" and Path(path).with_name("y.npy").is_file()
    label: Any = ("y.npy" if beside else -1) if format_of(Path(path)) == NPY else None
    spec = DataSpec(path=Path(path), label=label)
    section: dict[str, Any] = {}
    try:
        source = open_file(Path(path), spec)
    except InputError as error:
        if error.key != "data.header":
            raise
        section["header"] = True  # the safer guess: at worst, it costs one row
        source = open_file(Path(path), replace(spec, header=True))
    if isinstance(source, Arrays):
        section["standardize"] = isinstance(source.X, np.ndarray)
        section |= {"label": label} if label else {}
        if section["standardize"] and np.isnan(source.X).any():
            section["missing"] = "mean"
    else:
        section |= {**_choose_columns(source), "standardize": True}
    keys: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in section.items()}
    # The keys bear on how a text table is parsed, so it is read again, as a run will read it.
    is_parsed = isinstance(source, Table) and not source.verbatim and Path(path).is_file()
    dataset = load(DataSpec(path=Path(path), **keys), opened=None if is_parsed else source)
    y = dataset.split().train.y
    # Holding out a row of counts would hold out every case of its kind.
    if len(y) >= ROWS_TO_HOLD_OUT and np.bincount(y).min() >= 5 and "weight" not in section:
        section["test"] = 0.2
    return {"path": str(path), **section}, dataset


def _choose_columns(table: Table) -> dict[str, Any]:
    def written(j: int) -> Column:
        name = table.names[j]
        return name if table.given_names and name else j

    numeric = {j: table.holds_numbers(j) for j in range(len(table.names))}
    usable = [j for j in numeric if not why_unfit(table, j, numeric[j])]
    if table.labels is not None:  # an .npz file whose X is text
        return {}
    label, weight = choose_targets(table, usable)
    candidates = [j for j in usable if j not in (label, weight)]
    features, categorical = [], []
    empty = table.coded(label).codes < 0
    for j in candidates:
        if numeric[j] and _has_coded_levels(table, j):
            categorical.append(written(j))
        elif numeric[j] and (_is_mixed(table, j) or _is_serial_number(table.numbers(j))):
            continue
        as_levels = not numeric[j] or written(j) in categorical
        gaps = table.coded(j).codes < 0 if as_levels else np.isnan(table.numbers(j))
        if gaps.mean() <= 0.9:
            features.append(written(j))
            empty |= gaps
    section: dict[str, Any] = {"label": written(label)}
    if weight is not None:
        section["weight"] = written(weight)
    if len(features) < len(candidates):
        section["features"] = features
    if categorical:
        section["categorical"] = categorical
    if empty.any():
        section["missing"] = "drop" if empty.mean() < 0.05 else "mean"
    return section


def _has_coded_levels(table: Table, j: int) -> bool:
    """As in 0, 1, 2, 3+ or 250.1, 250.10: a few values that recur, and are not all numbers."""
    if not table.is_text(j) or len(table.sample(j).unique()) > 10:
        return False
    column = table.coded(j)
    return any(isinstance(value, str) for value in column.values) and column.counts().min() > 2


def _is_mixed(table: Table, j: int) -> bool:
    """As ticket numbers are: too many of its cells have letters for those to be slips."""
    if not table.is_text(j):
        return False
    sample = table.sample(j)
    words = len(sample) - cells.count(sample, cells.NUMBER_LIKE)
    return words > max(1, SLIPS * len(sample))


def _is_serial_number(values: np.ndarray) -> bool:
    """Long whole numbers, nearly all different and hardly ever round."""
    return bool(
        (values % 1 == 0).all()
        and values.min() >= 10_000
        and np.median(values) >= 500_000
        and len(np.unique(values)) > 0.9 * len(values)
    )
