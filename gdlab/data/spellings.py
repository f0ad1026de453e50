"""When two spellings are one label or level: 'Male' and 'male' are, 'AA' and 'Aa' are not."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from gdlab import words
from gdlab.data.coded import Coded
from gdlab.data.columns import fold
from gdlab.data.spec import Label
from gdlab.errors import unknown_name

MISSING = ["", "?", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>"]
MISSING += ["NaN", "nan", "NAN", "NULL", "null", "Null"]
TRUTH = {"true": 1, "false": 0}
ANSWERS = {"yes": 1, "y": 1, "no": 0, "n": 0}
RARE = 0.05  # the greatest share of a short code's rows that slips may have
MOST_LISTED = 12


def identity(value: Label) -> float | str:
    """What values that look alike share: 1, 1.0, '+1' and 'TRUE'; 'Yes' and 'yes.'."""
    if not isinstance(value, str):
        return value
    text = fold(value).removesuffix(".")
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", text):
        return float(text)
    return TRUTH.get(text, text)


def _tidy(value: Label) -> Label:
    """Without the differences of spacing, Unicode form and a final stop, which mean nothing."""
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFKC", value).split()).removesuffix(".")


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def sort_key(value: Label) -> tuple[bool, Any, str]:
    """Numbers by size, then words without regard to case."""
    key = identity(value)
    return isinstance(key, str), key, str(value)


def in_order(column: Coded) -> list[Any]:
    return column.values if column.ordered else sorted(column.values, key=sort_key)


def are_quantities(texts: Iterable[str], numbers: Sequence[float]) -> bool:
    """Whether these are counts or shares, where 1 is 1.0, and not codes such as 007 or 250.10."""
    if any(re.match(r"0\d", text) for text in texts):
        return False
    return all(number % 1 == 0 for number in numbers) or all(0 <= number <= 1 for number in numbers)


def are_like_regions(values: Iterable[Label]) -> bool:
    """Two capitals each, as in AS and EU, among which NA may well be North America."""
    return all(re.fullmatch("[A-Z]{2}", str(value)) for value in values)


def merge_slips(column: Coded) -> Coded:
    """Replaces each spelling that is plainly a slip with the most common one."""
    alike = _grouped(column.values, identity)
    if len(alike) == len(column.values):
        return column
    rows = dict(zip(column.values, column.counts().tolist(), strict=True))
    numbers = [key for key in alike if not isinstance(key, str)]
    quantities = are_quantities(column.values, numbers)
    only_answers = set(alike) <= set(ANSWERS)

    def is_one_value(key: float | str) -> bool:
        if not isinstance(key, str):
            return quantities or all(fold(text) in TRUTH for text in alike[key])
        return only_answers or key in ("yes", "no") or _is_word(alike[key])

    codes = [key for key in alike if isinstance(key, str) and not is_one_value(key)]
    # If case tells any two codes apart, it does so throughout the column.
    case_matters = not all(_is_mistyped(alike[key], rows) for key in codes)
    common: dict[str, str] = {}
    for key, group in alike.items():
        merges = is_one_value(key) or (isinstance(key, str) and not case_matters)
        for same in [group] if merges else _grouped(group, _tidy).values():
            common |= dict.fromkeys(same, max(same, key=lambda text: (rows[text], text)))
    merged = column.renamed([common[text] for text in column.values])
    return replace(merged, slips=sorted(set(column.values) - set(merged.values)))


def _is_word(spellings: list[str]) -> bool:
    """Unlike a genotype or a rating, a word has several different letters, cased as in prose."""
    letters = set(filter(str.isalpha, spellings[0].casefold()))
    parts = re.split(r"\W+", " ".join(spellings))
    in_prose_case = all(part in (part.lower(), part.upper(), part.title()) for part in parts)
    return len(letters) >= 3 and in_prose_case and not re.search(r"\d", spellings[0])


def _is_mistyped(spellings: list[str], rows: dict[str, int]) -> bool:
    """Whether a code's other cases are a few stray rows, as 'm' is among 'M' and 'F'."""
    cases = _grouped(spellings, _tidy)
    if len(cases) == 1:
        return True
    counts = [sum(rows[text] for text in same) for same in cases.values()]
    few = sum(counts) - max(counts) <= RARE * sum(counts)
    # A code that fills the column says nothing but by its case, as a rare allele does.
    fills_column = sum(counts) > 0.9 * sum(rows.values())
    return few and not fills_column and all(text.isupper() or text.islower() for text in cases)


def find(values: Iterable[Label], known: Sequence[Label], exact: bool = False) -> list[int | None]:
    """Each value's position among the known ones: its own, or that of the only one like it."""
    positions = {value: position for position, value in enumerate(known)}
    keys = [_tidy] if exact else [_tidy, identity]
    tiers = [(key, _grouped(known, key)) for key in keys]

    def position(value: Label) -> int | None:
        if value in positions:
            return positions[value]
        matches = (groups.get(key(value), []) for key, groups in tiers)
        return next((positions[match[0]] for match in matches if len(match) == 1), None)

    return [position(value) for value in values]


def not_found(kind: str, value: Label, known: Sequence[Label]) -> str:
    alike = [each for each in known if identity(each) == identity(value)]
    if len(alike) < 2:
        return unknown_name(kind, value, known)
    choices = " or ".join(map(repr, alike))
    return f"the {kind} {value!r} could be {choices}. Spell it as one of these, as text."


def remarks(column: Coded, name: str) -> list[str]:
    """Notes for the summary, on the spellings that were merged and on those that were not."""
    notes = []
    if column.slips:
        slips = words.listed(column.slips, MOST_LISTED)
        notes.append(f"In {name}, taken for another spelling of a value: {slips}.")
    texts = sorted(value for value in column.values if isinstance(value, str))
    groups = [group for group in _grouped(texts, identity).values() if len(group) > 1]
    if groups:
        apart = words.listed(groups, MOST_LISTED, lambda group: " and ".join(map(repr, group)))
        notes.append(f"In {name}, these are different values: {apart}.")
    return notes
