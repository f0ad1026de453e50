"""A table of columns that are read as numbers or as levels when asked."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlab.data.coded import Coded, code_numbers, plain_number
from gdlab.data.limits import MAX_LEVELS
from gdlab.data.readers import cells
from gdlab.data.readers.arrays import numbered
from gdlab.data.spec import Label
from gdlab.data.spellings import MISSING, are_quantities, merge_slips
from gdlab.errors import InputError


class NotANumber(InputError):
    """A word among numbers. A reader of labels has other advice to give than one of features."""

    row: int
    text: str


@dataclass
class Table:
    origin: str
    given_names: tuple[str, ...] | None
    columns: list[pa.Array]  # of text, numbers or booleans
    locate: Callable[[int], str]
    decimal: cells.Decimal | None = None  # None while nothing settles it
    separator: str | None = None  # set for delimited text alone
    labels: np.ndarray | None = None  # given beside the table
    factors: frozenset[int] = frozenset()  # columns whose type says that they are categorical
    ranks: dict[int, np.ndarray] = field(default_factory=dict)  # of ordered categories, by row
    quotes_words: bool = False  # whether the file quotes its text, so that a bare NA is no word
    notes: tuple[str, ...] = ()
    _written: dict[int, Coded] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        texts = [cells.probe(each) for j, each in enumerate(self.columns) if self.is_text(j)]
        if self.decimal is None and texts:
            sample = pa.concat_arrays([each[:: 1 + len(texts) // 50] for each in texts])
            self.decimal = cells.decimal_mark(cells.clean(sample))

    @property
    def names(self) -> tuple[str, ...]:
        return self.given_names or numbered(len(self.columns))

    @property
    def verbatim(self) -> bool:
        """Whether the columns came with types, so that their text is meant as it stands."""
        return self.separator is None

    def __len__(self) -> int:
        return len(self.columns[0])

    def is_text(self, j: int) -> bool:
        return self.columns[j].type in (pa.string(), pa.large_string())

    def sample(self, j: int) -> pa.Array:
        """Cells that are not empty, from all along the column."""
        tidy = cells.clean if self.is_text(j) else lambda column: column
        found = tidy(cells.probe(self.columns[j])).drop_null()
        if len(found) < cells.PROBE_ROWS // 10 < len(self) // 10:
            return cells.probe(tidy(self.columns[j]).drop_null())
        return found

    def holds_numbers(self, j: int) -> bool:
        if j in self.factors or not self.is_text(j):
            return j not in self.factors
        head = self.columns[j][:50]
        plain = not head.null_count and cells.plain_numbers(head, self.decimal) is not None
        return plain or cells.holds_numbers(self.sample(j))

    def numbers(self, j: int) -> np.ndarray:
        """Float64, with NaN for empty cells. A cell that is neither is refused."""
        column = self.columns[j]
        if not self.is_text(j):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        decimal = self.decimal
        if decimal is None and self.separator == ";":
            # Semicolons go with decimal commas, so 1.234 may well be a thousand and more.
            decimal = self._own_decimal(j)
            grouped = pc.match_substring_regex(column, cells.GROUPED)
            if decimal is None and grouped.true_count:
                raise self._not_a_number(j, pc.index(grouped, True).as_py(), None)
        # A cast that fails on many cells is slow, so each is tried on a few first.
        for tidy in (lambda column: column, cells.clean):
            if cells.plain_numbers(tidy(column[:200]), decimal) is not None:
                values = cells.plain_numbers(tidy(column), decimal)
                if values is not None:
                    return values
        tidied, own = cells.clean(column), self._own_decimal(j)
        values, failed = cells.formatted_numbers(tidied, decimal or own)
        if own not in (None, decimal or own) and 2 * failed.sum() > cells.count(tidied, "[.,]"):
            values, failed = cells.formatted_numbers(tidied, own)  # pasted from another source
        if failed.any():
            raise self._not_a_number(j, int(failed.argmax()), decimal or own)
        return values

    def coded(self, j: int, known: Sequence[Label] = (), exact: bool = False) -> Coded:
        """The column's labels or levels. To be matched with `known` ones, they stay as spelt.

        With `exact`, an unknown word such as NA is a value all the same, and not a missing one.
        """
        column = self.written(j)
        if self.is_text(j):
            column = self._interpreted(column, known, exact)
        return column.ordered_by(self.ranks[j]) if j in self.ranks else column

    def written(self, j: int) -> Coded:
        """The column's distinct cells, before any is read as a number or as missing."""
        if j not in self._written:
            self._written[j] = self._distinct_cells(j)
        return self._written[j]

    def _distinct_cells(self, j: int) -> Coded:
        column = self.columns[j]
        if not self.is_text(j):
            whole = not column.null_count
            return code_numbers(column.to_numpy(zero_copy_only=False) if whole else self.numbers(j))
        written = column.dictionary_encode()
        if len(written.dictionary) > 10 * MAX_LEVELS:
            raise InputError(
                f"{self.origin}: {self.names[j]!r} has {len(written.dictionary):,} different "
                "values, like a continuous measurement or names; that is too many for classes."
            )
        codes = written.indices.fill_null(-1).to_numpy()
        return Coded(codes, written.dictionary.to_pylist(), self.verbatim)

    def _interpreted(self, column: Coded, known: Sequence[Label], exact: bool) -> Coded:
        """Numbers where every cell is one and nothing is lost by it, and otherwise words."""
        known_words = {value for value in known if isinstance(value, str)}
        cleaned = cells.clean(pa.array(column.values, pa.large_string()))
        numbers, failed = cells.formatted_numbers(cleaned, self.decimal)
        only_numbers = not failed.any() and not (np.abs(numbers) >= 2**53).any()
        if only_numbers and not known_words:
            texts, distinct = cleaned.drop_null().unique(), np.unique(numbers[~np.isnan(numbers)])
            same = not self.verbatim and are_quantities(texts.to_pylist(), distinct.tolist())
            if known or same or len(distinct) == len(texts):
                return column.renamed([plain_number(number) for number in numbers.tolist()])
        among_numbers = only_numbers and not np.isnan(numbers).all()

        def word(cell: str) -> str | None:
            text = " ".join(cell.split())
            mark = cells.QUOTED_MARKS.get(text, text)
            if mark not in MISSING:
                return text
            is_text = self.verbatim or mark != text
            if known and not exact:
                is_word = mark in known_words and (is_text or not self.quotes_words)
            else:
                is_word = is_text and (mark in known_words or not among_numbers)
            return mark if mark and is_word else None

        words = [word(cell) for cell in column.values]
        if not self.verbatim:
            return column.renamed(words) if known else merge_slips(column.renamed(words))
        # Blanks count where they alone tell two values apart.
        uses = Counter(words)
        apart = (
            cell if cell in known_words or (text and uses[text] > 1 and not known) else text
            for cell, text in zip(column.values, words, strict=True)
        )
        return column.renamed(list(apart))

    def _own_decimal(self, j: int) -> cells.Decimal | None:
        column = self.columns[j]
        marked = pc.or_(pc.match_substring(column, ","), pc.match_substring(column, "."))
        return cells.decimal_mark(cells.clean(column.filter(marked)))

    def _not_a_number(self, j: int, row: int, decimal: cells.Decimal | None) -> InputError:
        text = self.columns[j][row].as_py().strip()
        cell = f"{self.locate(row)}: {text[:60]!r} in column {self.names[j]!r}"
        if decimal is None and re.match(cells.GROUPED, text):
            return InputError(
                f"{cell} may have a decimal mark or a group of thousands. "
                "Set data.decimal to '.' or ','.",
                "data.decimal",
            )
        if re.fullmatch(r"[-+]?\d*[.,]\d+", text):
            return InputError(
                f"{cell} does not fit the decimal mark {decimal!r} of the other cells. "
                "Correct it, or set data.decimal.",
                "data.decimal",
            )
        error = NotANumber(
            f"{cell} is not a plain number, though the column seems to hold numbers. Correct it "
            "(a missing value is empty, NA or ?), list the column under data.categorical if its "
            "values are levels, or leave it out with data.features."
        )
        error.row, error.text = row, text[:60]
        return error
