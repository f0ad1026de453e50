"""What the text in a table's cells means: a number, a word or nothing. Works on whole columns."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlab.data.spellings import MISSING

Decimal = Literal[".", ","]

# The text reader leaves the quotes on these cells, which are missing only among numbers.
QUOTED_MARKS = {f'"{mark}"': mark for mark in MISSING if mark}
BLANK = " \t\r\n\xa0"
PROBE_ROWS = 1000
# Both Arrow and Python's `re` read these pieces.
CURRENCY = r"[$€£¥]"
GROUP = "[ '’\xa0\u202f]"
PREFIX = rf"[-+−]?{CURRENCY}? ?[-+−]?"
EXPONENT = r"([eE][-+]?\d+)?"
SUFFIX = rf"(%|{CURRENCY})"
# Anything a person would take for a number, whether or not gdlab can read it.
NUMBER_LIKE = (
    rf"(?i)^[(']?{PREFIX}([.,]?\d([\d.,_]|{GROUP})*{EXPONENT}|inf(inity)?)"
    rf"{GROUP}?{SUFFIX}?[-)]?$"
)
WITH_UNIT = r"^(\pL{3} )?[-+]?\d[\d.,]*\s?[\pL°][\pL/²³]{0,7}$"
DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4}))([T ]\d\d?:\d\d.*)?$"
GROUPED = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"  # 1,234 and 1.234 say nothing of the decimal mark


def probe(column: pa.Array) -> pa.Array:
    """Cells from all along the column."""
    if len(column) <= PROBE_ROWS:
        return column
    return column.take(np.random.default_rng(0).choice(len(column), PROBE_ROWS, replace=False))


def clean(column: pa.Array) -> pa.Array:
    """Without the blanks around each cell, and null where it is marked missing."""
    text = pc.utf8_trim(column, BLANK)
    return pc.if_else(pc.is_in(text, pa.array([*MISSING, *QUOTED_MARKS])), None, text)


def count(column: pa.Array, pattern: str) -> int:
    return pc.match_substring_regex(column, pattern).true_count


def holds_numbers(sample: pa.Array) -> bool:
    """Whether cleaned cells are numbers in the main, so that any others are mistakes."""
    if 2 * count(sample, DATE) > len(sample):
        return False
    found = count(sample, NUMBER_LIKE)
    if 2 * found < len(sample) and len(sample.unique()) > 10:
        found += count(sample, WITH_UNIT)
    return 2 * found >= len(sample)


def decimal_mark(cells: pa.Array) -> Decimal | None:
    """The mark that most of the cells which can be read in one way only are written with."""
    numbers = cells.filter(pc.match_substring_regex(cells, NUMBER_LIKE))
    telling = numbers.filter(pc.invert(pc.match_substring_regex(numbers, GROUPED)))
    points = count(telling, r"^[^.]*\.\d+[^.,]*$|^[^.]*,\d{3},\d{3}\D*$")
    commas = count(telling, r"^[^,]*,\d+[^.,]*$|^[^,]*\.\d{3}\.\d{3}\D*$")
    return "," if commas > points else "." if points else None


def plain_numbers(column: pa.Array, decimal: Decimal | None) -> np.ndarray | None:
    """The column's values if it holds nothing but plain numbers and nulls."""
    if decimal == ",":
        if pc.match_substring(column, ".").true_count:
            return None
        column = pc.replace_substring(column, ",", ".")
    try:
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def formatted_numbers(cells: pa.Array, decimal: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
    """Reads currency signs and groups of thousands too. Gives values, and where it failed."""
    text = pc.replace_substring(cells, "−", "-")
    text = pc.replace_substring_regex(text, rf"^([-+]?){CURRENCY} ?|{GROUP}?{CURRENCY}$", r"\1")
    point = "," if decimal == "," else r"\."
    group = {".": f"({GROUP}|,)", ",": rf"({GROUP}|\.)", None: GROUP}[decimal]
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    valid = pc.match_substring_regex(text, rf"^[-+]?({whole}({point}\d*)?|{point}\d+){EXPONENT}$")
    text = pc.replace_substring_regex(pc.if_else(valid, text, None), group, "")
    values = pc.replace_substring(text, ",", ".").cast(pa.float64())
    failed = pc.invert(valid).fill_null(False)
    return values.to_numpy(zero_copy_only=False), failed.to_numpy(zero_copy_only=False)
