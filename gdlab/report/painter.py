"""Draws the report in a second process, which imports Matplotlib while the first imports JAX."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gdlab import collector

# It gets this process's search path, and never the working folder's own modules.
SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Painter:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def paint(self, folder: Path, animate: bool) -> bool:
        """Whether the report is written. If not, drawing it in this process will show why."""
        request = json.dumps([os.path.abspath(folder), animate]).encode()
        notes = self._process.communicate(request)[1]
        if self._process.returncode == 0:
            sys.stderr.write(notes.decode(errors="replace"))
        return self._process.returncode == 0


@contextmanager
def started_painter() -> Iterator[Painter]:
    """It ends with this block, or as soon as it finds this process gone."""
    command = [sys.executable, "-P", "-c", SERVE, *sys.path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            yield Painter(process)
        finally:
            process.kill()


def serve() -> None:
    collector.collect_seldom()
    from gdlab import store
    from gdlab.report import style
    from gdlab.report.page import write_report

    with style.house_style():
        style.render(style.picture("", "", style.axes()).figure)  # loads the fonts and backends
    if request := sys.stdin.buffer.read():
        folder, animate = json.loads(request)
        write_report(store.read(folder), folder, animate)
    collector.keep_imports()
