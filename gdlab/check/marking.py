"""From a config and `--gradient` arguments to a verdict on each of people's gradients."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from gdlab.config.plugins import find_file
from gdlab.config.study import Study
from gdlab.engine.devices import numerics
from gdlab.errors import InputError
from gdlab.study.planning import Planner
from gdlab.verify.exercise import Exercise, Verdict
from gdlab.verify.submissions import Marked, mark_all


def expand(arguments: Sequence[str]) -> list[str]:
    """A shell leaves `class/*.py:grad` alone, since no file has that name."""
    references = []
    for argument in arguments:
        where, _, function = argument.rpartition(":")
        if not re.fullmatch(r"(?s).+\.py:[\w.]+|\w+(\.\w+)*:[\w.]+", argument):
            raise InputError(
                f"--gradient takes FILE.py:FUNC, as in mine.py:grad, not {argument!r}."
            )
        matches = [] if Path(where).exists() else sorted(glob.glob(where, recursive=True))
        references += [f"{match}:{function}" for match in matches] or [argument]
    return list(dict.fromkeys(references))


def mark(
    study: Study, arguments: Sequence[str], strict: bool, seconds: float
) -> tuple[str, list[Marked]]:
    """Says what the gradients were asked, on the study's first problem, and how each fared."""
    references, absent = expand(arguments), {}
    for reference in references:
        if (where := reference.rpartition(":")[0]).endswith(".py"):
            try:
                find_file(where, Path())
            except InputError:
                # One file missing from a class is that person's result. All missing is a typo.
                absent[reference] = Marked(reference, Verdict(False, "No such file.", ("no file",)))
                if len(absent) == len(references):
                    raise
    exercise = _exercise(study)
    present = [reference for reference in references if reference not in absent]
    marked = {each.reference: each for each in mark_all(present, exercise, strict, seconds)}
    return str(exercise), [(marked | absent)[reference] for reference in references]


def _exercise(study: Study) -> Exercise:
    with study.in_use(), numerics():
        model = study.settings[0].model
        if model.objective is not None or model.loss != "cross_entropy":
            raise InputError(
                "--gradient checks gradients of cross-entropy. For any other function, call "
                "gdlab.check_gradient.",
                "model.objective" if model.objective else "model.loss",
            )
        if model.network:
            raise InputError("--gradient checks gradients of a linear model.", "model.network")
        first = Planner(study).runs()[0].resolved
        assert first.case is not None
        rows = first.case.design, first.case.source.features
        return Exercise(*rows, first.l2, first.setting.dtype, model.penalize_intercept)
