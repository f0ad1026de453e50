"""A group: the runs that one compiled program can train, and what is known of it beforehand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdlab.engine.loop import Live, take_step
from gdlab.methods.base import Method, Turn
from gdlab.model.features.layout import Layout, row_shapes
from gdlab.model.hints import equations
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
    own_code: bool = False  # whether a NaN may be a bug, whose exact step is worth finding


class Traits(NamedTuple):
    """What tracing one run's step tells of a group."""

    method: Method  # for its flags alone: its functions hold stale tracers
    state: Any  # its shapes
    bytes_per_run: int


@lru_cache(maxsize=256)
def probe(group: Group) -> Traits:
    """Traces one step without compiling it, so that a method's faults show before any work."""
    form = group.form
    method, traced, live = _traced(group, form, form.layout and row_shapes(form.layout))
    for equation in equations(traced.jaxpr):  # JAX itself would object only when compiling
        if equation.primitive.name == "random_seed" and equation.invars[0].aval.dtype.kind == "f":
            raise TypeError("a random key's seed must be a whole number.")
    kept = sum(leaf.size for leaf in jax.tree.leaves(live))
    scratch = method.scratch(form.size) if method.scratch else 0
    # The state exists before, during and after a call; scores, losses and slopes during a step.
    numbers = 3 * kept + 6 * form.size + 3 * rows_at_once(group) * form.outputs + scratch
    return Traits(method, live.state, numbers * np.dtype(form.dtype).itemsize)


@jax.tree_util.register_static
class _UnreadableRows:
    """Has none of the attributes of rows, so a method that looks at them fails."""


@lru_cache(maxsize=256)
def reads_only_sums(group: Group) -> bool:
    """Whether the method could have promised `splits_rows`."""
    try:
        traced = _traced(group, replace(group.form, function=jnp.sum), _UnreadableRows())[1]
    except Exception:  # `probe` has shown that it has no other fault
        return False
    return not traced.effects  # each device would repeat a print


def _traced(group: Group, form: Form, rows: Any) -> tuple[Method, Any, Live]:
    """The method, the jaxpr of all that the loop asks of it, and the shapes after a step."""
    built = []

    def shaped(*shape: int, dtype: str = form.dtype) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    def one_step(numbers: Array, problem: Problem, weights: Array, drawn: Any, t: Array) -> Live:
        built.append(method := group.build(numbers))
        seed, state = t.astype("uint32"), jax.tree.map(jnp.asarray, method.init(weights, problem))
        live = Live(weights, state, jnp.zeros(()))
        if method.output:
            method.output(weights, state, problem)
        if method.renew:
            whole = Turn(weights, problem, problem, None, None, t, seed)
            take_step(replace(method, step=method.renew), whole, live)
        batch = problem if drawn is None else problem.batch(drawn, 1.0)
        return take_step(method, Turn(weights, problem, batch, drawn, drawn, t, seed), live)

    problem = form.problem(
        rows,
        form.layout and shaped(dtype="int32"),
        l2=shaped() if group.has_l2 else None,
        l1=shaped() if group.has_l1 else None,
        optimum=shaped(),
        batch_size=group.batch_size,
    )
    drawn = group.batch_size and shaped(group.batch_size, dtype="int32")
    weights, t = shaped(*form.weights_shape), shaped(dtype="int64")
    trace = jax.make_jaxpr(one_step, return_shape=True)
    traced, live = trace(shaped(group.numbers), problem, weights, drawn, t)
    return built[0], traced, live


def rows_at_once(group: Group) -> int:
    """How many rows' scores one run holds at a time."""
    layout = group.form.layout
    if layout is None:
        return 1
    whole = layout.padded_rows + layout.bytes // 200 if layout.sparse else layout.block_rows
    if group.batch_size is None or group.tolerances:
        return max(whole, group.batch_size or 0)
    return group.batch_size
