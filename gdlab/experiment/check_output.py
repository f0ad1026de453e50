"""Gradient checks as a table, as CSV, as a JSON record, and as a plot of Taylor remainders."""

import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from gdlab.errors import InputError
from gdlab.report.labels import as_cell
from gdlab.store import write_atomically, writing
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


def save_marks(folder: Path, config: Any, asked: str, marks: Sequence[Marked]) -> list[Path]:
    ok, gradients = all(each.verdict.ok for each in marks), [asdict(each) for each in marks]
    record = {"ok": ok, "config": config, "problem": asked, "gradients": gradients}
    return _save(folder, "gradients.json", record, {"gradients.csv": marks_csv(marks).encode()})


def save_sections(folder: Path, config: Any, sections: Sequence[Section]) -> list[Path]:
    from gdlab.report import style

    ok, problems = all(section.ok for section in sections), [asdict(each) for each in sections]
    files: dict[str, bytes] = {}
    for number, section in enumerate(sections, 1):
        name = "taylor" if len(sections) == 1 else f"taylor-{number}"
        with style.house_style():
            rendered = style.render(_taylor_plot(section))
        files |= {f"{name}.{suffix}": content for suffix, content in rendered.items()}
    return _save(folder, "check.json", {"ok": ok, "config": config, "problems": problems}, files)


def _written_before(record: Path) -> dict[str, str]:
    """The hash of each file that gdlab saved with this record, and of the record itself."""
    try:
        found = json.loads(record.read_bytes())
        ours = "gdlab" in found["versions"]
        return found["files"] | {record.name: _hash(record)} if ours else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _hash(path: Path) -> str:
    return xxh3_64_hexdigest(path.read_bytes()) if path.is_file() else ""


def _save(folder: Path, title: str, record: dict[str, Any], files: dict[str, bytes]) -> list[Path]:
    """Writes the record under that title, and the other files. Replaces only gdlab's own."""
    ours = _written_before(folder / title)
    with writing(folder):
        for path in (folder / name for name in (title, *files)):
            if path.exists() and ours.get(path.name) != _hash(path):
                raise InputError(
                    f"{path} is not as gdlab wrote it, so nothing was saved. Give another --out."
                )
    ours.pop(title, None)
    ours |= {name: xxh3_64_hexdigest(content) for name, content in files.items()}
    files = {title: _json(record | {"files": ours})} | files
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with write_atomically(folder / name) as file:
            file.write(content)
    return [folder / name for name in files]


def _json(record: dict[str, Any]) -> bytes:
    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: portable(each) for key, each in value.items()}
        if isinstance(value, list | tuple | np.ndarray):
            return [portable(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    versions = {name: version(name) for name in ("gdlab", "jax", "numpy")}
    return json.dumps(portable(record | {"versions": versions}), indent=1).encode()


def _taylor_plot(section: Section) -> Any:
    from gdlab.report import style

    ax, entries, shown = style.axes(), [], {}
    curves = [curve for check in section.checks for curve in check.curves]
    # One of each kind of point is enough, and a failed one is the one to see.
    for name, test in sorted(curves, key=lambda curve: not curve[1].ok):
        shown["training" if "training" in name else name] = name, test
    for index, (name, test) in enumerate(shown.values()):
        remainders = np.where(test.remainders > 0, test.remainders, np.nan)
        (line,) = ax.plot(test.steps, remainders, markevery=(index, 6), **style.look(index))
        entries.append((line, f"{name}: {test}"))
    steps = curves[0][1].steps
    heights = np.concatenate([test.remainders for _, test in shown.values()])
    heights = heights[heights > 0] if (heights > 0).any() else np.array([1e-16, 1])
    low, high = max(heights.min(), heights.max() * 1e-24) / 3, heights.max() * 30
    for power, dashes, meaning in ((2, "--", "right"), (1, ":", "wrong")):
        guide = high / 3 * (steps / steps[0]) ** power
        (line,) = ax.plot(steps, guide, dashes, color=style.GREY, linewidth=0.9)
        entries.append((line, f"slope {power}: a {meaning} gradient"))
    ax.set(xscale="log", yscale="log", xlim=(steps[-1], steps[0]), ylim=(low, high))
    ax.set(xlabel="step h", ylabel="|f(w ± hv) − f(w) ∓ h ∇f·v|")
    ax.grid(True)
    return style.picture("taylor", "", ax, entries, section.title).figure
