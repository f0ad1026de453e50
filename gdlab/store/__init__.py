"""Results as tables, and the folder that keeps them."""

from gdlab.store.folder import Folder, write_atomically, writing
from gdlab.store.reading import count_runs, pool, read
from gdlab.store.tables import FORMAT_VERSION, Stored, merge

__all__ = [
    "FORMAT_VERSION",
    "Folder",
    "Stored",
    "count_runs",
    "merge",
    "pool",
    "read",
    "write_atomically",
    "writing",
]
