"""Results as tables, and the folder that keeps them."""

from gdlab.results.store.folder import Folder, write_atomically, writing
from gdlab.results.store.reading import check_free_for_report, count_runs, pool, read, read_manifest
from gdlab.results.store.tables import FORMAT_VERSION, Stored, merge, run_positions

__all__ = [
    "FORMAT_VERSION",
    "Folder",
    "Stored",
    "check_free_for_report",
    "count_runs",
    "merge",
    "pool",
    "read",
    "read_manifest",
    "run_positions",
    "write_atomically",
    "writing",
]
