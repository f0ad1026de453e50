"""One results folder for several processes, of which only the first needs to reach it."""

import io
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gdlab.engine import hosts
from gdlab.results import store


class SharedFolder(store.Folder):
    """The first process writes, and passes on what it reads. The others keep tables in memory."""

    def __enter__(self) -> store.Folder:
        if hosts.leads():
            super().__enter__()
        files = hosts.from_leader(lambda: _packed(self.stored))
        if not hosts.leads():
            self._stored = _unpacked(files)
        return self

    def __exit__(self, *_: object) -> None:
        if hosts.leads():
            super().__exit__()

    def add(self, stored: store.Stored) -> None:
        if hosts.leads():
            super().add(stored)
        else:
            self._stored = store.merge(self.stored, stored)

    def save_checkpoint(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        if hosts.leads():
            super().save_checkpoint(key, arrays)

    def load_checkpoint(self, key: str) -> dict[str, np.ndarray] | None:
        return hosts.from_leader(lambda: store.Folder.load_checkpoint(self, key))

    def checkpoint_keys(self) -> list[str]:
        return hosts.gather("keys", super().checkpoint_keys() if hosts.leads() else None)[0]

    def drop_checkpoints(self, keys: Iterable[str]) -> None:
        if hosts.leads():
            super().drop_checkpoints(keys)


def _packed(stored: store.Stored) -> dict[str, np.ndarray]:
    files = {name: table.to_parquet() for name, table in stored.tables.items()}
    files["manifest"] = json.dumps(stored.manifest).encode()
    return {name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def _unpacked(files: dict[str, np.ndarray]) -> store.Stored:
    manifest = json.loads(files.pop("manifest").tobytes())
    tables = {name: pd.read_parquet(io.BytesIO(file.tobytes())) for name, file in files.items()}
    return store.Stored(tables, manifest)
