"""Finding columns by name or position."""

import unicodedata
from collections.abc import Sequence

from gdlab.data.spec import Column
from gdlab.errors import InputError, unknown_name


def fold(text: str) -> str:
    """Text without the differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


class Names:
    def __init__(self, names: Sequence[str], origin: str) -> None:
        self.names, self.origin = names, origin
        self._by_folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._by_folded.setdefault(fold(name), []).append(position)

    def get(self, name: str, key: str | None = None) -> int | None:
        alike = self._by_folded.get(fold(name), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            problem = f"{self.origin} has {len(found)} columns named {name!r}, at {found}."
            raise InputError(f"{problem} Give them different names.", key)
        return found[0] if found else None

    def position(self, column: Column, key: str | None = None) -> int:
        """A number is a position from 0 or from the end, and failing that a name, such as 2019."""
        if not isinstance(column, str) and -len(self.names) <= column < len(self.names):
            return column % len(self.names)
        found = self.get(str(column), key)
        if found is not None:
            return found
        if isinstance(column, str):
            raise InputError(f"{self.origin}: {unknown_name('column', column, self.names)}", key)
        problem = f"{self.origin} has columns 0 to {len(self.names) - 1}, so none at {column}."
        raise InputError(problem, key)

    def positions(self, columns: Sequence[Column], key: str) -> list[int]:
        found = [self.position(column, key) for column in columns]
        if len(set(found)) < len(found):
            raise InputError(f"{key} lists a column twice.", key)
        return found
