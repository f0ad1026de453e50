"""Saves gradient checks as a JSON record with its files, and replaces only gdlab's own."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from gdlab.check.output import marks_csv
from gdlab.errors import InputError
from gdlab.results.store import write_atomically, writing
from gdlab.verify.probes import Section
from gdlab.verify.submissions import Marked


def save_marks(folder: Path, config: Any, asked: str, marks: Sequence[Marked]) -> list[Path]:
    ok, gradients = all(each.verdict.ok for each in marks), [asdict(each) for each in marks]
    record = {"ok": ok, "config": config, "problem": asked, "gradients": gradients}
    return _save(folder, "gradients.json", record, {"gradients.csv": marks_csv(marks).encode()})


def save_sections(folder: Path, config: Any, sections: Sequence[Section]) -> list[Path]:
    from gdlab.check.taylor_plot import taylor_plot
    from gdlab.report import style

    ok, problems = all(section.ok for section in sections), [asdict(each) for each in sections]
    files: dict[str, bytes] = {}
    for number, section in enumerate(sections, 1):
        name = "taylor" if len(sections) == 1 else f"taylor-{number}"
        with style.house_style():
            rendered = style.render(taylor_plot(section))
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
