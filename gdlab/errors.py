"""The errors that gdlab raises on purpose."""

import difflib
from collections.abc import Iterable

MAX_NAMES_LISTED = 20


class InputError(ValueError):
    """Input that gdlab cannot use. The message names the cause and, where there is one, the fix.

    `key` is the dotted config key at fault, from which a study finds the file and line to cite.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class GradientMismatch(RuntimeError):
    """Autodiff and the analytic gradient disagree, so no result could be trusted."""


def unknown_name(kind: str, name: object, valid: Iterable[object]) -> str:
    """A message that answers an unknown name with the nearest valid one, and lists the rest."""
    names = [str(each) for each in valid]
    by_folded = {each.casefold(): each for each in names}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(names[:MAX_NAMES_LISTED]) + (", ..." * (len(names) > MAX_NAMES_LISTED))
    return f"unknown {kind} {name!r}.{hint} Valid: {listed or 'none'}."
