"""Keeps Python's garbage collector out of a command's way. The library leaves it alone."""

import gc


def collect_seldom() -> None:
    """Importing and tracing make many objects and little garbage."""
    gc.set_threshold(100_000)


def keep_imports() -> None:
    """Spares the exit a third of a second of freeing all that exists now.

    The user's code must load after this, or files that it leaves open are never flushed.
    """
    gc.freeze()
