"""A problem together with what `train` needs to know of it before it traces."""

from dataclasses import dataclass, field

import jax
from jax import Array

from gdlab.model.penalties import STATIC
from gdlab.model.problem import Problem


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PosedProblem(Problem):
    """What `gdlab.make_problem` returns."""

    start: Array | None = None  # the first weights, unless `init` names others of their shape
    init: str | None = field(default=None, metadata=STATIC)  # "normal", "least_squares", "network"
    row_count: int = field(default=0, metadata=STATIC)  # `n`, as a plain number
