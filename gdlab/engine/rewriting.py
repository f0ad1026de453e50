"""Rewrites what a function of one run traces to, where XLA or vmap would make it slow or hang.

The results stay the same. Three things change:

- A table, which is a large array that a step changes in few places or seldom, is not copied.
- A costly branch is computed only for the runs that take it.
- On a CPU, LAPACK gets one matrix at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core, source_info_util

from gdlab.engine import patterns
from gdlab.model.batching import any_run, matrices_in_turn, switch_by_run, update_if_any
from gdlab.model.hints import never, unfused


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        # JAX keeps a function's traces for as long as the function lives, so each gets a new one.
        traced, shapes = jax.make_jaxpr(partial(function), return_shape=True)(*arguments)
        results = _evaluate(traced, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


@dataclass(eq=False)
class _Value:
    array: Any = None  # None until its equation has run
    reads: list[Array] | None = None  # for a table, what has been read from it so far


class _Pending(NamedTuple):
    equation: Any
    operands: list[_Value]
    results: list[_Value]


def _evaluate(traced: Any, *arrays: Any) -> list[Any]:
    """Runs the equations in order, but for updates of tables and what needs them, which go last."""
    postponed: list[_Pending] = []
    results = _walk(traced, [_Value(array) for array in arrays], postponed)
    for pending in postponed:
        _run(*pending)
    return [each.array for each in results]


def _walk(traced: Any, arguments: Sequence[_Value], postponed: list[_Pending]) -> list[_Value]:
    jaxpr = patterns.opened(traced)
    values: dict[Any, _Value] = {}
    tables = patterns.tables(jaxpr)

    def name(variables: Sequence[Any], named: Sequence[_Value]) -> None:
        for variable, value in zip(variables, named, strict=True):
            values[variable] = value
            if variable in tables and value.reads is None:
                value.reads = []

    def look_up(atoms: Sequence[Any]) -> list[_Value]:
        return [_Value(x.val) if isinstance(x, core.Literal) else values[x] for x in atoms]

    name(jaxpr.invars, arguments)
    name(jaxpr.constvars, [_Value(array) for array in getattr(traced, "consts", ())])
    for equation in jaxpr.eqns:
        operands, updates = look_up(equation.invars), patterns.updated_operands(equation)
        body = patterns.body_of_call(equation)
        if body is not None and (updates or patterns.changes_within(equation)):
            name(equation.outvars, _walk(body, operands, postponed))
            continue
        pending = _Pending(equation, operands, [_Value() for _ in equation.outvars])
        name(equation.outvars, pending.results)
        if updates or any(each.array is None for each in operands):
            postponed.append(pending)
        else:
            _run(*pending)
    return look_up(jaxpr.outvars)


def _run(equation: Any, operands: list[_Value], results: list[_Value]) -> None:
    """XLA copies a table unless its update waits for every read, and no read can be moved."""
    arrays, operation = [each.array for each in operands], _operation(equation)
    updated = [operands[i] for i in patterns.updated_operands(equation)]
    read = [each for each in operands if each.reads is not None and each not in updated]
    with source_info_util.user_context(equation.source_info.traceback), equation.ctx.manager:
        if earlier := [array for table in updated for array in table.reads or ()]:
            place = patterns.NEW_VALUES.get(equation.primitive.name, 0)  # or a branch's index
            arrays[place] = jnp.where(never(*earlier), jnp.zeros_like(arrays[place]), arrays[place])
        if read and not updated and patterns.gives_little(equation):
            smallest = arrays[patterns.smallest_operand(equation)]
            found = unfused(partial(operation, *arrays), any_run(never(jnp.asarray(smallest))))
            for table in read:
                table.reads = [*(table.reads or ()), *found]
        else:
            found = operation(*arrays)
    for result, array in zip(results, found, strict=True):
        result.array = array


def _operation(equation: Any) -> Callable[..., list[Any]]:
    primitive, parameters = equation.primitive, equation.params
    if patterns.is_costly_branch(equation):
        branches = [partial(_evaluate, each) for each in parameters["branches"]]
        if patterns.updated_operands(equation):
            return partial(_seldom, branches, patterns.costly_side(equation))
        return switch_by_run(branches)
    if patterns.changes_within(equation):
        parameters = jax.tree.map(_retraced, parameters)

    def bind(*arrays: Any) -> list[Any]:
        found = primitive.bind(*arrays, **primitive.get_bind_params(parameters))
        return list(found) if primitive.multiple_results else [found]

    return matrices_in_turn(bind) if patterns.calls_lapack(equation) else bind


def _seldom(branches: Sequence[Any], costly: Any, index: Array, *operands: Any) -> Any:
    """A choice of two branches, of which the cheap one returns some operands as they are."""
    usual = branches[1 - costly](*operands)
    # XLA would copy an array that the update gets both as its state and beside it.
    places = {id(result): place for place, result in enumerate(usual)}
    returned = [places.get(id(each)) for each in operands]
    others = [None if id(each) in places else each for each in operands]

    def chosen(state: list[Array], more: Any) -> list[Array]:
        index, others = more
        own = (x if at is None else state[at] for x, at in zip(others, returned, strict=True))
        return switch_by_run(branches)(index, *own)

    return update_if_any(index == costly, chosen, usual, (index, others), axis=0)


def _retraced(parameter: Any) -> Any:
    """The rewritten body of a loop or the like. Any other parameter stays as it is."""
    if not isinstance(parameter, core.ClosedJaxpr):
        return parameter
    return jax.make_jaxpr(partial(_evaluate, parameter))(*parameter.in_avals)
