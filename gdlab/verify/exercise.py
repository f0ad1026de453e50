"""What a person's own logistic gradient, f(w, X, y), is asked, and how its answers are judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gdlab.model.design import Design
from gdlab.verify.diagnosis import Clues, diagnose
from gdlab.verify.mistakes import known_mistakes
from gdlab.verify.probes import compare, coordinate_names
from gdlab.verify.reference import Reference

# Few enough for a Python loop over the rows.
MOST_ROWS, FEWEST_ROWS, MOST_ENTRIES = 1000, 16, 1 << 20
# Clipping a score at 30, or adding 1e-12 to a probability, is no mistake.
LEAST_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Verdict:
    ok: bool
    diagnosis: str
    kinds: tuple[str, ...] = ()
    convention: str = ""  # that it matches
    error: float | None = None  # relative to the size of the terms


class Exercise:
    """A dense sample of a design's rows, without row weights, since f is given none."""

    def __init__(
        self,
        design: Design,
        features: Sequence[str],
        l2: float,
        dtype: str,
        penalize_intercept: bool = False,
    ) -> None:
        count = min(design.n, MOST_ROWS, max(MOST_ENTRIES // design.width, FEWEST_ROWS))
        rows = np.sort(np.random.default_rng(0).choice(design.n, count, replace=False))
        X = design.sample(rows).write_rows(0, count, np.empty((count, design.width), dtype))
        self.X, self.l2, self.dtype, self.reduction = X, l2, dtype, design.reduction
        X, y = X.astype(np.float64), design.y[rows]
        plain = Design(
            X[:, design.intercept :], y, None, None, None, design.intercept, design.classes
        )
        # The config's own way comes first.
        self.labels: dict[str, np.ndarray] = (
            {"0/1": y.astype(dtype), "±1": (2.0 * y - 1).astype(dtype)}
            if design.classes <= 2
            else {"as class numbers": y, "one-hot": np.eye(design.classes, dtype=dtype)[y]}
        )
        self.points = Reference(plain, dtype).points()
        self._probes, self._clues, self._has_ones = {}, {}, design.intercept
        name = coordinate_names(features, design.intercept, design.weights_shape)
        intercept = (design.intercept and not penalize_intercept) * int(
            np.prod(design.weights_shape[1:])
        )
        for reduction in dict.fromkeys((design.reduction, "mean", "sum")):
            reduced = replace(plain, reduction=reduction)
            reference = Reference(
                reduced,
                dtype,
                least_tolerance=LEAST_TOLERANCE,
                penalize_intercept=penalize_intercept,
            )
            probes = [reference.with_l2(reference.gradient(point), l2) for point in self.points]
            mistakes = known_mistakes(X, y, reduced.shares, design.classes, design.intercept)
            self._probes[reduction] = probes
            self._clues[reduction] = Clues(name, dtype, intercept, count, l2, mistakes)

    def __str__(self) -> str:
        rows, columns = self.X.shape
        ones = ", the first of them ones" * self._has_ones
        asked = f"{rows:,} rows of {columns:,} columns{ones}; l2 = {self.l2:g}; {self.dtype}"
        return f"f(w, X, y) on {asked}."

    def inputs(self) -> dict[str, np.ndarray]:
        points = np.array([point.weights for point in self.points], self.dtype)
        labels = {f"y{k}": y for k, y in enumerate(self.labels.values())}
        return {"X": self.X, "points": points, **labels}

    def judge(self, answers: Mapping[int, Sequence[np.ndarray]], strict: bool) -> Verdict:
        """`answers[k]` holds the gradients at the points, given the k-th way of writing labels."""
        tried = []
        for k, written in enumerate(self.labels):
            for reduction, probes in self._probes.items() if k in answers else ():
                convention = f"labels {written}, {reduction}"
                shaped = all(each.shape == probes[0].expected.shape for each in answers[k])
                worst = compare(probes, answers[k]) if shaped else None
                allowed = not strict or (k, reduction) == (0, self.reduction)
                if worst and worst.ok and allowed:
                    return Verdict(True, f"Right for {convention}.", (), convention, worst.error)
                tried.append((allowed, k, reduction, convention, worst))
        verdicts = []
        for _, k, reduction, _, worst in filter(lambda each: each[0], tried):
            found = diagnose(self._probes[reduction], answers[k], self._clues[reduction])
            verdict = Verdict(False, str(found), found.kinds, "", worst.error if worst else None)
            # Of two that explain nothing, the nearer shows the more useful coordinates.
            nearness = np.nan_to_num(verdict.error or 0, nan=np.inf) if found.cost >= 10 else 0
            verdicts.append((found.cost, nearness, verdict))
        best = Verdict(False, "It fails on the config's labels.", ("labels",))
        best = min(verdicts, key=lambda each: each[:2])[2] if verdicts else best
        if "missing penalty" in best.kinds:
            hint = "To check without a penalty, add model.l2=0 to the command."
            best = replace(best, diagnosis=f"{best.diagnosis} {hint}")
        for *_, convention, worst in tried:
            if worst and worst.ok:
                text = f"{best.diagnosis} Without --strict it would pass, for {convention}."
                return replace(best, diagnosis=text)
        return best
