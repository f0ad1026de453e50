"""The errors that gdlab raises on purpose."""

import difflib
from collections.abc import Iterable

from gdlab.words import listed

MAX_NAMES_LISTED = 30


class InputError(ValueError):
    """Input that gdlab cannot use. The message names the cause and, where there is one, the fix.

    `key` is the dotted config key at fault, from which a study finds the file and line to cite.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class GradientMismatch(RuntimeError):
    """Autodiff and the analytic gradient disagree, so no result could be trusted."""


def did_you_mean(name: object, valid: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing if no valid name is near."""
    by_folded = {each.casefold(): each for each in valid}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def unknown_name(kind: str, name: object, valid: Iterable[object]) -> str:
    """A message that answers an unknown name with the nearest valid one, and lists the rest."""
    names = [str(each) for each in valid]
    shown = listed(names, MAX_NAMES_LISTED) or "none"
    return f"unknown {kind} {name!r}.{did_you_mean(name, names)} Valid: {shown}."
