"""Reads a results folder, even while it is being written. `folder` explains the commit."""

import json
import os
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

from gdlab.errors import InputError
from gdlab.results.store.history import last_command_of
from gdlab.results.store.tables import FORMAT_VERSION, Stored, merge

PRIVATE = ".gdlab"
MANIFEST = "manifest.json"
# What a file manager or git leaves in a folder that its owner would call empty.
LITTER = {".DS_Store", ".gitignore", ".gitkeep", "Thumbs.db", "desktop.ini"}


def read(path: str | os.PathLike[str]) -> Stored:
    """The folder's last commit, which is empty if its first has yet to happen. Takes no lock."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = Path(path).expanduser()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Name the folder that holds {MANIFEST}.")
    bare = not (path / PRIVATE).exists() and not (path / MANIFEST).exists()
    if bare and (inner := next(path.glob(f"*/{PRIVATE}"), None)):
        raise InputError(
            f"{path} is not a gdlab results folder. Name one inside it, such as {inner.parent}."
        )
    while True:
        manifest = read_manifest(path)
        tables = {}
        for name in manifest.get("tables", ()):
            try:
                with _open_committed(path, f"{name}.parquet") as file:
                    tables[name] = pq.ParquetFile(file).read().to_pandas()
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"cannot read {path / name}.parquet: {error}") from None
        if read_manifest(path).get("revision") == manifest.get("revision"):
            return Stored(tables, manifest)


def pool(paths: Sequence[str | os.PathLike[str]]) -> Stored:
    """The runs of several folders. A run that one of them completed beats an interrupted copy.

    Their last commands count as one.
    """

    def add(old: Stored, new: Stored) -> Stored:
        runs = new.table("runs")
        worse = (runs["status"] == "interrupted") & runs["run_id"].isin(old.done())
        pooled = merge(old, new.only(runs["run_id"][~worse]))
        return Stored(pooled.tables, pooled.manifest | {"last_command": last_command_of(old, new)})

    return reduce(add, map(read, paths))


def check_free_for_report(path: Path) -> None:
    """Refuses a folder that holds anything but results or an earlier report."""
    path = path.expanduser()
    if path.is_dir() and set(os.listdir(path)) - LITTER != {"report.html", "figures"}:
        read_manifest(path)


def count_runs(path: Path) -> int:
    """Without reading the tables."""
    import pyarrow.parquet as pq

    with _open_committed(path.expanduser(), "runs.parquet") as file:
        return pq.read_metadata(file).num_rows


def _open_committed(path: Path, name: str) -> BinaryIO:
    try:
        return (path / PRIVATE / "committed" / name).open("rb")
    except FileNotFoundError:
        return (path / name).open("rb")


def read_manifest(path: Path) -> dict[str, Any]:
    foreign = InputError(
        f"{path} is not a gdlab results folder, so it was left alone. "
        "To write results, name a new or empty folder."
    )
    try:
        names = set(os.listdir(path)) - LITTER
        if not names or (PRIVATE in names and not _has_commit(path)):
            return {"format_version": FORMAT_VERSION}
        with _open_committed(path, MANIFEST) as file:
            manifest = json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        raise foreign from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path / MANIFEST}: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != "gdlab":
        raise foreign
    version = manifest.get("format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has results format version {version}, and this gdlab reads up to format "
            f"version {FORMAT_VERSION}. Upgrade gdlab to open it."
        )
    if not all(str(name).isidentifier() for name in manifest.get("tables", ())):
        raise InputError(f"{path / MANIFEST} lists a table whose name is not a plain word.")
    return manifest


def _has_commit(path: Path) -> bool:
    # In the order that files move, so that a writer at work cannot hide one from this test.
    files = (f"{PRIVATE}/committed/{MANIFEST}", MANIFEST, "runs.parquet")
    return any((path / name).exists() for name in files)
