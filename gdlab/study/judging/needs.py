"""What needs the optimum before training, and whether the one that was found will do."""

import numpy as np

from gdlab.errors import InputError
from gdlab.optimum.answers import Optimum
from gdlab.optimum.uniqueness import knows_every_minimiser
from gdlab.study.judging.gaps import optimum_error
from gdlab.study.judging.questions import question_of
from gdlab.study.runs import Resolved


def need_of(resolved: Resolved, method_needs_it: bool) -> tuple[str, str] | None:
    """What needs the optimum before training, and its key."""
    method = resolved.setting.method
    if "squared_distance" in (resolved.setting.measures or ()):
        return "squared_distance", "measures"
    if "gap" in resolved.tolerance:
        return "a tolerance on the gap", "tolerance.gap"
    return (method.use, f"{method.key}.use") if method_needs_it else None


def check_serves(resolved: Resolved, optimum: Optimum) -> None:
    question = question_of(resolved)
    assert question is not None
    asked = "squared_distance" in (resolved.setting.measures or ())
    if asked and not knows_every_minimiser(question, optimum):
        why = "this problem has none, or may have many. Add a penalty, such as `l2: L/1000`."
        raise InputError(f"squared_distance needs a minimiser, and {why}", "measures")
    if resolved.tolerance.get("gap", np.inf) < (error := optimum_error(resolved, optimum)):
        known = f"in {resolved.setting.dtype}, this problem's gap is known only to {error:.2g}"
        raise InputError(f"{known}, so rounding could meet a smaller limit.", "tolerance.gap")
