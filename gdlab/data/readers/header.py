"""Telling titles, the header and the first row of data apart."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from gdlab.data.columns import fold
from gdlab.data.readers.cells import EXPONENT, GROUP, PREFIX, SUFFIX
from gdlab.data.spellings import MISSING
from gdlab.errors import InputError

# Stricter than cells.NUMBER_LIKE, since `inf`, `(1)` or `1_2` may well name a column.
NUMBER = re.compile(rf"{PREFIX}[.,]?\d+([.,]\d+|{GROUP}\d{{3}})*\.?{EXPONENT}({GROUP}?{SUFFIX})?")


@dataclass(frozen=True)
class TextRow:
    line: int  # where it starts, from 1
    written: int  # its number of cells, with any empty ones at the end
    cells: list[str]

    @cached_property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def is_comment(cells: list[str]) -> bool:
    return re.match(r"#(?!\d)", cells[0]) is not None


def usual(lengths: list[int]) -> int:
    """The most common length, taken from the end, since titles stand at the start."""
    counts = Counter(reversed(lengths))
    return max(
        counts,
        key=lambda length: (length > 1 and 3 * counts[length] > len(lengths), counts[length]),
    )


def lacks_row_names(header: TextRow, body: list[TextRow]) -> bool:
    """R's write.table gives row names no header cell."""
    firsts = [record.cells[0] for record in body]
    return (
        usual([len(record.cells) for record in body]) == header.written + 1
        and len(set(firsts)) == len(firsts)
        and all(cell.isdigit() or not NUMBER.fullmatch(cell) for cell in firsts)
    )


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not NUMBER.fullmatch(cell)


def find_header(
    records: list[TextRow], width: int, wanted: set[str], declared: bool | None, origin: str
) -> tuple[TextRow | None, int]:
    """The header, if there is one, and the position of the first record of data."""
    body = records[min(len(records) // 2, 30) :][: max(5, 20_000 // width)]
    columns = [[each.cells[j] for each in body if j < len(each.cells)] for j in range(width)]
    numeric = {
        j
        for j, column in enumerate(columns)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in column) > sum(map(_is_word, column))
    }

    def kinds(record: TextRow) -> tuple[int, int]:
        """How many numbers and how many words stand in the columns of numbers."""
        cells = [cell for j, cell in enumerate(record.cells) if j in numeric]
        return sum(bool(NUMBER.fullmatch(cell)) for cell in cells), sum(map(_is_word, cells))

    def is_full(at: int) -> bool:
        record = records[at]
        short_by_one = len(record.cells) == width - 1 and at + 1 < len(records)
        if short_by_one and lacks_row_names(record, records[at + 1 :]):
            return width > 2 or fold(record.cells[0]) in wanted
        return record.written >= width and 2 * record.filled > width

    def is_data(at: int) -> bool:
        numbers, words = kinds(records[at])
        return not words and (numbers > 0 or is_full(at))

    def hits(at: int) -> int:
        later = records[at + 1 : at + 20]
        return sum(
            fold(cell) in wanted and 2 * sum(r.cells[j : j + 1] == [cell] for r in later) <= 2
            for j, cell in enumerate([records[at].cells[0].lstrip("# "), *records[at].cells[1:]])
        )

    def fits(at: int) -> bool:
        return len(records[at].cells) <= width

    def rank(at: int) -> tuple[int, ...]:
        return fits(at), not is_comment(records[at].cells), records[at].filled

    def could_be_header(at: int) -> bool:
        numbers, words = kinds(records[at])
        return words > numbers and fits(at) and not is_comment(records[at].cells)

    first = next((at for at in range(len(records)) if is_data(at)), len(records))
    top = range(min(first + 1, len(records)))
    full = [at for at in top if is_full(at)]
    # Without a header, a row with most of its cells empty is still no title.
    spans = (at for at in top if records[at].written >= width and records[at].filled > 1)
    start = min([*full, *spans, first])
    if declared is False:
        return None, start
    # What an empty line sets off from a later line of names is a title.
    last = next(filter(could_be_header, reversed(full)), 0)
    full = [at for at in full if records[at].line - at >= records[last].line - last]
    named = [at for at in top if wanted and hits(at) and 2 * records[at].filled > width]
    if named:
        # A title may use a column's name as one of its words.
        at = max(named, key=lambda at: (at in full, fits(at), hits(at), rank(at)))
        return records[at], at + 1
    worded = [at for at in full if at < first and not kinds(records[at])[0]]
    if worded or (declared and full):
        at = max(worded or full[:1], key=rank)
        return records[at], at + 1
    at = start
    if at == len(records):
        return None, at
    verdict = None if kinds(records[at])[1] else _names_text_columns(records[at:], numeric)
    if verdict is None:
        shown = ", ".join(records[at].cells[:6])[:100]
        raise InputError(
            f"{origin}, line {records[at].line}: cannot tell whether this is a header or a row of "
            f"data ({shown}). Set data.header to true or false.",
            "data.header",
        )
    return (records[at], at + 1) if verdict else (None, at)


def _names_text_columns(records: list[TextRow], numeric: set[int]) -> bool | None:
    """Whether a first record with no word above a number is a header; None if it could be."""
    first, rest = records[0].cells, records[1:]
    counted = [cell for cell in first if cell]
    if len(counted) > 2 and counted == [str(j) for j in range(len(counted))]:
        return None  # the names that pandas gives to columns that have none
    recurs = []
    for j, cell in enumerate(first):
        column = [fold(each.cells[j]) for each in rest if j < len(each.cells)]
        if j not in numeric and cell and 2 * len(set(column)) <= len(column):
            recurs.append(fold(cell) in column)
    if numeric:
        return None if recurs and not any(recurs) and len(rest) >= 10 else False
    if 2 * sum(recurs) > len(recurs):
        return False
    return True if len(recurs) > 1 and not any(recurs) else None
