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
from gdlab.experiment.exits import FAILED

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def checked_output() -> Iterator[None]:
    """The block succeeds only if all that it printed was written."""
    sys.stdout, sys.stderr = _whole_or_failing(sys.stdout), _whole_or_failing(sys.stderr)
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


def _whole_or_failing(stream: TextIO | None) -> TextIO:
    if stream is None:  # the command was started without it
        return open(os.devnull, "w")
    # Unbuffered, as under PYTHONUNBUFFERED, a write that only partly fits drops the rest unnoticed.
    if isinstance(getattr(stream, "buffer", None), io.FileIO) and stream is sys.__stdout__:
        return open(stream.fileno(), "w", 1, stream.encoding, stream.errors, closefd=False)
    return stream


@atexit.register
def _drop_what_cannot_be_written() -> None:
    """Python would try once more, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
