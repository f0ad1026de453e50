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

from gdlab.engine.descent import Descent
from gdlab.engine.measures import ALWAYS, HELD_OUT, Measure
from gdlab.engine.progress import Progress
from gdlab.methods.adapting import check_fits
from gdlab.methods.base import Method
from gdlab.model.features.layout import Layout, row_shapes
from gdlab.model.hints import equations
from gdlab.model.losses import Loss
from gdlab.model.network import FlatNetwork
from gdlab.model.penalties import Penalty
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
    measures: tuple[tuple[str, Measure], ...] = ()  # beyond those that every run has
    network: FlatNetwork | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all that is measured."""
        return *ALWAYS, *dict(self.measures), *(f"test_{name}" for name in HELD_OUT)

    @property
    def sparse(self) -> bool:
        return self.layout is not None and self.layout.sparse

    @property
    def size(self) -> int:
        return prod(self.weights_shape)

    @property
    def outputs(self) -> int:
        """Scores per row."""
        return self.network.outputs if self.network else prod(self.weights_shape[1:])

    @property
    def numbers_per_row(self) -> int:
        """Those that a gradient holds for each row that it is working on."""
        return self.network.numbers_per_row if self.network else self.outputs

    @property
    def width(self) -> int:
        """Of a stored row."""
        return self.network.features + 1 if self.network else self.weights_shape[0]

    @property
    def data_bytes(self) -> int:
        return sum(layout.bytes for layout in (self.layout, self.test_layout) if layout)

    def problem(self, rows: Any = None, n: Any = None) -> Problem:
        """The problem on these rows, without penalties."""
        return Problem(
            rows,
            n,
            loss=self.loss,
            function=self.function,
            network=self.network,
            intercept=self.intercept,
        )


@dataclass(frozen=True)
class Group:
    """All that sets the compiled code of its runs. Equal groups share their programs."""

    form: Form
    build: Callable[[Array], Method]  # from a run's numbers
    numbers: int  # how many those are
    batch_size: int | None = None
    penalties: Any = jax.tree.structure({})  # the pytree structure of a problem's
    tolerances: tuple[str, ...] = ()
    own_code: bool = False  # whether a NaN may be a bug, whose exact step is worth finding

    def penalties_with(self, number: Any) -> dict[str, Penalty]:
        """The penalties, with this value in the place of each number."""
        return self.penalties.unflatten([number] * self.penalties.num_leaves)

    def set_up(self, data: Problem) -> Problem:
        return replace(data, batch_size=self.batch_size)


class Traits(NamedTuple):
    """What tracing one run's step tells of a group."""

    method: Method  # for its flags alone: its functions hold stale tracers
    state: Any  # its shapes
    bytes_per_run: int
    info: tuple[str, ...]  # the names of what it tells of its steps
    spends_more: bool  # whether it has extra passes


@lru_cache(maxsize=256)
def traits_of(group: Group) -> Traits:
    """Traces one step without compiling it, so that a method's faults show before any work."""
    form = group.form
    method, spends_more, traced, progress = _traced(
        group, form, form.layout and row_shapes(form.layout)
    )
    for equation in equations(traced.jaxpr):  # JAX itself would object only when compiling
        if equation.primitive.name == "random_seed" and equation.invars[0].aval.dtype.kind == "f":
            raise TypeError("a random key's seed must be a whole number.")
    kept = sum(leaf.size for leaf in jax.tree.leaves(progress))
    scratch = method.scratch(form.size) if method.scratch else 0
    # The state exists before, during and after a call; scores, losses and slopes during a step.
    numbers = 3 * kept + 6 * form.size + 3 * rows_at_once(group) * form.numbers_per_row + scratch
    size = numbers * np.dtype(form.dtype).itemsize
    return Traits(method, progress.state, size, tuple(progress.info), spends_more)


@jax.tree_util.register_static
class _UnreadableRows:
    """Has none of the attributes of rows, so a method that looks at them fails."""


@lru_cache(maxsize=256)
def reads_only_sums(group: Group) -> bool:
    """Whether the method could have promised `splits_rows`."""
    try:
        traced = _traced(group, replace(group.form, function=jnp.sum), _UnreadableRows())[2]
    except Exception:  # `traits_of` has shown that it has no other fault
        return False
    return not traced.effects  # each device would repeat a print


def _traced(group: Group, form: Form, rows: Any) -> tuple[Method, bool, Any, Progress]:
    """The method, whether it has extra passes, its rehearsal's jaxpr, and the shapes after that."""
    found = []

    def shaped(*shape: int, dtype: str = form.dtype) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    def one_step(numbers: Array, problem: Problem, weights: Array, t: Array) -> Progress:
        method = group.build(numbers)
        check_fits(method, "this method", problem)
        descent = Descent(method, problem, t.astype("uint32"))
        before = Progress(weights, descent.first_state(weights), jnp.zeros(()), {})
        after = descent.rehearse(before, t)
        found.append((method, after.extra_passes is not before.extra_passes))
        return after

    data = group.set_up(form.problem(rows, form.layout and shaped(dtype="int32")))
    problem = replace(data, penalties=group.penalties_with(shaped()), optimum=shaped())
    weights, t = shaped(*form.weights_shape), shaped(dtype="int64")
    trace = jax.make_jaxpr(one_step, return_shape=True)
    traced, progress = trace(shaped(group.numbers), problem, weights, t)
    return *found[0], traced, progress


def rows_at_once(group: Group) -> int:
    """How many rows' scores one run holds at a time."""
    layout = group.form.layout
    if layout is None:
        return 1
    whole = layout.padded_rows + layout.bytes // 200 if layout.sparse else layout.block_rows
    if group.batch_size is None or group.tolerances:
        return max(whole, group.batch_size or 0)
    return group.batch_size
