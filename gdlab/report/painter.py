"""Draws the report in a second process, which imports Matplotlib while the first imports JAX."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gdlab import collector

# It gets this process's search path, and never the working folder's own modules.
SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Painter:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def paint(self, folder: Path, animate: bool) -> bool:
        """Whether the report is written. If not, drawing it in this process will show why."""
        process = self._process
        assert process.stdin is not None and process.stderr is not None
        with suppress(OSError):  # it has ended already
            process.stdin.write(json.dumps([os.path.abspath(folder), animate]).encode() + b"\n")
        notes = process.stderr.read()
        if process.wait() == 0:
            sys.stderr.write(notes.decode(errors="replace"))
        return process.returncode == 0


@contextmanager
def started_painter() -> Iterator[Painter]:
    """It ends with this block, and draws no further once this process is gone."""
    command = [sys.executable, "-P", "-c", SERVE, *sys.path]
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            yield Painter(process)
        finally:
            process.kill()


def serve() -> None:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with open(0, "rb", buffering=0) as lines:  # a buffered one would hold a lock at exit
            for line in lines:
                requests.put(line)
        os._exit(1)  # the first process is gone, and another may be writing the folder by now

    collector.collect_seldom()
    from gdlab.report import style
    from gdlab.report.page import write_report
    from gdlab.results import store

    with style.house_style():
        style.render(style.picture("", "", style.axes()).figure)  # loads the fonts and backends
    threading.Thread(target=listen, daemon=True).start()
    folder, animate = json.loads(requests.get())
    write_report(store.read(folder), folder, animate)
    collector.keep_imports()
