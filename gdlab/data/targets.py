"""Guessing which column of a table is the label, and which counts the rows."""

import re

import numpy as np

from gdlab.data.labels import MANY
from gdlab.data.readers.table import Table
from gdlab.errors import InputError

LABEL_NAMES = re.compile(r"(?i)y|label|target|class|outcome|response|survived|diagnosis|churn")
COUNT_NAMES = re.compile(r"(?i)n|freq(uency)?|counts?|total|trials|weights?|wt")
PROPORTION_NAMES = re.compile(r"(?i)p|y|prop|proportion.*")
MOST_COMBINATIONS = 100_000


def choose_targets(table: Table, usable: list[int]) -> tuple[int, int | None]:
    """The label's column, and the column of row weights if the table is one of counts."""
    counts = next((j for j in reversed(usable) if _holds_counts(table, j)), None)
    others = [j for j in usable if j != counts]
    label = _choose_label(table, others)
    if counts is not None:
        shares = next((j for j in others if _holds_proportions(table, j, counts)), None)
        if shares is not None and (label is None or not _is_named_label(table, label)):
            return shares, counts
        if label is not None and _is_cross_table(table, others, label):
            return label, counts
        label = _choose_label(table, usable)
    if label is None:
        raise InputError(
            f"no column of {table.origin} looks like a label: each has a single value, continuous "
            f"values or more than {MANY}. Write a config that gives data.label."
        )
    return label, None


def _is_named_label(table: Table, j: int) -> bool:
    return LABEL_NAMES.fullmatch(table.names[j]) is not None


def _choose_label(table: Table, usable: list[int]) -> int | None:
    """By its name, then two classes before more, then the last or first column before others."""
    ranks = {}
    for j in usable:
        if not _has_few_values(table, j):
            continue
        values = table.coded(j).values
        whole = all(isinstance(value, str) or value % 1 == 0 for value in values)
        two = len(values) == 2
        if two or (whole and 2 < len(values) <= MANY):
            named = _is_named_label(table, j)
            edge = j in (usable[0], usable[-1])
            worded = not table.holds_numbers(j)
            ranks[j] = (named, named and two, edge and (two or worded), two, edge, j)
    return max(ranks, key=ranks.__getitem__, default=None)


def _has_few_values(table: Table, j: int) -> bool:
    return len(table.sample(j).unique()) <= 2 * MANY


def _numbers(table: Table, j: int) -> np.ndarray | None:
    try:
        return table.numbers(j) if table.holds_numbers(j) else None
    except InputError:
        return None


def _holds_counts(table: Table, j: int) -> bool:
    values = _numbers(table, j) if COUNT_NAMES.fullmatch(table.names[j]) else None
    return values is not None and bool(((values >= 0) & (values == values.round())).all())


def _holds_proportions(table: Table, j: int, counts: int) -> bool:
    """Shares of the trials: whole numbers of successes, or rounded ones under a telling name."""
    shares = _numbers(table, j)
    if shares is None or not ((shares >= 0) & (shares <= 1)).all() or not (shares % 1).any():
        return False
    trials = table.numbers(counts)
    rounding = 0.005 if PROPORTION_NAMES.fullmatch(table.names[j]) else 1e-9
    successes = shares * trials
    return bool((np.abs(successes - successes.round()) <= rounding * trials + 1e-9).all())


def _is_cross_table(table: Table, columns: list[int], label: int) -> bool:
    """Whether no two rows are alike, and most are another row with a different label.

    A feature that happens to be called `count` or `weight` does not pass.
    """
    features = [j for j in columns if j != label]
    if not features or len(table) > MOST_COMBINATIONS:
        return False

    def combinations(chosen: list[int]) -> int:
        return np.unique([table.coded(j).codes for j in chosen], axis=1).shape[1]

    return combinations(columns) == len(table) >= 1.3 * combinations(features)
