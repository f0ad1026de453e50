"""The results folder, which opens whenever its writer was killed or ran out of disk.

Several files cannot be replaced at once, so a writer puts them all in `.gdlab/staged` and renames
that to `.gdlab/committed`. That one rename is the commit. The files then move to their public
names; until they have, readers look in `committed` first, and the next writer finishes the moves.
"""

import json
import os
import shutil
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.results.store.reading import MANIFEST, PRIVATE, read, read_manifest
from gdlab.results.store.tables import FORMAT_VERSION, Stored, merge

MAIN_TABLES = ("runs", "curves", "weights")


class Folder:
    """A results folder, held for writing inside a `with` block. A second writer waits its turn."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._private = self.path / PRIVATE
        self._checkpoints = self._private / "checkpoints"
        self._stored: Stored | None = None

    def __enter__(self) -> "Folder":
        from filelock import FileLock, Timeout

        with writing(self.path), ExitStack() as stack:
            if self.path.exists():
                read_manifest(self.path)  # refuses a foreign folder before anything is put in it
            self._checkpoints.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._private / "lock")
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                print(f"Waiting for another command that is writing {self.path}", file=sys.stderr)
                stack.enter_context(lock.acquire())
            self._stored = None
            self._publish()
            for partial in self._checkpoints.glob(".*.partial"):
                partial.unlink()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def stored(self) -> Stored:
        """Every run in the folder."""
        if self._stored is None:
            self._stored = read(self.path)
        return self._stored

    def done(self) -> set[str]:
        return self.stored.done()

    def add(self, stored: Stored) -> None:
        """Commits these runs, in place of any with the same ids: all of them, or none."""
        merged = merge(self.stored, stored)
        names = list(dict.fromkeys([*MAIN_TABLES, *merged.tables]))
        tables = {name: _one_type_a_column(merged.table(name)) for name in names}
        manifest = merged.manifest | {
            "format": "gdlab",
            "format_version": FORMAT_VERSION,
            "revision": self.stored.manifest.get("revision", 0) + 1,
            "tables": names,
        }
        self._stored = None  # so that it is read again if the commit is cut short
        with writing(self.path):
            self._publish()
            self._commit(tables, manifest)
            self._publish()
        self._stored = Stored(tables, manifest)

    def save_checkpoint(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        with write_atomically(self._checkpoint(key)) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    def load_checkpoint(self, key: str) -> dict[str, np.ndarray] | None:
        """None where there is none or it is damaged, since either way the work is done again."""
        try:
            with (
                self._checkpoint(key).open("rb") as file,
                np.load(file, allow_pickle=False) as arrays,
            ):
                return dict(arrays)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def checkpoint_keys(self) -> list[str]:
        return sorted(unquote(file.stem) for file in self._checkpoints.glob("*.npz"))

    def drop_checkpoints(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._checkpoint(key).unlink(missing_ok=True)

    def _checkpoint(self, key: str) -> Path:
        return self._checkpoints / f"{quote(key, safe='')}.npz"

    def _commit(self, tables: dict[str, pd.DataFrame], manifest: dict[str, Any]) -> None:
        staged = self._private / "staged"
        staged.mkdir()
        try:
            for name, table in tables.items():
                with _durable(staged / f"{name}.parquet") as file:
                    _write_parquet(table, file)
            with _durable(staged / MANIFEST) as file:
                file.write(json.dumps(manifest, indent=1).encode())
            os.replace(staged, self._private / "committed")
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _publish(self) -> None:
        """Gives a commit's files their public names, and clears away an unfinished one."""
        shutil.rmtree(self._private / "staged", ignore_errors=True)
        committed = self._private / "committed"
        if committed.exists():
            # In this order, other tools never see a run whose curve and weights are not there yet.
            last = {"runs.parquet": 1, MANIFEST: 2}
            for name in sorted(os.listdir(committed), key=lambda name: last.get(name, 0)):
                os.replace(committed / name, self.path / name)
            committed.rmdir()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk or a lack of permission into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Results saved earlier are intact, "
            "and the same command carries on from them."
        ) from None


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _write_parquet(table: pd.DataFrame, file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Building a dictionary of floats that never repeat takes most of the time and saves nothing.
    repeating = [name for name, dtype in table.dtypes.items() if dtype.kind != "f"]
    arrow = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
    pq.write_table(arrow, file, use_dictionary=repeating)


def _one_type_a_column(table: pd.DataFrame) -> pd.DataFrame:
    """Parquet needs it, and a setting may be a number in one run and a word in another."""
    for name, column in table.items():
        values = column.cat.categories if column.dtype == "category" else column
        if values.dtype == object and pd.api.types.infer_dtype(values) in (
            "mixed",
            "mixed-integer",
        ):
            table = table.assign(**{name: column.astype(object).map(str, na_action="ignore")})
    return table
