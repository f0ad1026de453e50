"""Ctrl-C and SIGTERM: held back until the work in hand is saved, but never for long."""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from gdlab.system.exits import INTERRUPTED, say_last

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# `timeout`, `make` and the like pass on a signal that their whole process group got as well.
ECHO_SECONDS = 1.0
GRACE_SECONDS = 1.5
SHOW_CURSOR = "\x1b[?25h\n"

# Held while a checkpoint is written, which the command's exit waits for.
saving = threading.RLock()


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """An event that the first signal sets. A later one interrupts at once."""
    asked, times = threading.Event(), []

    def handle(number: int, frame: FrameType | None) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > ECHO_SECONDS:
            raise KeyboardInterrupt
        if len(times) == 1:
            asked.set()

    with _handling(handle):
        yield asked


@contextmanager
def prompt_exit(message: str) -> Iterator[None]:
    """For the command: a signal ends the process soon, with this message and status 130.

    Python runs a handler only between bytecodes, so not while XLA compiles or takes a long step.
    A thread therefore ends the process, which a results folder survives at any moment.
    """
    asked, heard_one = [], threading.Event()

    def leave() -> NoReturn:
        saving.acquire()
        # The progress bar may have hidden it.
        say_last(SHOW_CURSOR * sys.stderr.isatty() + message)
        os._exit(INTERRUPTED)

    def handle(number: int, frame: FrameType | None) -> None:
        asked.append(number)
        # An exception inside the import of an extension can abort the process.
        if any("<frozen importlib" in f.f_code.co_filename for f, _ in traceback.walk_stack(frame)):
            leave()
        if len(asked) == 1:
            sys.unraisablehook = lambda _: leave()  # as when it lands in a finaliser
            raise KeyboardInterrupt

    def watch() -> None:
        with heard:
            while number := heard.recv(1):
                if number[0] in SIGNALS:
                    heard_one.set()
                    time.sleep(GRACE_SECONDS)
                    leave()

    heard, told = socket.socketpair()
    told.setblocking(False)
    threading.Thread(target=watch, daemon=True).start()
    with told, _handling(handle):
        before = signal.set_wakeup_fd(told.fileno())
        try:
            yield
        except BaseException as error:
            if asked or heard_one.is_set():
                leave()
            if isinstance(error, KeyboardInterrupt):
                say_last(message)
                sys.exit(INTERRUPTED)
            raise
        finally:
            signal.set_wakeup_fd(before)


@contextmanager
def _handling(handle: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # Only the main thread may set handlers, and only it runs them.
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in SIGNALS if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
