"""Every hint and option that gdlab gives XLA. None of them changes what is computed.

Most make XLA's CPU backend compile a loop whole, to machine code. Otherwise its runtime dispatches
each operation of each iteration at some 20 ns apiece, which is more than a small step's arithmetic.

XLA promises to keep none of them. So they are off on a JAX that is newer than any tested, and
GDLAB_XLA_HINTS=0 or 1 turns them off or on.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

# What such a kernel can hold. It cannot call a library, so a sort is out.
PLAIN_OPERATIONS = frozenset(
    """
    abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp concatenate
    cond convert_element_type copy cos custom_jvp_call custom_vmap_call div dot_general
    dynamic_slice dynamic_update_slice eq exp expm1 floor gather ge gt integer_pow iota is_finite
    jit le log log1p logistic lt max min mul ne neg not optimization_barrier or pow random_bits
    random_fold_in random_seed random_split random_unwrap random_wrap reduce_and reduce_max
    reduce_min reduce_or reduce_sum rem reshape rsqrt scan select_n shift_left shift_right_logical
    sign slice split sqrt square squeeze stop_gradient sub tanh threefry2x32 transpose unstack while
    xla_metadata_value xor
    """.split()  # noqa: SIM905
)
# Past this many multiplications, a product of two matrices is faster in a library.
LARGEST_PRODUCT = 1 << 14
SMALL_CONSTANT = 64
# At its highest level XLA unrolls a loop over the runs, which past this many is slower.
MOST_UNROLLED_RUNS = 16
NEWEST_TESTED_JAX = 0, 12
# From 0.12 on, XLA finds most small loops by itself.
NEEDS_HINT = jax.__version_info__ < (0, 12)
# Whether the code being traced is for a CPU. Another compiler is not given its hints.
# JAX keeps its traces under each value apart, which it would not for a plain variable.
FOR_CPU = jax.make_user_context(True)
# Whether that code is a whole program of gdlab's. In a user's program XLA may fold or drop a
# kernel's parameters, and then aborts the process, so no kernel is forced there.
OWN_PROGRAM = jax.make_user_context(False)


def _wanted() -> bool:
    if choice := os.environ.get("GDLAB_XLA_HINTS"):
        return choice.strip().lower() not in ("0", "false", "no", "off")
    return jax.__version_info__[:2] <= NEWEST_TESTED_JAX


# The switch. Inside `with HINTED(False)`, code traces to plain JAX.
HINTED = jax.make_user_context(_wanted())


def hinting_cpu() -> bool:
    return HINTED.value and FOR_CPU.value


def kernel_loop(
    start: Any,
    stop: Any,
    body: Callable[[Array, Any], Any],
    first: Any,
    scatters: bool = False,
    loop: Callable[..., Any] = lax.fori_loop,
) -> Any:
    """`lax.fori_loop` or a `loop` like it, as one kernel if the body is plain enough.

    With `scatters` those count as plain, which needs the `cpu_options` of small steps.
    """
    if not hinting_cpu() or (NEEDS_HINT and not OWN_PROGRAM.value):
        return loop(start, stop, body, first)
    if not NEEDS_HINT:
        return loop(start, stop, partial(as_one_call, body), first)
    traced, shapes = jax.make_jaxpr(
        lambda start, stop, first: loop(start, stop, body, first), return_shape=True
    )(start, stop, first)

    known = {i: x for i, x in enumerate(traced.consts) if not isinstance(x, jax.core.Tracer)}
    unknown = {i: x for i, x in enumerate(traced.consts) if i not in known}

    def plain(unknown: dict[int, Array], *arguments: Any) -> list[Array]:
        captured = [x for _, x in sorted((known | unknown).items())]
        return core.jaxpr_as_fun(core.ClosedJaxpr(traced.jaxpr, captured))(*arguments)

    run: Any = plain
    numeric = all(_is_numeric(x.aval) for x in (*traced.jaxpr.constvars, *traced.jaxpr.invars))
    if numeric and all(_is_plain(each, scatters) for each in equations(traced.jaxpr)):
        # Differentiating the kernel would give it parameters that it does not use.
        run = jax.custom_jvp(partial(_as_kernel, plain))
        run.defjvp(partial(jax.jvp, plain))
    results = run(unknown, *map(jnp.asarray, jax.tree.leaves((start, stop, first))))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def as_one_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """function(*arguments), which JAX 0.12 sees as one operation.

    It leaves a loop to the runtime if two operations on large arrays could run side by side.
    """
    if NEEDS_HINT or not hinting_cpu():
        return function(*arguments)
    (head, *others), structure = jax.tree.flatten(jax.jit(function)(*arguments))
    return jax.tree.unflatten(structure, [set_xla_metadata(head, inlineable="false"), *others])


def _as_kernel(plain: Callable[..., Any], captured: dict[int, Array], *arguments: Array) -> Any:
    """XLA aborts on a kernel that has an unused parameter, so this keeps each one in use."""

    def loop(captured: dict[int, Array], start: Array, stop: Array, *first: Array) -> list[Array]:
        # The loop waits for them all, and a result depends on them even if it is optimised away.
        no = never(*captured.values(), start, stop)
        head, *others = plain(captured, start + no, stop, *first)
        origin = (0,) * head.ndim
        corner = lax.dynamic_slice(head, origin, (1,) * head.ndim)
        corner = jnp.where(no, jnp.ones_like(corner), corner)
        return [lax.dynamic_update_slice(head, corner, origin), *others]

    # XLA would fold a small constant into the kernel.
    no = never(*captured.values(), *arguments[2:])
    hidden = (x + no if x.size <= SMALL_CONSTANT else x for x in arguments)
    head, *others = jax.jit(loop)(captured, *hidden)
    # Tagging one result tags the call that made it.
    return [set_xla_metadata(head, xla_cpu_small_call="true", inlineable="false"), *others]


def at(array: Array, i: Array) -> Array:
    """array[i], without the test for a negative index."""
    return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)


def slice_of(array: Array, start: Array, length: int, axis: int = 0) -> Array:
    """array[start : start + length], of an array that may be large, inside a kernel."""
    take = partial(lax.dynamic_slice_in_dim, slice_size=length, axis=axis)
    return as_one_call(take, array, start.astype(jnp.uint32))


def put(array: Array, i: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, i, 0, allow_negative_indices=False)


def cpu_options(small_steps: bool, sparse_runs: int, sums_rows: bool = False) -> dict[str, Any]:
    """What to ask of XLA's CPU compiler.

    `sparse_runs` is how many share each sparse batch. `sums_rows` says that a step may add up
    dense rows itself, as a user's method with a table does.
    """
    if not HINTED.value:
        return {}
    # To hand a sum to YNNPACK, XLA first writes out every gather in full. Its products of matrices
    # are faster than XLA's own, but no kernel can call them.
    libraries = "" if small_steps else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    if libraries and sums_rows and not NEEDS_HINT:
        libraries += ",LIBRARY_FUSION_TYPE_REDUCE"  # twice as fast for such a step, from 0.12 on
    options: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": libraries}
    # XLA stops at 256 bits even where the processor has more. One that has not ignores this.
    options["xla_cpu_prefer_vector_width"] = 512
    if small_steps:
        # An operation that is shared among threads, however seldom it runs, breaks a kernel up.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if small_steps and NEEDS_HINT:
        # Without its newer emitters XLA turns each scatter into a loop, which a kernel can hold.
        options["xla_cpu_use_fusion_emitters"] = False
    if small_steps and sparse_runs > MOST_UNROLLED_RUNS:
        options["xla_backend_optimization_level"] = 2
    return options


def unfused(function: Callable[[], Any], no: Array) -> Any:
    """function(), which XLA must compute once and here. `no` is a result of `never`."""
    if not HINTED.value:
        return function()
    function = jax.jit(function)  # traced once, for both the shapes and the branch
    zeros = partial(jax.tree.map, lambda x: jnp.zeros(x.shape, x.dtype), function.eval_shape())
    return lax.cond(no, zeros, function)


def always_unfused(function: Callable[[], Any], no: Array) -> Any:
    """`unfused`, also in the trace that derivatives come from, which has no other hint."""
    with HINTED(_wanted()):
        return unfused(function, no)


def computed_once(array: Array) -> Array:
    """The array, which XLA would otherwise compute anew inside each operation that reads it."""
    return lax.optimization_barrier(array) if HINTED.value else array


def in_place_if(condition: Array, update: Callable[[Any], Any], state: Any) -> Any:
    """update(state) if the condition holds, or else the state, which a `cond` would copy."""
    if not HINTED.value:
        return lax.cond(condition, update, lambda state: state, state)

    def shaped(flat: Any) -> Any:
        return jax.tree.map(lambda x, like: x.reshape(jnp.shape(like)), flat, state)

    def once(i: Array, flat: Any) -> Any:
        # XLA would lift parts of the update out of the loop, and so always compute them.
        return unfused(lambda: jax.tree.map(jnp.ravel, update(shaped(flat))), never(i))

    # XLA could give a matrix's entries another order in the loop, and convert them at every call.
    first = jax.tree.map(jnp.ravel, state)
    loop = partial(lax.fori_loop, 0, condition.astype(jnp.int32), once)
    return shaped(as_one_call(loop, first))


def never(*arrays: Array) -> Array:
    """False, though XLA cannot tell, and so must have these arrays before it goes on."""
    corners = [x[(0,) * x.ndim].astype(jnp.float32) for x in arrays]
    return reduce(jnp.logical_or, [(x < 0) & (x > 0) for x in corners])


def _is_numeric(value: Any) -> bool:
    return value.size > 0 and str(value.dtype).rstrip("3264") in ("float", "int", "uint", "bool")


def equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations(inner)


def _is_plain(equation: Any, scatters: bool) -> bool:
    if equation.primitive.name.startswith("scatter"):  # XLA makes one window a plain update
        return scatters or prod(equation.invars[1].aval.shape[:-1]) == 1
    if equation.primitive.name != "dot_general":
        return equation.primitive.name in PLAIN_OPERATIONS
    left, right, result = (each.aval.size for each in (*equation.invars, *equation.outvars))
    (summed, _), _ = equation.params["dimension_numbers"]
    work = result * prod(equation.invars[0].aval.shape[axis] for axis in summed)
    return work <= max(LARGEST_PRODUCT, left, right, result)
