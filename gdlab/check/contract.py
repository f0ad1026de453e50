"""What every method must do, tested by training it through `run` on a small problem."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gdlab.api import run
from gdlab.config.study import load_study
from gdlab.engine.devices import choose_devices, numerics
from gdlab.engine.groups import traits_of
from gdlab.errors import InputError
from gdlab.report.results import Results
from gdlab.study.grouping import groups_of
from gdlab.study.planning import Planner

# Large and empty enough to be stored sparse.
ROWS, COLUMNS, DENSITY = 2800, 47, 0.15
L2, SEED = 0.05, 1


def assert_method(method: str | Callable[..., Any], **settings: Any) -> None:
    """Raises an AssertionError, which names the broken promise, unless the method keeps them all.

    Args:
        method: What a config's `use` takes.
        **settings: That entry's other keys. Choose a stable step size: features are of size 1, and
            rounding is not told from a fault.

    >>> assert_method("gd", learning_rate=0.5)
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    dense, stored_sparse, start = _problem()

    entry = {"use": method, **settings}

    def train(data: Any, model: dict[str, Any], **config: Any) -> Results:
        defaults = {"epochs": 4, "seeds": [SEED], "record": 1, "gap": False, "methods": [entry]}
        model = {"l2": L2, "init": start} | model
        return run(defaults | config | {"model": model}, data=data, progress=False)

    sweep = train(dense, {"l2": [L2 / 2, L2]}, seeds=[0, SEED], record=7)
    expected = _weights(sweep)
    _require_own_moves(expected - start)
    _require_progress(sweep)
    if not _agree(_weights(train(stored_sparse, {})), expected, 1e-7):
        if _agree(_weights(train(dense, {})), expected, 1e-7):
            raise AssertionError("Dense and sparse storage of the same rows give other weights.")
        raise AssertionError(
            "A run in a sweep differs from the same run alone. Keep all that changes in the state, "
            "draw from `turn.key` alone, and say `random=False` only if the key goes unused."
        )
    if not _agree(_weights(train(dense, {}, dtype="float32")), expected, 1e-2):
        raise AssertionError("float32 gives other weights than float64, beyond rounding.")
    if _keeps_its_objective(entry, dense):
        _require_true_stops(
            lambda tolerance: train(
                dense, {}, methods=[entry | {"tolerance": tolerance}], record={"every": "epoch"}
            )
        )
    try:
        shrunk = _weights(train(dense, {"l1": 1e3}))
    except InputError:
        return  # refusing l1 keeps the contract
    if shrunk[1:].any():
        raise AssertionError(
            "The method says `takes_l1`, but a huge l1 penalty left weights not exactly 0. "
            "End each step with `turn.problem.prox(weights, rate)`."
        )


def _problem() -> tuple[Any, Any, list[float]]:
    """The same rows for dense and for sparse storage, and a start."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < DENSITY)
    y = X @ rng.normal(size=COLUMNS) + rng.logistic(size=ROWS) > 0
    # Storage is chosen by counting stored entries, so storing the zeros makes it dense.
    filled = sparse.csr_array(np.ones_like(X))
    filled.data = X.ravel()
    return (filled, y), (sparse.csr_array(X), y), (rng.normal(size=COLUMNS + 1) / 10).tolist()


def _require_progress(sweep: Results) -> None:
    if (sweep.runs["status"] == "diverged").any():
        raise AssertionError("A run diverged: its weights or its objective are not finite.")
    for _, curve in sweep.curves.groupby("run_id", observed=True):
        first, last = curve.iloc[0], curve.iloc[-1]
        if not (np.diff(curve["passes"]) >= 0).all():
            raise AssertionError("`passes` fell or is not a number. Look at `extra_passes`.")
        better = last["objective"] < first["objective"] or last["accuracy"] > first["accuracy"]
        # A method may set its own start, so clearly beating all zeros counts too.
        if not (better or last["loss"] < np.log(2) - 0.1):
            raise AssertionError("Four epochs improved neither the objective nor the accuracy.")


def _require_own_moves(moves: np.ndarray) -> None:
    if np.isfinite(moves).all() and np.ptp(moves) < 1e-9 * np.abs(moves).max():
        raise AssertionError(
            "Every weight moved by the same amount, so the gradient was summed over its features. "
            "Its first axis is features, and not rows."
        )


def _keeps_its_objective(entry: dict[str, Any], data: Any) -> bool:
    with numerics():
        planner = Planner(load_study({"methods": [entry], "model": {"l2": L2}}), data)
        groups = groups_of([planner.runs()[0].resolved], choose_devices("cpu", 0, 0))
        return any(traits_of(group).method.evaluated for group in groups.values())


def _require_true_stops(train: Callable[[list[dict[str, float]]], Results]) -> None:
    """A limit just above or below a measure must stop a run where its curve says."""
    never = {"objective": -1.0, "grad_norm": 0.0}
    curve = train([never]).curves.iloc[1:]
    limits = [
        never | {name: value * factor}
        for name in never
        for value in curve[name][curve["grad_norm"] > 1e-6].iloc[:2]
        for factor in (1 - 1e-6, 1 + 1e-6)
    ]
    for _, stopped in train([never, *limits]).runs.iterrows():
        met = np.any([curve[name] < stopped[f"tolerance.{name}"] for name in never], axis=0)
        if stopped["step"] != curve["step"].iloc[met.argmax() if met.any() else -1]:
            raise AssertionError(
                "`evaluated` is not the objective and the gradient at the reported weights, so a "
                "tolerance stops a run at the wrong step. Are they from before the step?"
            )


def _weights(results: Results) -> np.ndarray:
    runs, weights = results.runs, results.weights
    (run_id,) = runs["run_id"][(runs["l2"] == L2) & (runs["seed"] == SEED)]
    return weights["weight"][weights["run_id"] == run_id].to_numpy()


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    return bool(np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected))
