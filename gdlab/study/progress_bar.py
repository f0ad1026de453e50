"""A progress bar on standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gdlab import words

# A bar stands in for `sys.stderr` while it shows, so of several threads only one has a bar.
_showing = threading.Lock()


@contextmanager
def progress_bar(runs: int, shown: bool | None) -> Iterator[Callable[[float], None]]:
    """A function to tell how many runs' worth of steps are done. None shows it on a terminal."""
    wanted = sys.stderr.isatty() if shown is None else shown
    if not (wanted and _showing.acquire(blocking=False)):
        yield lambda done: None
        return
    try:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(f"TileTraining {words.count(runs, 'run')}", total=runs)
            yield lambda done: bar.update(task, completed=done)
    finally:
        _showing.release()
