"""Counts, lists and users' text, as messages write them."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any


def listed(
    items: Sequence[Any], most: int, name: Callable[[Any], str] = str, counted: bool = False
) -> str:
    """The first few, and then ", ..." or, if `counted`, how many more there are."""
    rest = len(items) - most
    more = f" and {rest:,} more" if counted else ", ..."
    return ", ".join(map(name, items[:most])) + more * (rest > 0)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def plain(text: Any, width: int | None = None) -> str:
    """Users' text on one line, without control characters for a terminal to obey."""
    shown = str(text)
    if not shown.isprintable():
        shown = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in shown)
    if width is None or len(shown) <= width:
        return shown
    return f"{shown[: width // 2]}…{shown[-((width - 1) // 2) :]}"
