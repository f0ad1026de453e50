"""Sentences on why a problem has no minimiser or no known optimum, or a solver stalled."""

from collections import Counter
from collections.abc import Iterable

from gdlab import words
from gdlab.optimum.answers import Optimum
from gdlab.optimum.equations import MOST_FACTORED
from gdlab.study.runs import Resolved

MOST_NAMES = 8
MOST_NOTES = 3
UNCHECKED = (
    "Whether converged runs have a minimiser is not known. `gap: true` takes longer to look."
)
NO_TIME = (
    "the optimum was not certified in the time allowed. "
    "With the same results folder, the same command carries on from where it stopped. "
    "GDLAB_OPTIMUM_SECONDS sets the time."
)
ILL_CONDITIONED = (
    "The usual cause is ill-conditioning: columns that are nearly collinear, or of very different "
    "sizes. Centre a column before taking its powers, drop one that nearly repeats others, or "
    "raise l2."
)
SEPARATED = "The data is "


def no_bound(resolved: Resolved, composite: bool) -> str:
    if composite:
        promised = "code that has a kink or is not convex, " * resolved.setting.model.convex
        return (
            f"the optimum could not be certified. The usual causes are {promised}separated data "
            "and ill-conditioned columns. model.l2 and data.standardize help with the last two."
        )
    if resolved.setting.model.loss == "hinge" and resolved.weights_shape[0] > MOST_FACTORED:
        return f"the hinge loss's optimum is solved for at most {MOST_FACTORED:,} weights."
    return (
        "the optimum could not be certified in float64. "
        "Nearly collinear columns are the usual cause, and model.l2 the cure."
    )


def stalled(resolved: Resolved, certified: bool) -> str:
    if resolved.case is None:
        return (
            f"{resolved.setting.method.use} stalled short of a minimum. The usual causes are a "
            "kink, and weights that are tightly coupled or of very different sizes."
        )
    where = "short of the optimum" if certified else "where no optimum can be certified in float64"
    return f"{resolved.setting.method.use} stalled {where}. {ILL_CONDITIONED}"


def separation(resolved: Resolved, optimum: Optimum) -> str:
    case = resolved.case
    if case is None or not optimum.separation:
        return ""
    columns = [column - case.intercept for column in optimum.separating]
    features = [column for column in columns if column >= 0]
    consequence = "so there is no minimiser, and the gap is to the infimum."
    if not features:
        return f"A class has no training rows. The intercept has no limit, {consequence}"
    names = words.listed([case.source.features[j] for j in features], MOST_NAMES, counted=True)
    return (
        f"{SEPARATED}{optimum.separation}ly separated by {names}. Weights grow without "
        f"limit, {consequence} Set model.l2 to give them one."
    )


def gathered(of_runs: Iterable[str]) -> list[str]:
    """The distinct notes. Of many separated data sets, only the commonest gets its own."""
    counts = Counter(of_runs)
    runs = counts.total()
    notes = [
        note + f" This holds for {count:,} of {runs:,} runs." * (count < runs)
        for note, count in counts.most_common()
        if note
    ]
    separations = [note for note in notes if note.startswith(SEPARATED)]
    if len(separations) <= MOST_NOTES:
        return notes
    others = [note for note in notes if not note.startswith(SEPARATED)]
    count = sum(count for note, count in counts.items() if note.startswith(SEPARATED))
    where = f"In all, {count:,} runs are on separated data. The runs table's optimum_note says how."
    return [*others, separations[0], where]
