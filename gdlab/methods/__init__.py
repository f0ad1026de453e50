"""The built-in methods. Each function gives a `gdlab.Method`, for `gdlab.train`.

Their examples train on this problem:

>>> X = [[0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [2.0, 1.0], [1.0, 2.0], [1.0, 1.0]]
>>> problem = gdlab.make_problem(X, [0, 1, 0, 1, 0, 1], l2=0.1)
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gdlab.errors import InputError
from gdlab.methods.adaptive import adaptive_gd, barzilai_borwein, clipped_sgd, stochastic_polyak
from gdlab.methods.base import Method
from gdlab.methods.classical import least_squares, pla, pocket
from gdlab.methods.conditional_gradient import frank_wolfe
from gdlab.methods.coordinate import coordinate_descent
from gdlab.methods.cubic import cubic_newton
from gdlab.methods.gradient import gd, normalized_gd, polyak, sgd, silver
from gdlab.methods.katyusha import loopless_katyusha
from gdlab.methods.lbfgs import lbfgs
from gdlab.methods.newton import newton
from gdlab.methods.quasi_newton import bfgs
from gdlab.methods.recursive import page, sarah
from gdlab.methods.variance_reduced import loopless_svrg, saga, svrg


@dataclass(frozen=True)
class Builtin:
    """A method, and the defaults that a config needs before it can build it."""

    build: Callable[..., Method]
    # Theory's step size, as a formula. None for a method that takes no learning rate.
    learning_rate: str | None = None

    @cached_property
    def _example(self) -> Method:
        """No setting changes a method's batch size or its start."""
        return self._with({})

    @property
    def batch_size(self) -> int | None:
        return self._example.batch_size

    @property
    def start(self) -> str | None:
        return self._example.start

    def _with(self, numbers: Mapping[str, Any]) -> Method:
        return self.build(**({"learning_rate": 1.0} if self.learning_rate else {}) | dict(numbers))

    def check_numbers(self, numbers: Mapping[str, Any], key: str) -> None:
        """Refuses a number out of range, which a method cannot see once a sweep has traced it."""
        try:
            self._with({name: x for name, x in numbers.items() if name.isidentifier()})
        except InputError as error:
            error.key = f"{key}.{error.key}"
            raise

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
    "sgd": Builtin(sgd, "0.5/Lb"),
    "normalized_gd": Builtin(normalized_gd, "1/sqrt(1 + t)"),
    "polyak": Builtin(polyak),
    "silver": Builtin(silver, "1/L"),
    "stochastic_polyak": Builtin(stochastic_polyak, "1"),
    "clipped_sgd": Builtin(clipped_sgd, "0.5/Lb"),
    "adaptive_gd": Builtin(adaptive_gd, "1/L"),
    "barzilai_borwein": Builtin(barzilai_borwein, "1/L"),
    "svrg": Builtin(svrg, "1/(6*Lb)"),
    "saga": Builtin(saga, "1/(3*Lb)"),
    "loopless_svrg": Builtin(loopless_svrg, "1/(6*Lb)"),
    "sarah": Builtin(sarah, "0.5/Lb"),
    "page": Builtin(page, "1/(Lmax*(1 + sqrt(n)/b))"),
    "loopless_katyusha": Builtin(loopless_katyusha, "1/Lb"),
    "coordinate_descent": Builtin(coordinate_descent, "1"),
    "frank_wolfe": Builtin(frank_wolfe, "2/(t + 2)"),
    "newton": Builtin(newton),
    "cubic_newton": Builtin(cubic_newton, "sqrt(27/Lmax)/(4*L)"),
    "bfgs": Builtin(bfgs),
    "lbfgs": Builtin(lbfgs),
    "pla": Builtin(pla, "1"),
    "pocket": Builtin(pocket, "1"),
    "least_squares": Builtin(least_squares),
}
