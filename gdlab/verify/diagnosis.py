"""Names the mistake in a gradient, by finding the simplest one that reproduces it at every probe.

Most mistakes leave a·(the data's gradient) + b·(the penalised weights) + c·(the intercept), with
the right or a well-known wrong formula for the first. A mistake is named only if such a fit is
exact to rounding.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gdlab import words
from gdlab.verify.findings import FLOAT32, MISSING_INTERCEPT, Diagnosis, Finding, name_terms
from gdlab.verify.probes import Check, Probe

FLOAT32_ROUNDING = 1e-5
MOST_NAMED, MOST_SHOWN = 12, 5
# A fit looks at about this many numbers, and is then tested on all.
MOST_FITTED = 4096


@dataclass(frozen=True)
class Clues:
    """What is known of the function, beyond its gradient."""

    name: Callable[[int], str]  # of a coordinate, by its flat position
    dtype: str
    intercept: int  # how many of the first coordinates are, or may be, the intercept
    n: int | None = None  # None for a function that may not be a sum over rows at all
    l2: float | None = None
    # What the data's gradient would be at some weights, given each of these mistakes.
    mistakes: Mapping[Finding, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)


@np.errstate(all="ignore")
def diagnose(probes: Sequence[Probe], found: Sequence[np.ndarray], clues: Clues) -> Diagnosis:
    """What is wrong with the gradients `found` at the probes. No findings means nothing."""
    for probe, each in zip(probes, found, strict=True):
        if each.shape != probe.expected.shape:
            return Diagnosis(_wrong_shape(probe, each, clues))
    pairs = list(zip(probes, found, strict=True))
    wrong = [(probe, each) for probe, each in pairs if (probe.excess(each) > 1).any()]
    places = {probe.point.place for probe, _ in wrong}
    findings: list[Finding] = []
    if "ordinary" in places:
        ordinary = [pair for pair in pairs if pair[0].point.place == "ordinary"]
        findings += _Evidence(ordinary, clues).explain()
        # Being wrong elsewhere too is no news, but not being finite is.
        finite = all(np.isfinite(each).all() for _, each in ordinary)
        wrong = [(probe, each) for probe, each in wrong if finite and not np.isfinite(each).all()]
    for place, explain in (("special", _at_special), ("large", _at_large)):
        if there := [pair for pair in wrong if pair[0].point.place == place]:
            findings.append(explain(*there[0], clues))
    return Diagnosis(tuple(findings))


def diagnosed(
    name: str, against: str, probes: Sequence[Probe], found: Sequence[np.ndarray], clues: Clues
) -> Check:
    """A line of the table for these gradients, with a diagnosis if they are wrong."""
    check = Check.comparing(name, against, probes, found)
    return check if check.ok else replace(check, diagnosis=str(diagnose(probes, found, clues)))


def _wrong_shape(probe: Probe, found: np.ndarray, clues: Clues) -> tuple[Finding, ...]:
    right = probe.expected
    text = f"Wrong shape: {found.shape}, where the weights have shape {right.shape}."
    if found.size == right.size and (probe.excess(found.reshape(right.shape)) <= 1).all():
        text += " The values are right."
    elif found.shape == (clues.n, *right.shape):
        text += " It looks like a gradient for each row, not yet added up."
    short = right.ndim and found.shape == (len(right) - 1, *right.shape[1:])
    if short and clues.intercept:
        return Finding("shape", text), MISSING_INTERCEPT
    return (Finding("shape", text),)


def _at_special(probe: Probe, found: np.ndarray, clues: Clues) -> Finding:
    return Finding(
        "kink",
        f"Wrong only at a kink or at 0, here at {probe.point.name}: {_worst(probe, found, clues)}. "
        "Look for abs, max, sign, a branch or a 0/0 exactly there.",
    )


def _at_large(probe: Probe, found: np.ndarray, clues: Clues) -> Finding:
    where = f"at large scores, here at {probe.point.name}"
    if np.isfinite(found).all():
        text = f"Wrong only {where}: {_worst(probe, found, clues)}. Look for clipping or overflow."
        return Finding("overflow", text)
    return Finding("overflow", f"NaN or overflow {where}. Look for exp of a large positive number.")


def _worst(probe: Probe, found: np.ndarray, clues: Clues, count: int = 1) -> str:
    excess = probe.excess(found).ravel()
    return "; ".join(
        f"{clues.name(int(i))} is {found.flat[i]:.9g} and should be {probe.expected.flat[i]:.9g}"
        for i in np.argsort(-excess, kind="stable")[:count]
        if excess[i] > 1
    )


class _Evidence:
    """The ordinary probes, as arrays with a line for each and a column for each coordinate."""

    def __init__(self, pairs: Sequence[tuple[Probe, np.ndarray]], clues: Clues) -> None:
        self.pairs, self.clues = pairs, clues
        columns = [(p.point.weights, p.expected, p.size, p.tolerance, f) for p, f in pairs]
        stacked = np.swapaxes(np.array(columns, np.float64), 0, 1).reshape(5, len(pairs), -1)
        self.weights, self.expected, self.size, self.tolerance, self.found = stacked
        self.wrong = np.array([p.excess(f).ravel() > 1 for p, f in pairs])
        self.intercept = np.arange(self.weights.shape[1]) < clues.intercept

    def explain(self) -> list[Finding]:
        wrong = self.wrong.any(axis=0)
        # A coordinate that is always 0 would be right under any mistake.
        telling = wrong | (np.abs(self.expected) > self.tolerance).any(axis=0)
        if not np.isfinite(self.found).all():
            return [Finding("nan", f"NaN or infinite at ordinary points: {self._worst()}.")]
        if not self.found.any():
            return [Finding("zero", "The gradient is 0 at every point.")]
        if (wrong == self.intercept).all() and not self.found[:, wrong].any() and not wrong.all():
            return [MISSING_INTERCEPT]
        if named := self._fit(self.tolerance):
            return named
        if self.clues.dtype == "float64" and wrong.sum() > telling.sum() / 2:
            named = self._fit(np.maximum(self.tolerance, FLOAT32_ROUNDING * self.size))
            if named is not None:
                return [*named, FLOAT32]
        if wrong.sum() < telling.sum():
            return [self._some_coordinates(np.flatnonzero(wrong))]
        if self.clues.n is None and len(self.pairs) > 1 and self._constant_error():
            text = (
                "The error is the same vector at every point. In a logistic gradient, that comes "
                "of mixed label conventions: (σ − y)·x with labels ±1 in place of 0/1."
            )
            return [Finding("labels", text)]
        text = f"Cannot tell what the mistake is. The worst coordinates: {self._worst()}."
        return [Finding("unknown", text, cost=10)]

    def _worst(self) -> str:
        probe, found = max(self.pairs, key=lambda pair: pair[0].excess(pair[1]).max())
        return f"at {probe.point.name}, {_worst(probe, found, self.clues, MOST_SHOWN)}"

    def _some_coordinates(self, wrong: np.ndarray) -> Finding:
        names = words.listed(wrong.tolist(), MOST_NAMED, self.clues.name, counted=True)
        text = f"Only {len(wrong)} of {self.wrong.shape[1]} coordinates"
        text += f" {'is' if len(wrong) == 1 else 'are'} wrong: {names}."
        return Finding("coordinates", f"{text} The worst: {self._worst()}.", cost=3)

    def _constant_error(self) -> bool:
        error = self.found - self.expected
        return bool((np.abs(error - error[0]) <= self.tolerance + self.tolerance[0]).all())

    def _fit(self, tolerance: np.ndarray) -> list[Finding] | None:
        l2 = self.clues.l2 or 0.0
        penalised, intercept = self.weights * ~self.intercept, self.weights * self.intercept
        formulas: list[tuple[list[Finding], np.ndarray]] = [([], self.expected - l2 * penalised)]
        formulas += [
            ([finding], np.array([wrong(p.point.weights).ravel() for p, _ in self.pairs]))
            for finding, wrong in self.clues.mistakes.items()
        ]
        right = np.array([1.0, l2, 0.0])
        for freedoms in _freedoms(right):
            for findings, data in formulas:
                terms = np.stack([data, penalised, intercept], axis=-1)
                fitted = _solve(terms, right, freedoms, self.found, tolerance)
                if fitted is not None:
                    a, b, c = fitted
                    return findings + name_terms(a, b, c, self.clues.n, self.clues.l2)
        return None


def _freedoms(right: np.ndarray) -> Iterator[np.ndarray]:
    """The ways in which (a, b, c) may differ from what is right, the simplest first."""
    a, b, c = np.eye(3)
    for each in ([], [right], [b], [c], [a], [b + c], [right, c], [a, b], [b, c], [a, b, c]):
        yield np.reshape(each, (-1, 3))


def _solve(
    terms: np.ndarray, start: np.ndarray, free: np.ndarray, found: np.ndarray, tolerance: np.ndarray
) -> np.ndarray | None:
    """Coefficients that make `terms` add up to `found`, and differ from `start` along `free`."""
    terms, found, tolerance = terms.reshape(-1, 3), found.ravel(), tolerance.ravel()
    usable = np.flatnonzero((tolerance > 1e-100) & np.isfinite(tolerance))
    if len(usable) <= len(free) or not np.isfinite(terms).all():
        return None
    usable = np.union1d(usable[:: len(usable) // MOST_FITTED + 1], usable[terms[usable, 2] != 0])
    coefficients = start
    if len(free):
        matrix = terms[usable] @ free.T / tolerance[usable, None]
        lengths = np.abs(matrix).max(axis=0)
        target = (found - terms @ start)[usable] / tolerance[usable]
        if not (lengths.all() and np.isfinite(matrix).all() and np.isfinite(target).all()):
            return None
        coefficients = start + np.linalg.lstsq(matrix / lengths, target)[0] / lengths @ free
    slack = 2 * abs(coefficients[0]) * np.nan_to_num(tolerance, posinf=1e300)
    slack += 1e-13 * (np.abs(terms) @ (np.abs(coefficients) + start))

    def fits(coefficients: np.ndarray) -> bool:
        return bool((np.abs(terms @ coefficients - found) <= slack).all())

    # A fit that holds without the data's term has no sign or factor to tell of.
    needs_data = coefficients[0] == 1 or not fits(coefficients * [0, 1, 1])
    return coefficients if fits(coefficients) and needs_data else None
