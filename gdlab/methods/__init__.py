"""The built-in methods, by the name that a config uses."""

from collections.abc import Callable
from typing import NamedTuple

from gdlab.methods.base import Method
from gdlab.methods.gradient import gd, normalized_gd
from gdlab.methods.newton import newton


class Builtin(NamedTuple):
    build: Callable[..., Method]
    # Theory's step size, as a formula. None for a method that takes no learning rate.
    learning_rate: str | None = None
    batch_size: int | None = None


METHODS = {
    "gd": Builtin(gd, "1/Lb"),
    "sgd": Builtin(gd, "0.5/Lb", batch_size=1),
    "normalized_gd": Builtin(normalized_gd, "1/sqrt(1 + t)"),
    "newton": Builtin(newton),
}
