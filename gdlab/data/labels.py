"""From the user's labels to class numbers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdlab.data.columns import fold
from gdlab.data.limits import MAX_CLASSES
from gdlab.data.spec import DataSpec, Label
from gdlab.errors import InputError, unknown_name

NO_CLASS = -1
MANY = 20  # past this many distinct values, rare ones suggest a measurement or a name
TRUTH = {"true": 1, "false": 0}
ANSWERS = {"yes": 1, "y": 1, "no": 0, "n": 0}


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values and, for each row, a position among them or -1 if empty."""

    codes: np.ndarray
    values: list[Any]

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mapped(self, numbers: Sequence[int]) -> np.ndarray:
        """Each row's entry of `numbers`, which has one for each value. Empty rows keep -1."""
        return np.array([*numbers, -1], np.int32).take(self.codes)

    def first_row(self, position: int) -> int:
        return int(np.argmax(self.codes == position))


def code_numbers(column: np.ndarray) -> Coded:
    low, high = column.min(), column.max()
    is_high = column == high
    if (is_high | (column == low)).all():  # two labels need no sort
        values = [low.item(), high.item()] if low != high else [low.item()]
        codes = (is_high & (low != high)).astype(np.int32)
    else:
        distinct, codes = np.unique(column, return_inverse=True)
        values = distinct.tolist()
        if values[-1] != values[-1]:
            values.pop()
            codes[codes == len(values)] = -1
    return Coded(codes, [_plain(value) for value in values])


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def identity(label: Label) -> float | str:
    """What two spellings of one label share: 1, 1.0, '+1' and 'TRUE'; 'Yes' and 'yes.'."""
    if not isinstance(label, str):
        return label
    text = fold(label).removesuffix(".")
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", text):
        return float(text)
    return TRUTH.get(text, text)


def distinct(column: Coded) -> dict[Any, Any]:
    """The most common spelling of each value, by its identity, in sorted order."""
    spelling = {identity(value): value for value in column.values}
    if len(spelling) < len(column.values):
        ranked = sorted(zip(column.counts().tolist(), column.values, strict=True))
        spelling = {identity(value): value for _, value in ranked}
    return {key: spelling[key] for key in sorted(spelling, key=lambda k: (isinstance(k, str), k))}


@dataclass(frozen=True)
class Labelling:
    classes: Sequence[Label]
    known: Sequence[tuple[Label, int]]  # each label with its class number
    others: int | None  # the class number of any other label, or None to refuse it

    def number(self, labels: Coded, locate: Callable[[int], str]) -> np.ndarray:
        known = {identity(label): number for label, number in self.known}
        numbers = []
        for position, label in enumerate(labels.values):
            number = known.get(identity(label), self.others)
            if number is None:
                problem = unknown_name("label", label, self.classes)
                raise InputError(f"{locate(labels.first_row(position))}: {problem}")
            numbers.append(number)
        return labels.mapped(numbers)


def fit_labels(
    labels: Coded, spec: DataSpec, origin: str, locate: Callable[[int], str], from_file: bool
) -> Labelling:
    found = distinct(labels)
    if spec.classes is not None:
        kept = _look_up(spec.classes, found, "data.classes")
        found = {key: label for key, label in found.items() if key in kept}
    else:
        _refuse_non_classes(labels, found, spec, origin, locate, from_file)
    others = None if spec.classes is None else NO_CLASS
    if len(found) == 1 and not from_file and spec.positive is None and set(found) <= {-1, 0, 1}:
        (lone,) = found.values()
        classes = (False, True) if isinstance(lone, bool) else (-1 if lone == -1 else 0, 1)
        return Labelling(classes, ((-1, 0), (0, 0), (1, 1)), others)
    if len(found) < 2:
        what = f"only one class, {next(iter(found.values()))!r}" if found else "no labels"
        key = "data.classes" if spec.classes is not None else None
        raise InputError(f"{origin} has {what}; training needs two classes or more.", key)
    if spec.positive is None:
        return _each_a_class(found, others)

    chosen = _look_up(spec.positive, found, "data.positive")
    positive = [label for key, label in found.items() if key in chosen]
    negative = [label for key, label in found.items() if key not in chosen]
    if not positive or not negative:
        raise InputError("data.positive leaves only one class.", "data.positive")
    name = positive[0] if len(positive) == 1 else " or ".join(map(str, positive))
    rest = negative[0] if len(negative) == 1 else "rest" if name != "rest" else "not rest"
    known = [(label, int(key in chosen)) for key, label in found.items()]
    return Labelling((rest, name), known, 0 if others is None and len(negative) > 1 else others)


def _each_a_class(found: dict[Any, Label], others: int | None) -> Labelling:
    if len(found) > MAX_CLASSES:
        raise InputError(f"{len(found):,} classes; the limit is {MAX_CLASSES:,}.", "data.label")
    if len(found) > 2 and set(found) <= set(ANSWERS):
        by_answer = {ANSWERS[key]: label for key, label in found.items()}
        return Labelling((by_answer[0], by_answer[1]), tuple(ANSWERS.items()), others)
    classes = tuple(found.values())
    return Labelling(classes, [(label, number) for number, label in enumerate(classes)], others)


def _look_up(wanted: Sequence[Label], found: dict[Any, Label], key: str) -> set[Any]:
    for label in wanted:
        if identity(label) not in found:
            raise InputError(unknown_name("label", label, found.values()), key)
    return {identity(label) for label in wanted}


def _refuse_non_classes(
    labels: Coded,
    found: dict[Any, Label],
    spec: DataSpec,
    origin: str,
    locate: Callable[[int], str],
    from_file: bool,
) -> None:
    numbers = [key for key in found if not isinstance(key, str)]
    if any(abs(number) == np.inf for number in numbers):
        raise InputError(f"{origin} has an infinite label.")
    if len(found) <= 2:
        return
    counts = labels.counts()
    key = "data.label" if spec.label is not None else None
    fix = "To use these as classes, list them under data.classes."
    rare = 2 * len(found) > counts.sum() or (from_file and bool(numbers) and counts.min() == 1)
    all_different = from_file and len(found) == counts.sum() > 4
    if any(number % 1 for number in numbers) or (len(found) > MANY and rare) or all_different:
        kind = "a continuous measurement" if numbers else "names"
        examples = ", ".join(map(str, list(found.values())[:3]))
        raise InputError(
            f"the label of {origin} has {len(found):,} different values ({examples}, ...), "
            f"which look like {kind}, not classes. {fix}",
            key,
        )
    rows: Counter[Any] = Counter()
    for label, count in zip(labels.values, counts.tolist(), strict=True):
        rows[identity(label)] += count
    # A slip of the keyboard must not turn two classes into three.
    watch_lone = from_file and counts.sum() >= 4 * len(found) and not set(found) <= set(ANSWERS)
    for position, label in enumerate(labels.values):
        if isinstance(identity(label), str) and 2 * len(numbers) > len(found):
            fault = "is not a number, as the others are"
        elif watch_lone and rows[identity(label)] == 1:
            fault = "is in no other row"
        else:
            continue
        place = locate(labels.first_row(position))
        raise InputError(
            f"{place}: the label {label!r} {fault}. Correct it, or list the labels to keep under "
            "data.classes.",
            key,
        )
