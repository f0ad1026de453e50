"""Gradient checks as text: a table, or CSV."""

import csv
import io
from collections.abc import Sequence

from gdlab.results.labels import as_cell
from gdlab.verify.probes import Check, Section
from gdlab.verify.submissions import Marked
from gdlab.words import count, plain

CHECK_COLUMNS = ("result", "check", "against", "error", "tolerance", "worst at")
MARK_COLUMNS = ("result", "gradient", "convention", "error", "mistakes", "diagnosis")


def _result(ok: bool) -> str:
    return "ok" if ok else "FAIL"


def _number(x: float | None) -> str:
    return "" if x is None else f"{x:.1e}"


def _check_row(check: Check) -> list[str]:
    numbers = _number(check.error), _number(check.tolerance)
    return [_result(check.ok), check.name, check.against, *numbers, check.note]


def _mark_row(marked: Marked) -> list[str]:
    it = marked.verdict
    rest = it.convention, _number(it.error), "; ".join(it.kinds), it.diagnosis
    return [_result(it.ok), marked.reference, *rest]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _csv(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(as_cell, row) for row in rows)])
    return text.getvalue()


def sections_text(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        points = (
            f"{count(len(section.points), 'point')}: {', '.join(dict.fromkeys(section.points))}"
        )
        lines += [plain(section.title), points, ""]
        lines += [*_aligned([CHECK_COLUMNS, *map(_check_row, section.checks)]), ""]
        for check in section.checks:
            lines += [f"{check.name}: {plain(check.diagnosis)}", ""] if check.diagnosis else []
    results = [check.ok for section in sections for check in section.checks]
    failed = f"{results.count(False)} of {len(results)} checks FAILED."
    return "\n".join([*lines, f"All {len(results)} checks passed." if all(results) else failed, ""])


def sections_csv(sections: Sequence[Section]) -> str:
    rows = [[s.title, *_check_row(check), check.diagnosis] for s in sections for check in s.checks]
    return _csv(("problem", *CHECK_COLUMNS, "diagnosis"), rows)


def marks_text(asked: str, marks: Sequence[Marked]) -> str:
    rows = [(_result(each.verdict.ok), each.reference, each.verdict.diagnosis) for each in marks]
    passed = sum(each.verdict.ok for each in marks)
    table = _aligned([("result", "gradient", "diagnosis"), *rows])
    return "\n".join([asked, "", *table, "", f"{passed} of {len(marks)} passed.", ""])


def marks_csv(marks: Sequence[Marked]) -> str:
    return _csv(MARK_COLUMNS, [_mark_row(each) for each in marks])
