"""A column of labels or levels, stored as its distinct values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values and, for each row, a position among them or -1 if empty."""

    codes: np.ndarray
    values: list[Any]
    verbatim: bool = False  # a program made the text, so it has no slips of the keyboard
    ordered: bool = False  # the values are in the order that their type declares
    slips: Sequence[str] = ()  # other spellings that were taken for one of the values

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mapped(self, numbers: Sequence[int]) -> np.ndarray:
        """Each row's entry of `numbers`, which has one for each value. Empty rows keep -1."""
        return np.array([*numbers, -1], np.int32).take(self.codes)

    def first_row(self, position: int) -> int:
        return int(np.argmax(self.codes == position))

    def renamed(self, names: Sequence[Any]) -> "Coded":
        """With a new name for each value. Equal names become one value, and None is empty."""
        values = list(dict.fromkeys(name for name in names if name is not None))
        positions = {value: position for position, value in enumerate(values)}
        codes = self.mapped([positions.get(name, -1) for name in names])
        return replace(self, codes=codes, values=values)

    def ordered_by(self, ranks: np.ndarray) -> "Coded":
        """With the values in the order of `ranks`, which has a number for each row."""
        present = self.codes >= 0
        of_value = np.empty(len(self.values))
        of_value[self.codes[present]] = ranks[present]
        order = np.argsort(of_value)
        values = [self.values[position] for position in order]
        codes = self.mapped(np.argsort(order).tolist())
        return replace(self, codes=codes, values=values, ordered=True)


def code_numbers(column: np.ndarray) -> Coded:
    low, high = column.min(), column.max()
    is_high = column == high
    if (is_high | (column == low)).all():  # two labels need no sort
        values = [low.item(), high.item()] if low != high else [low.item()]
        codes = (is_high & (low != high)).astype(np.int32)
    else:
        distinct, codes = np.unique(column, return_inverse=True)
        values = distinct.tolist()
        if values[-1] != values[-1]:
            values.pop()
            codes[codes == len(values)] = -1
    return Coded(codes, [plain_number(value) for value in values])


def plain_number(value: Any) -> Any:
    """A whole float as an int, and NaN as None."""
    if value != value:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value
