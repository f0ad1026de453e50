"""Where a delimited file's table lies: its separator, its header and its first row of data."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gdlab.data.cells import MISSING
from gdlab.data.columns import fold
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

BLANKS, WIDE_BLANKS = " ", "  "
SEPARATORS = ("\t", ";", "|", ",", BLANKS, WIDE_BLANKS)  # the rarer in ordinary text, the earlier
SPELLED: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "blank": BLANKS, "space": BLANKS}
SAMPLE_LINES, SAMPLE_BYTES = 300, 2**21
NUMBER = re.compile(r"[-+−$€£]{0,2}[.,]?\d+([.,]\d+|[' ]\d{3})*\.?([eE][-+]?\d+)?( ?[%€])?")


@dataclass(frozen=True)
class Record:
    line: int  # where it starts, from 1
    written: int  # its number of cells, with any empty ones at the end
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    first_line: int
    written: int  # the usual number of cells in a line
    width: int  # the fewest that a line may have
    titles: int


def single_separators(text: bytes, separator: str) -> tuple[bytes, str]:
    """The text with one character between aligned cells, and that character."""
    if separator == WIDE_BLANKS:
        return re.sub(rb"[ \t]{2,}", b"\t", re.sub(rb"(?m)^[ \t]+", b"", text)), "\t"
    if separator != BLANKS:
        if b'"' in text and b' "' in text:  # Arrow takes a quote after a blank for plain text
            quoted_cell = rb'(?<![^%b\n]) *("[^"]*(?:""[^"]*)*")' % re.escape(separator.encode())
            text = re.sub(quoted_cell, rb"\1", text)
        return text, separator
    raw = np.frombuffer(text.translate(bytes.maketrans(b"\t\r", b"  ")), np.uint8)
    keep = raw != ord(" ")
    keep[1:] |= raw[:-1] > ord(" ")
    squeezed = raw[keep]
    last = np.flatnonzero(squeezed[1:] == ord("\n"))
    trailing = last[squeezed[last] == ord(" ")]
    return (np.delete(squeezed, trailing) if len(trailing) else squeezed).tobytes(), " "


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(cells: list[str]) -> bool:
    return re.match(r"#(?!\d)", cells[0]) is not None


def find_layout(text: bytes, origin: str, spec: DataSpec) -> Layout:
    separator = SPELLED.get(spec.separator, spec.separator)
    if separator is not None and not re.fullmatch(r"[\t !#-/:-@\[-`{-~]", separator):
        problem = f"the separator is one punctuation mark, a tab or a blank: {spec.separator!r}."
        raise InputError(problem, "data.separator")
    end = text.find(b"\n", SAMPLE_BYTES) + 1 or len(text)
    sample = b"\n".join(text[:end].split(b"\n", SAMPLE_LINES)[:SAMPLE_LINES]) + b"\n"
    named = (spec.label, spec.weight, *(spec.features or ()), *spec.categorical)
    wanted = {fold(name) for name in named if isinstance(name, str)}
    separator = separator or _find_separator(sample, wanted)
    records = _records(sample, separator)
    if not records:
        raise InputError(f"{origin} has no rows in its first {SAMPLE_LINES} lines.")
    written = _usual([record.written for record in records])
    width = max(len(record.cells) for record in records if record.written == written)
    header, first = _find_header(records, width, wanted, spec.header, origin)
    if first == len(records):
        raise InputError(f"{origin} has no rows of data.")
    if header is None:
        return Layout(separator, None, records[first].line, written, width, first)
    names = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    if _lacks_row_names(header, records[first:]):
        names.insert(0, "")
    line = records[first].line
    return Layout(separator, names, line, max(written, len(names)), len(names), first - 1)


def _records(sample: bytes, separator: str) -> list[Record]:
    text, delimiter = single_separators(sample, separator)
    lines = (line + "\n" for line in text.decode().split("\n"))
    reader = csv.reader(lines, delimiter=delimiter)
    records, line = [], 1
    for cells in reader:
        if separator == BLANKS and len(cells) > 1 and cells[0] == "#":  # NumPy's header
            cells[:2] = [f"# {cells[1]}"]
        if content := trimmed(cells):
            records.append(Record(line, len(cells), content))
        line = reader.line_num + 1
    return records


def _usual(lengths: list[int]) -> int:
    """The most common length, taken from the end, since titles stand at the start."""
    counts = Counter(reversed(lengths))
    return max(
        counts,
        key=lambda length: (length > 1 and 3 * counts[length] > len(lengths), counts[length]),
    )


def _find_separator(sample: bytes, wanted: set[str]) -> str:
    scores: dict[str, tuple[float, ...]] = {}
    for separator in SEPARATORS:
        if separator.strip(" ") and separator.encode() not in sample:
            continue
        try:
            records = [each for each in _records(sample, separator) if each.cells[0][:2] != "# "]
        except csv.Error:  # a cell of that size is a whole line, so this is not the separator
            continue
        if not records or _usual([each.written for each in records]) < 2:
            continue
        body = records[len(records) // 2 :]
        even = max(
            max(Counter(lengths).values()) / len(body)
            for lengths in ([each.written for each in body], [len(each.cells) for each in body])
        )
        cells = [cell for each in body[:20] for cell in each.cells[:50] if cell]
        numeric = sum(len(cell) for cell in cells if NUMBER.fullmatch(cell)) / len("".join(cells))
        named = any(
            fold(c) in wanted for each in records[:30] for c in each.cells if each.filled > 1
        )
        rare = separator in "\t;|" and body[-1].filled + body[0].filled > 2
        scores[separator] = (
            named,
            even >= 0.9 and rare,
            even + numeric,
        )
    lone_name = any(fold(line.strip('"')) in wanted for line in sample.decode().splitlines()[:30])
    if not scores or (lone_name and not max(scores.values())[0]):
        return "\t" if lone_name or b"," not in sample else ","
    return max(scores, key=scores.__getitem__)


def _lacks_row_names(header: Record, body: list[Record]) -> bool:
    """R's write.table gives row names no header cell."""
    firsts = [record.cells[0] for record in body]
    return (
        _usual([len(record.cells) for record in body]) == header.written + 1
        and len(set(firsts)) == len(firsts)
        and all(cell.isdigit() or not NUMBER.fullmatch(cell) for cell in firsts)
    )


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not NUMBER.fullmatch(cell)


