"""The built-in methods. Each function gives a `gdlab.Method`, for `gdlab.train`.

Their examples train on this problem:

>>> X = [[0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [2.0, 1.0], [1.0, 2.0], [1.0, 1.0]]
>>> problem = gdlab.make_problem(X, [0, 1, 0, 1, 0, 1], l2=0.1)
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gdlab.methods.base import Method
from gdlab.methods.classical import least_squares, pla, pocket
from gdlab.methods.gradient import gd, normalized_gd, polyak, sgd, silver
from gdlab.methods.lbfgs import lbfgs
from gdlab.methods.newton import newton
from gdlab.methods.variance_reduced import saga, svrg


class Builtin(NamedTuple):
    """A method, and the defaults that a config needs before it can build it."""

    build: Callable[..., Method]
    # Theory's step size, as a formula. None for a method that takes no learning rate.
    learning_rate: str | None = None
    batch_size: int | None = None
    # The `model.init` that it starts from, whatever the study's is.
    start: str | None = None

    def default_rate(self, settings: Mapping[str, Any]) -> str:
        """`learning_rate`, as these settings of `gd` and `sgd` change it."""
        assert self.learning_rate is not None
        if settings.get("line_search"):
            return "1" if self.batch_size else "100"
        momentum, nesterov = settings.get("momentum"), settings.get("nesterov")
        if nesterov and not self.batch_size:
            return self.learning_rate
        if not (momentum is None or type(momentum) in (int, float) or hasattr(momentum, "text")):
            return self.learning_rate  # neither a number nor a formula
        if nesterov and momentum is None:
            momentum = "t/(t + 3)"
        # Momentum β lengthens the steps by 1/(1 - β) in the long run.
        return f"(1 - ({momentum}))*{self.learning_rate}" if momentum else self.learning_rate


METHODS = {
    "gd": Builtin(gd, "1/Lb"),
    "sgd": Builtin(sgd, "0.5/Lb", batch_size=1),
    "normalized_gd": Builtin(normalized_gd, "1/sqrt(1 + t)"),
    "polyak": Builtin(polyak),
    "silver": Builtin(silver, "1/L"),
    "svrg": Builtin(svrg, "1/(6*Lb)", batch_size=1),
    "saga": Builtin(saga, "1/(3*Lb)", batch_size=1),
    "newton": Builtin(newton),
    "lbfgs": Builtin(lbfgs),
    "pla": Builtin(pla, "1"),
    "pocket": Builtin(pocket, "1"),
    "least_squares": Builtin(least_squares, start="least_squares"),
}
