"""A group: the runs that one compiled program can train, and what is known of it beforehand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gdlab.engine.loop import Live, take_step
from gdlab.methods.base import Method, Turn
from gdlab.model.kernels import equations
from gdlab.model.layout import Layout, row_shapes
from gdlab.model.losses import Loss
from gdlab.model.problem import Problem


@dataclass(frozen=True)
class Form:
    """The shapes and static parts of a problem."""

    weights_shape: tuple[int, ...]
    dtype: str
    layout: Layout | None = None
    test_layout: Layout | None = None
    loss: Loss | None = None
    function: Callable[[Array], Array] | None = None
    intercept: bool = False

    @property
    def sparse(self) -> bool:
        return self.layout is not None and self.layout.sparse

    @property
    def size(self) -> int:
        return prod(self.weights_shape)

    @property
    def outputs(self) -> int:
        """Scores per row."""
        return prod(self.weights_shape[1:])

    @property
    def data_bytes(self) -> int:
        return sum(layout.bytes for layout in (self.layout, self.test_layout) if layout)

    def problem(self, rows: Any = None, n: Any = None, **penalties: Any) -> Problem:
        static = {"loss": self.loss, "function": self.function, "intercept": self.intercept}
        return Problem(rows, n, **penalties, **static)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Group:
    form: Form
    build: Callable[[Array], Method]  # from a run's numbers
    numbers: int  # how many those are
    batch_size: int | None = None
    has_l2: bool = False
    has_l1: bool = False
    tolerances: tuple[str, ...] = ()


class Traits(NamedTuple):
    """What tracing one run's step tells of a group."""

    method: Method  # for its flags alone: its functions hold stale tracers
    state: Any  # its shapes
    bytes_per_run: int


@lru_cache(maxsize=256)
def probe(group: Group) -> Traits:
    """Traces one step without compiling it, so that a method's faults show before any work."""
    form, built = group.form, []

    def shaped(*shape: int, dtype: str = form.dtype) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    def one_step(numbers: Array, problem: Problem, weights: Array, rows: Any, t: Array) -> Live:
        built.append(method := group.build(numbers))
        batch = problem if rows is None else problem.batch(rows, 1.0)
        turn = Turn(weights, problem, batch, rows, rows, t, t.astype("uint32"))
        state = jax.tree.map(jax.numpy.asarray, method.init(weights, problem))
        return take_step(method, turn, Live(weights, state, jax.numpy.zeros(())))

    problem = form.problem(
        form.layout and row_shapes(form.layout),
        form.layout and shaped(dtype="int32"),
        l2=shaped() if group.has_l2 else None,
        l1=shaped() if group.has_l1 else None,
        optimum=shaped(),
        batch_size=group.batch_size,
    )
    rows = group.batch_size and shaped(group.batch_size, dtype="int32")
    traced, live = jax.make_jaxpr(one_step, return_shape=True)(
        shaped(group.numbers), problem, shaped(*form.weights_shape), rows,
        shaped(dtype="int64"),
    )  # fmt: skip
    for equation in equations(traced.jaxpr):  # JAX itself would object only when compiling
        if equation.primitive.name == "random_seed" and equation.invars[0].aval.dtype.kind == "f":
            raise TypeError("a random key's seed must be a whole number.")
    method = built[0]
    kept = sum(leaf.size for leaf in jax.tree.leaves(live))
    scratch = method.scratch(form.size) if method.scratch else 0
    # The state exists before, during and after a call; scores, losses and slopes during a step.
    numbers = 3 * kept + 6 * form.size + 3 * rows_at_once(group) * form.outputs + scratch
    return Traits(method, live.state, numbers * np.dtype(form.dtype).itemsize)


def rows_at_once(group: Group) -> int:
    """How many rows' scores one run holds at a time."""
    layout = group.form.layout
    if layout is None:
        return 1
    whole = layout.padded_rows + layout.bytes // 200 if layout.sparse else layout.block_rows
    if group.batch_size is None or group.tolerances:
        return max(whole, group.batch_size or 0)
    return group.batch_size
