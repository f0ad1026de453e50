"""What the solver is asked about a setting's problem, if that is known to be convex."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array

from gdlab.engine.programs import Jit
from gdlab.model.design import Design
from gdlab.model.penalties import Penalty
from gdlab.optimum.answers import Question
from gdlab.optimum.proximal import ConvexSet, Proximal
from gdlab.optimum.solving import CONVEX, MOST_COMPOSITE
from gdlab.study.cases import Case
from gdlab.study.runs import Resolved
from gdlab.verify.losses import by_autodiff

# Centred sparse rows are filled in when the intercept cannot make up for the centre.
MOST_CELLS_FILLED = 1 << 27


def question_of(resolved: Resolved) -> Question | None:
    """None where `why_not_asked` has a reason."""
    if why_not_asked(resolved):
        return None
    case, model, penalties = resolved.case, resolved.setting.model, resolved.penalties
    assert case is not None and resolved.form.loss is not None
    own = _OwnPenalty.of(resolved, "penalty") if model.penalty else None
    smooth = own and penalties["penalty"].smooth
    proximal: Proximal | None = None if smooth else own
    if model.constraint and isinstance(name := model.constraint.function, str):
        proximal = ConvexSet(name, tuple(penalties["constraint"].numbers.items()))
    elif model.constraint:
        proximal = _OwnPenalty.of(resolved, "constraint")
    return Question(
        OnesAsFeature(case) if _binds_intercept(resolved) else case,
        model.loss if isinstance(model.loss, str) else _formulas(resolved.form.loss),
        resolved.l2,
        resolved.l1,
        own if smooth else None,
        proximal,
    )


def why_not_asked(resolved: Resolved) -> str:
    """The end of a sentence, or nothing if the optimum can be solved for."""
    case, model, loss = resolved.case, resolved.setting.model, resolved.form.loss
    unbounded = "convex, so its least value has no bound."
    if case is None or loss is None:
        return f"model.objective is not known to be {unbounded}"
    if model.network:
        return f"model.network is not known to be {unbounded}"
    if case.in_parts:
        # A part of the rows may be separated where all are not.
        return "each host holds only a part of the rows."
    if model.penalty and isinstance(model.penalty.function, str):
        return f"model.penalty is not known to be {unbounded}"
    if isinstance(model.loss, str) and model.loss not in CONVEX:
        return f"the {model.loss} loss is not {unbounded}"
    functions = {
        "model.penalty": model.penalty and model.penalty.function,
        "your loss": model.loss,
        "model.constraint": model.constraint and model.constraint.function,
    }
    own = [name for name, each in functions.items() if each and not isinstance(each, str)]
    if own and not model.convex:
        return f"{own[0]} is not known to be {unbounded} If it is, set model.convex: true."
    if own or model.constraint:
        which = "with a constraint or your own code, the optimum is solved for"
        if not loss.smooth or any(each.has_kink for each in resolved.penalties.values()):
            return f"{which} only if all kinks are in a proximal map."
        if resolved.form.size > MOST_COMPOSITE:
            return f"{which} at most {MOST_COMPOSITE:,} weights."
    if _binds_intercept(resolved) and case.centred:
        cells = case.n * case.weights_shape[0]
        if cells > MOST_CELLS_FILLED:
            return "these rows are too many to centre for a penalised intercept."
    return ""


def _binds_intercept(resolved: Resolved) -> bool:
    has_ones = resolved.case is not None and resolved.case.intercept
    return has_ones and not resolved.form.intercept and bool(resolved.penalties)


@dataclass(frozen=True)
class OnesAsFeature:
    """A case as trained, whose column of ones the solver takes for any other."""

    case: Case

    @property
    def design(self) -> Design:
        def size(made: Design) -> int:
            return (made.X if isinstance(made.X, np.ndarray) else made.X.data).nbytes

        return self.case.source.cache.get(self, lambda: self.case.design.written_out(), size)


# Equal losses then make equal questions.
_formulas: Any = lru_cache(maxsize=64)(by_autodiff)


@dataclass(frozen=True)
class _OwnPenalty:
    """A user's penalty or projection, on NumPy arrays of shape (features, outputs)."""

    structure: Any
    numbers: tuple[float, ...]

    @classmethod
    def of(cls, resolved: Resolved, key: str) -> "_OwnPenalty":
        numbers, structure = jax.tree.flatten(resolved.penalties[key])
        return cls(structure, tuple(map(float, numbers)))

    def value(self, weights: np.ndarray) -> float:
        return float(self._call(_value, weights))

    def prox(self, weights: np.ndarray, rate: float) -> np.ndarray:
        return np.asarray(self._call(_prox, weights, float(rate))).reshape(weights.shape)

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._call(_value_and_gradient, weights)
        return float(value), np.asarray(gradient)

    def hessian(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self._call(_hessian, weights)).reshape(weights.size, -1)

    def _call(self, function: Jit, weights: np.ndarray, *others: float) -> Any:
        as_trained = weights[:, 0] if weights.shape[1] == 1 else weights
        return function(self.structure.unflatten(self.numbers), as_trained, *others)


_value, _prox = Jit(Penalty.__call__), Jit(Penalty.prox)
_value_and_gradient = Jit(jax.value_and_grad(Penalty.__call__, 1))


@Jit
def _hessian(penalty: Penalty, weights: Array) -> Array:
    return jax.jacrev(jax.grad(penalty))(weights)
