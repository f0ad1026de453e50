"""Where a delimited file's table lies: its separator, its header and its first row of data."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gdlab.data.columns import fold
from gdlab.data.readers.header import NUMBER, TextRow, find_header, lacks_row_names, usual
from gdlab.data.spec import DataSpec
from gdlab.errors import InputError

BLANKS, WIDE_BLANKS = " ", "  "
SEPARATORS = ("\t", ";", "|", ",", BLANKS, WIDE_BLANKS)  # the rarer in ordinary text, the earlier
SPELLED: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "blank": BLANKS, "space": BLANKS}
SAMPLE_LINES, SAMPLE_BYTES = 300, 2**21


@dataclass(frozen=True)
class Dialect:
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
        # Arrow takes a quote after a blank for plain text, and keeps the blanks after one.
        if b'"' in text and (b' "' in text or b'" ' in text):
            quoted_cell = rb'(?<![^%b\n]) *("[^"]*(?:""[^"]*)*")(?: +(?![^%b\r\n]))?' % (
                (re.escape(separator.encode()),) * 2
            )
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


def find_layout(text: bytes, origin: str, spec: DataSpec) -> Dialect:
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
    written = usual([record.written for record in records])
    width = max(len(record.cells) for record in records if record.written == written)
    header, first = find_header(records, width, wanted, spec.header, origin)
    if first == len(records):
        raise InputError(f"{origin} has no rows of data.")
    if header is None:
        return Dialect(separator, None, records[first].line, written, width, first)
    names = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    if lacks_row_names(header, records[first:]):
        names.insert(0, "")
    line = records[first].line
    return Dialect(separator, names, line, max(written, len(names)), len(names), first - 1)


def _records(sample: bytes, separator: str) -> list[TextRow]:
    text, delimiter = single_separators(sample, separator)
    lines = (line + "\n" for line in text.decode().split("\n"))
    reader = csv.reader(lines, delimiter=delimiter)
    records, line = [], 1
    for cells in reader:
        if separator == BLANKS and len(cells) > 1 and cells[0] == "#":  # NumPy's header
            cells[:2] = [f"# {cells[1]}"]
        if content := trimmed(cells):
            records.append(TextRow(line, len(cells), content))
        line = reader.line_num + 1
    return records


def _find_separator(sample: bytes, wanted: set[str]) -> str:
    scores: dict[str, tuple[float, ...]] = {}
    for separator in SEPARATORS:
        if separator.strip(" ") and separator.encode() not in sample:
            continue
        try:
            records = [each for each in _records(sample, separator) if each.cells[0][:2] != "# "]
        except csv.Error:  # a cell of that size is a whole line, so this is not the separator
            continue
        if not records or usual([each.written for each in records]) < 2:
            continue
        body = records[len(records) // 2 :]
        even = max(
            max(Counter(lengths).values()) / len(body)
            for lengths in ([each.written for each in body], [len(each.cells) for each in body])
        )
        cells = [cell for each in body[:20] for cell in each.cells[:50] if cell]
        numeric = sum(len(cell) for cell in cells if NUMBER.fullmatch(cell)) / len("".join(cells))
        top = (cell for each in records[:30] if each.filled > 1 for cell in each.cells)
        named = bool(wanted) and not wanted.isdisjoint(map(fold, top))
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
