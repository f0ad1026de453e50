"""How a command ends when it does not succeed: its status and its last line."""

import sys
from contextlib import suppress

from gdlab.words import plain

FAILED, BAD_INPUT, HOST_LOST, INTERRUPTED = 1, 2, 3, 130
CARRY_ON = "The same command carries on from what is saved."
INTERRUPTION = f"interrupted. {CARRY_ON}"


def last_line(message: object) -> str:
    return "gdlab: " + "\n".join(map(plain, str(message).split("\n")))


def say_last(text: str) -> None:
    """Where standard error is full or closed, the status alone must do."""
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)
