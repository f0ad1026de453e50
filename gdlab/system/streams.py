"""A command's standard output and error, which may be closed or lead to a full disk."""

import atexit
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from gdlab.errors import InputError
from gdlab.system.exits import FAILED

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def checked_output() -> Iterator[None]:
    """The block succeeds only if all that it printed was written."""
    sys.stdout, sys.stderr = _buffered(_or_nowhere(sys.stdout)), _or_nowhere(sys.stderr)
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` has
        sys.exit(FAILED)
    except OSError as error:
        if error.errno not in NO_ROOM or error.filename:
            raise
        raise InputError(f"cannot write the output: {error.strerror}.") from None


def _or_nowhere(stream: TextIO | None) -> TextIO:
    """A command may be started without one."""
    return stream or open(os.devnull, "w")


def _buffered(stream: TextIO) -> TextIO:
    """Under PYTHONUNBUFFERED, a write that only partly fits would drop the rest unnoticed."""
    if not isinstance(getattr(stream, "buffer", None), io.FileIO):
        return stream
    return open(stream.fileno(), "w", 1, stream.encoding, stream.errors, closefd=False)


@atexit.register
def _drop_what_cannot_be_written() -> None:
    """Python would try once more, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