def _find_header(
    records: list[Record], width: int, wanted: set[str], declared: bool | None, origin: str
) -> tuple[Record | None, int]:
    """The header, if there is one, and the position of the first record of data."""
    body = records[min(len(records) // 2, 30) :][: max(5, 20_000 // width)]
    columns = [[each.cells[j] for each in body if j < len(each.cells)] for j in range(width)]
    numeric = {
        j
        for j, column in enumerate(columns)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in column) > sum(map(_is_word, column))
    }

    def kinds(record: Record) -> tuple[int, int]:
        """How many numbers and how many words stand in the columns of numbers."""
        cells = [cell for j, cell in enumerate(record.cells) if j in numeric]
        return sum(bool(NUMBER.fullmatch(cell)) for cell in cells), sum(map(_is_word, cells))

    def is_full(at: int) -> bool:
        record = records[at]
        short_by_one = len(record.cells) == width - 1 and at + 1 < len(records)
        if short_by_one and _lacks_row_names(record, records[at + 1 :]):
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

    first = next((at for at in range(len(records)) if is_data(at)), len(records))
    top = range(min(first + 1, len(records)))
    full = [at for at in top if is_full(at)]
    if declared is False:
        return None, min([*full, first])
    named = [at for at in top if wanted and hits(at) and 2 * records[at].filled > width]
    if named:
        at = max(named, key=lambda at: (at in full, hits(at), records[at].filled))
        return records[at], at + 1
    worded = [at for at in full if at < first and not kinds(records[at])[0]]
    if worded or (declared and full):
        at = max(
            worded or full[:1],
            key=lambda at: (not is_comment(records[at].cells), records[at].filled),
        )
        return records[at], at + 1
    at = min([*full, first])
    if at == len(records):
        return None, at
    verdict = None if at < first else _names_text_columns(records[at:], numeric)
    if verdict is None:
        shown = ", ".join(records[at].cells[:6])[:100]
        raise InputError(
            f"{origin}, line {records[at].line}: cannot tell whether this is a header or a row of "
            f"data ({shown}). Set data.header to true or false.",
            "data.header",
        )
    return (records[at], at + 1) if verdict else (None, at)


def _names_text_columns(records: list[Record], numeric: set[int]) -> bool | None:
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
