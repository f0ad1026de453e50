"""From the user's labels to class numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gdlab import words
from gdlab.data.coded import Coded
from gdlab.data.limits import MAX_CLASSES
from gdlab.data.proportions import are_proportions
from gdlab.data.spec import DataSpec, Label
from gdlab.data.spellings import (
    ANSWERS,
    MISSING,
    are_like_regions,
    find,
    identity,
    in_order,
    not_found,
    sort_key,
)
from gdlab.errors import InputError

NO_CLASS = -1
MANY = 20  # past this many distinct values, rare ones suggest a measurement or a name


@dataclass(frozen=True)
class Labelling:
    classes: Sequence[Label]
    known: Sequence[tuple[Label, int]]  # each label with its class number
    others: int | None  # the class number of any other label, or None to refuse it
    proportions: bool = False  # whether a label is the share of class 1 in a row's trials

    @property
    def labels(self) -> list[Label]:
        return [label for label, _ in self.known]

    def number(self, labels: Coded, locate: Callable[[int], str]) -> np.ndarray:
        """Each row's class number or proportion, and -1 where it has none."""
        if self.proportions:
            return _proportions(labels, locate)
        numbers = []
        for position, found in enumerate(find(labels.values, self.labels)):
            number = self.others if found is None else self.known[found][1]
            if number is None:
                problem = not_found("label", labels.values[position], self.classes)
                raise InputError(f"{locate(labels.first_row(position))}: {problem}")
            numbers.append(number)
        return labels.mapped(numbers)


def _proportions(labels: Coded, locate: Callable[[int], str]) -> np.ndarray:
    for position, label in enumerate(labels.values):
        if isinstance(label, str) or not 0 <= label <= 1:
            place = locate(labels.first_row(position))
            raise InputError(f"{place}: the label {label!r} is not a proportion from 0 to 1.")
    return np.array([*labels.values, NO_CLASS], float).take(labels.codes)


def fit_labels(
    labels: Coded,
    spec: DataSpec,
    origin: str,
    locate: Callable[[int], str],
    from_file: bool,
    weighted: bool,
) -> Labelling:
    if weighted and spec.classes is None and spec.positive is None and are_proportions(labels):
        return Labelling((0, 1), (), None, proportions=True)
    found = in_order(labels)
    if spec.classes is not None:
        kept = _look_up(spec.classes, found, "data.classes")
        found = [label for label in found if label in kept]
    else:
        _refuse_non_classes(labels, spec, origin, locate, from_file)
    others = None if spec.classes is None else NO_CLASS
    # A label that is left out must not pass for another spelling of one that is kept.
    identities = set(map(identity, found))
    dropped = sorted(set(labels.values) - set(found), key=sort_key)
    left_out = [(label, NO_CLASS) for label in dropped if identity(label) in identities]
    if len(found) == 1 and not from_file and spec.positive is None and identities <= {-1, 0, 1}:
        (lone,) = found
        pair = (False, True) if isinstance(lone, bool) else (-1 if lone == -1 else 0, 1)
        return Labelling(pair, ((-1, 0), (0, 0), (1, 1)), others)
    if len(found) < 2:
        what = f"only one class, {found[0]!r}" if found else "no labels"
        key = "data.classes" if spec.classes is not None else "data.rows" if spec.rows else None
        what = f"in its first {words.count(spec.rows, 'row')} {what}" if spec.rows else what
        raise InputError(f"{origin} has {what}; training needs two classes or more.", key)
    if spec.positive is None:
        classes, known = _each_a_class(found, labels.verbatim)
        return Labelling(classes, [*known, *left_out], others)

    chosen = _look_up(spec.positive, found, "data.positive")
    positive = sorted(chosen, key=sort_key)
    negative = [label for label in found if label not in chosen]
    if not positive or not negative:
        raise InputError("data.positive leaves only one class.", "data.positive")
    name = positive[0] if len(positive) == 1 else " or ".join(map(str, positive))
    rest = negative[0] if len(negative) == 1 else "rest" if name != "rest" else "not rest"
    known = [(label, int(label in chosen)) for label in found] + left_out
    return Labelling((rest, name), known, 0 if others is None and len(negative) > 1 else others)


def _each_a_class(
    found: list[Label], verbatim: bool
) -> tuple[tuple[Label, ...], list[tuple[Label, int]]]:
    """The classes, and each label with its class number. In a file, 'y' is 'yes'."""
    if len(found) > MAX_CLASSES:
        raise InputError(f"{len(found):,} classes; the limit is {MAX_CLASSES:,}.", "data.label")
    if len(found) > 2 and not verbatim and _are_answers(found):
        by_answer = {ANSWERS[str(identity(label))]: label for label in found}
        return (by_answer[0], by_answer[1]), list(ANSWERS.items())
    return tuple(found), [(label, number) for number, label in enumerate(found)]


def _are_answers(found: list[Label]) -> bool:
    return all(identity(label) in ANSWERS for label in found)


def _look_up(wanted: Sequence[Label], found: list[Label], key: str) -> set[Label]:
    matches = set()
    for label, position in zip(wanted, find(wanted, found), strict=True):
        if position is None:
            raise InputError(not_found("label", label, found), key)
        matches.add(found[position])
    return matches


def _refuse_non_classes(
    labels: Coded, spec: DataSpec, origin: str, locate: Callable[[int], str], from_file: bool
) -> None:
    found = labels.values
    numbers = [key for key in map(identity, found) if not isinstance(key, str)]
    if any(abs(number) == np.inf for number in numbers):
        raise InputError(f"{origin} has an infinite label.")
    if len(found) <= 2:
        return
    counts = labels.counts()
    key = "data.label" if spec.label is not None else None
    fix = "To use these as classes, list them under data.classes."
    if numbers and min(numbers) >= 0 and max(numbers) <= 100:
        fix = (
            "To fit proportions, write them from 0 to 1, and name the column with each row's "
            f"number of trials as data.weight. {fix}"
        )
    rare = 2 * len(found) > counts.sum() or (from_file and bool(numbers) and counts.min() == 1)
    all_different = from_file and len(found) == counts.sum() > 4
    if any(number % 1 for number in numbers) or (len(found) > MANY and rare) or all_different:
        kind = "a continuous measurement" if numbers else "names"
        examples = ", ".join(map(str, in_order(labels)[:3]))
        raise InputError(
            f"the label of {origin} has {len(found):,} different values ({examples}, ...), "
            f"which look like {kind}, not classes. {fix}",
            key,
        )
    # A slip of the keyboard must not turn two classes into three.
    watch_lone = from_file and counts.sum() >= 4 * len(found) and not _are_answers(found)
    for position, label in enumerate(labels.values):
        if isinstance(identity(label), str) and 2 * len(numbers) > len(found):
            fault = "is not a number, as the others are"
        elif label in MISSING and not are_like_regions(found):
            fault = "may be a class or a missing value"
        elif watch_lone and counts[position] == 1:
            fault = "is in no other row"
        else:
            continue
        place = locate(labels.first_row(position))
        raise InputError(
            f"{place}: the label {label!r} {fault}. Correct it, or list the labels to keep under "
            "data.classes.",
            key,
        )
