"""Delimited text. Arrow splits the regular lines; the few others are looked at one by one."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gdlab import words
from gdlab.data.columns import fold
from gdlab.data.limits import MAX_COLUMNS
from gdlab.data.readers.cells import (
    QUOTED_MARKS,
    Decimal,
    clean,
    decimal_mark,
    plain_numbers,
    probe,
)
from gdlab.data.readers.dialect import Dialect, find_layout, single_separators, trimmed
from gdlab.data.readers.header import is_comment
from gdlab.data.readers.table import Table
from gdlab.data.spec import DataSpec
from gdlab.data.spellings import MISSING
from gdlab.errors import InputError

HEAD_BYTES = 2**17
SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "blanks", "  ": "blanks"}
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def read_delimited(text: bytes, origin: str, spec: DataSpec) -> Table:
    try:
        layout = find_layout(text, origin, spec)
        if layout.written > MAX_COLUMNS:
            raise InputError(f"{origin} has over {MAX_COLUMNS:,} columns, the limit.")
        text, delimiter = single_separators(text, layout.separator)
        text, quotes_words = _keep_quotes_of_marks(text, delimiter)
        parsed, lines, decimal = _read_rows(text, delimiter, layout, origin, spec)
    except (csv.Error, pa.ArrowException) as error:
        raise InputError(f"{origin} cannot be read as a table: {error}") from None
    columns = [column.combine_chunks() for column in parsed.columns]
    blank = _blank_rows(columns)
    if len(blank) == len(lines):
        raise InputError(f"{origin} has no rows of data.")
    if len(blank):
        kept = np.delete(np.arange(len(lines)), blank)
        columns, lines = [column.take(kept) for column in columns], lines[kept]

    def locate(row: int) -> str:
        return f"{origin}, line {lines[row]}"

    names, columns = _named_columns(columns, layout, locate)
    _refuse_total(columns[0], locate)
    separator = SEPARATOR_NAMES.get(layout.separator, repr(layout.separator))
    table = Table(
        origin, names, columns, locate, decimal, layout.separator, quotes_words=quotes_words
    )
    table.notes = (
        f"{origin} has {separator} between cells"
        + ", decimal commas" * (table.decimal == ",")
        + (" and a header" if names else " and no header")
        + f"; its data starts at line {lines[0]}" * (layout.titles > 0)
        + ".",
    )
    return table


def _keep_quotes_of_marks(text: bytes, delimiter: str) -> tuple[bytes, bool]:
    """The text in which a cell "NA" parses with its quotes, and whether any word is quoted.

    Arrow drops quotes, and they are what tells North America from a missing value.
    """
    if b'"' not in text:
        return text, False
    marks = "|".join(map(re.escape, QUOTED_MARKS))
    # Arrow searches far faster than `re`, and most files have no such cell.
    if not pc.match_substring_regex(pa.scalar(text, pa.large_binary()), marks).as_py():
        return text, re.search(rb'"\w+"', text[:HEAD_BYTES]) is not None
    edge = rf"[^{re.escape(delimiter)}\r\n]"
    return re.sub(rf"(?<!{edge})({marks})(?!{edge})".encode(), rb'""\1""', text), True


def _read_rows(
    text: bytes, delimiter: str, layout: Dialect, origin: str, spec: DataSpec
) -> tuple[pa.Table, np.ndarray, Decimal | None]:
    """The cells, the line on which each row starts, and the decimal mark if it is known."""
    decimal, start = spec.decimal, 0
    for _ in range(layout.first_line - 1):
        start = text.index(b"\n", start) + 1
    body, quoted = pa.py_buffer(text)[start:], text.find(b'"', start) >= 0
    as_text = {str(j): pa.large_string() for j in range(layout.written)}
    irregular: list[Any] = []

    def set_aside(row: Any) -> str:
        irregular.append(row)
        return "skip"

    def parse(part: pa.Buffer, types: dict, mark: str | None = None, handler: Any = None) -> Any:
        return arrow_csv.read_csv(
            part,
            # With threads, Arrow does not number the irregular rows.
            arrow_csv.ReadOptions(
                column_names=list(types),
                use_threads=handler is None,
                block_size=max(2**21, 2**10 * len(types)),
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=[*MISSING, *QUOTED_MARKS],
                decimal_point=mark or ".",
            ),
        )

    table = None
    head_end = text.find(b"\n", start + HEAD_BYTES) + 1
    if head_end and len(body) > HEAD_BYTES * layout.written // 8:  # typing costs time per column
        # A long file is faster read with the types of its head. Any surprise undoes the attempt.
        with suppress(pa.ArrowInvalid):
            head = parse(body[: head_end - start], as_text)
            types, mark = _plain_types(head, delimiter, layout, spec)
            table, decimal = parse(body, types, mark), mark
    if table is None:
        table = parse(body, as_text, handler=set_aside)
    lines = np.arange(len(table) + len(irregular)) + layout.first_line
    if quoted and len(lines) != np.count_nonzero(np.frombuffer(body, np.uint8) == ord("\n")):
        lines = _starting_lines(text[start:], delimiter, layout.first_line, origin)
    if irregular:
        table = _with_mended(table, irregular, delimiter, layout, origin, lines)
    return table, lines, decimal


def _plain_types(
    head: pa.Table, delimiter: str, layout: Dialect, spec: DataSpec
) -> tuple[dict[str, pa.DataType], Decimal | None]:
    columns = [clean(column.combine_chunks()) for column in head.columns]
    decimal = spec.decimal or decimal_mark(probe(pa.concat_arrays(columns)))
    coded = _coded_columns(columns, layout, spec)
    # Between semicolons, 1.234 needs the evidence of the whole file.
    number = pa.int64() if decimal is None and delimiter == ";" else pa.float64()
    types = {}
    for j, (name, column) in enumerate(zip(head.column_names, columns, strict=True)):
        values = plain_numbers(column.drop_null(), decimal)
        plain = values is not None and len(values) and (np.abs(values) < 2**53).all()
        types[name] = number if plain and j not in coded else pa.large_string()
    return types, decimal


def _coded_columns(columns: list[pa.Array], layout: Dialect, spec: DataSpec) -> set[int]:
    """The columns of levels and of classes, where 250.1 and 250.10 may be different values."""
    asked = [*spec.categorical, *[spec.label] * (spec.weight is None)]  # proportions are numbers
    names = {fold(str(column)) for column in asked}
    header = dict(enumerate(layout.header or []))
    kept = [j for j, each in enumerate(columns) if header.get(j) or each.null_count < len(each)]
    return {
        j
        for position, j in enumerate(kept)
        if fold(header.get(j, f"x{position}")) in names
        or position in asked
        or position - len(kept) in asked
    }


def _with_mended(
    table: pa.Table,
    irregular: list,
    delimiter: str,
    layout: Dialect,
    origin: str,
    lines: np.ndarray,
) -> pa.Table:
    positions = [row.number - 1 for row in irregular]
    mended = [
        _mend(row.text, delimiter, layout, f"{origin}, line {lines[row.number - 1]}")
        for row in irregular
    ]
    extra = pa.table(list(zip(*mended, strict=True)), schema=table.schema)
    regular = np.delete(np.arange(len(lines)), positions)
    return pa.concat_tables([table, extra]).take(np.argsort(np.concatenate([regular, positions])))


def _starting_lines(text: bytes, delimiter: str, first: int, origin: str) -> np.ndarray:
    """For quoted cells that span lines, which is also how a stray quote swallows rows."""
    stream = io.StringIO(text.decode())
    reader = csv.reader(stream, delimiter=delimiter, strict=True)
    starts = [first]
    try:
        for _ in reader:
            starts.append(first + reader.line_num)
    except csv.Error:
        raise InputError(f"{origin}, line {starts[-1]}: a quote is not closed.") from None
    return np.array(starts[:-1])


def _mend(line: str, delimiter: str, layout: Dialect, place: str) -> list[str]:
    """A line that differs by its trailing separators, or is blank or a comment."""
    written = next(csv.reader([line], delimiter=delimiter), [])
    cells = trimmed(written)
    if not cells or is_comment(cells):
        return [""] * layout.written
    if len(written) < layout.width or len(cells) > layout.written:
        found = len(written) if len(written) < layout.width else len(cells)
        raise InputError(
            f"{place} has {words.count(found, 'cell')}, but the table has {layout.width} "
            f"columns: {line[:80]!r}. Correct or remove the line, or set data.separator if it "
            f"is not {layout.separator!r}."
        )
    return cells + [""] * (layout.written - len(cells))


def _is_blank(column: pa.Array) -> np.ndarray:
    if column.type != pa.large_string():
        return column.is_null().to_numpy(zero_copy_only=False)
    blank = pc.or_(pc.equal(pc.binary_length(column), 0), pc.ascii_is_space(column))
    return blank.to_numpy(zero_copy_only=False)


def _blank_rows(columns: list[pa.Array]) -> np.ndarray:
    rows = np.flatnonzero(_is_blank(columns[0]))
    for column in columns[1:]:
        if len(rows):
            rows = rows[_is_blank(column.take(rows))]
    return rows


def _named_columns(
    columns: list[pa.Array], layout: Dialect, locate: Callable[[int], str]
) -> tuple[tuple[str, ...] | None, list[pa.Array]]:
    """Without the columns that have neither a name nor a value, as spreadsheets leave them."""
    header = layout.header or []
    kept = []
    for j, column in enumerate(columns):
        if (j < len(header) and header[j]) or not (header or _is_blank(column[:1])[0]):
            kept.append(j)
        elif not (blank := _is_blank(column)).all():
            if header and j >= len(header):
                raise InputError(
                    f"{locate(int(blank.argmin()))} has more cells than the header's "
                    f"{len(header)} names. Name the column, or quote a cell that holds "
                    f"{layout.separator!r}."
                )
            kept.append(j)
    names = tuple(" ".join(header[j].split()) for j in kept) if header else None
    return names, [columns[j] for j in kept]


def _refuse_total(first: pa.Array, locate: Callable[[int], str]) -> None:
    last = first[-1]
    if str(last).strip(" :").casefold() in TOTALS and pc.equal(first, last).true_count == 1:
        problem = f"{last.as_py()!r} looks like a row of totals, not of data. Remove the line."
        raise InputError(f"{locate(len(first) - 1)}: {problem}")
