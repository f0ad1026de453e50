"""How a config names an outside solver: a library's by its name, or the user's as a `Solver`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gdlab.errors import InputError, unknown_name

LIBRARY_SOLVERS = {
    "sklearn": ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
    "scipy": ("L-BFGS-B", "BFGS", "CG", "Newton-CG", "trust-ncg", "trust-krylov"),
}


@dataclass(frozen=True)
class Solver:
    """Marks a plain Python function as an outside solver, which a study reruns at growing budgets.

    Args:
        function: `function(X, y, budget, ...)` returns weights of shape (features,), or (features,
            classes) under softmax, with any intercept first; or the pair (weights, passes). It is
            also given those that it names of `l2`, `l1`, `intercept`, `row_weights`, `reduction`,
            `classes`, `loss`, `start` and `seed`, and its arguments from the config.

    >>> import numpy as np
    >>> @Solver
    ... def descent(X, y, budget, l2):
    ...     w = np.zeros(X.shape[1])
    ...     for _ in range(budget):
    ...         w -= X.T @ (1 / (1 + np.exp(-X @ w)) - y) / len(y) + l2 * w
    ...     return w
    >>> config = {"model": {"intercept": False}, "steps": 1, "methods": [{"use": descent}]}
    >>> gdlab.run(config, ([[1.0], [-1.0]], [1, 0])).weights["weight"].tolist()
    [0.5]
    """

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def library_of(use: str) -> str | None:
    """The library whose solver this name asks for, if any."""
    library, dot, _ = use.lower().partition(".")
    return library if dot and library in LIBRARY_SOLVERS else None


def as_the_library_spells_it(use: str, key: str) -> str:
    """So that the case of its letters changes no run's id. Other names come back as they are."""
    if (library := library_of(use)) is None:
        return use
    names = {f"{library}.{name}".lower(): f"{library}.{name}" for name in LIBRARY_SOLVERS[library]}
    if use.lower() not in names:
        raise InputError(unknown_name("solver", use, list(names.values())), key)
    return names[use.lower()]
