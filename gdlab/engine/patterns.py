"""Finds the equations of a traced function that `rewriting` changes."""

from typing import Any

import jax
from jax.extend import core

from gdlab.model.hints import FOR_CPU, equations

# The place of the new values among each update's operands.
NEW_VALUES = {"dynamic_update_slice": 1} | {
    f"scatter{kind}": 2 for kind in ("", "-add", "-sub", "-mul", "-min", "-max")
}
LAPACK = frozenset(
    """
    cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr schur svd qr
    triangular_solve tridiagonal tridiagonal_solve
    """.split()  # noqa: SIM905
)
# Calls that their bodies can replace, since nothing differentiates a rewritten function.
CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
# With fewer entries, an array is copied, and a branch computed for all runs, at next to no cost.
SMALLEST_TABLE = 32
SMALLEST_COSTLY = 512


def opened(traced: Any) -> Any:
    """The jaxpr itself. Before JAX 0.12, one with its constants is another type."""
    return getattr(traced, "jaxpr", traced)


def body_of_call(equation: Any) -> Any:
    if equation.primitive.name not in CALLS:
        return None
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def tables(jaxpr: Any) -> set[Any]:
    return {each.invars[i] for each in jaxpr.eqns for i in updated_operands(each)}


def updated_operands(equation: Any) -> list[int]:
    """The places of the large arrays whose memory the equation's results could take over."""
    if (body := body_of_call(equation)) is not None:
        inner = tables(opened(body))
        places = [i for i, each in enumerate(opened(body).invars) if each in inner]
    elif is_costly_branch(equation) and (side := costly_side(equation)) is not None:
        cheap = opened(equation.params["branches"][1 - side])
        places = [1 + i for i, x in enumerate(cheap.invars) if any(x is y for y in cheap.outvars)]
    else:
        places = [0] if equation.primitive.name in NEW_VALUES else []
    return [i for i in places if _entries(equation.invars[i]) >= SMALLEST_TABLE]


def gives_little(equation: Any) -> bool:
    """Whether its results are far smaller than its largest operand, as a table's rows are."""
    largest, results = max(map(_entries, equation.invars)), list(map(_entries, equation.outvars))
    return min(results, default=0) > 0 and sum(results) <= largest // 4 and not equation.effects


def smallest_operand(equation: Any) -> int:
    return min((size, i) for i, size in enumerate(map(_entries, equation.invars)) if size)[1]


def changes_within(equation: Any) -> bool:
    if equation.primitive.name == "custom_vmap_call":  # its author has said how to batch it
        return False
    return any(
        calls_lapack(inner) or is_costly_branch(inner) or changes_within(inner)
        for body in jax.tree.leaves(equation.params)
        for inner in getattr(body, "eqns", ())
    )


def calls_lapack(equation: Any) -> bool:
    return equation.primitive.name in LAPACK and FOR_CPU.value


def is_costly_branch(equation: Any) -> bool:
    # A branch on the platform is chosen when compiling.
    if equation.primitive.name != "cond" or equation.params.get("branches_platforms"):
        return False
    return any(map(_is_costly, equation.params["branches"]))


def costly_side(equation: Any) -> int | None:
    """Which of two branches is costly, if only one is and the other has no effects."""
    branches = equation.params["branches"]
    costly = [_is_costly(each) or bool(each.effects) for each in branches]
    return costly.index(True) if sorted(costly) == [False, True] else None


def _is_costly(branch: Any) -> bool:
    return any(
        inner.primitive.name in {"while", "scan", *LAPACK}
        or any(_entries(each) >= SMALLEST_COSTLY for each in inner.invars)
        for inner in equations(branch)
    )


def _entries(atom: Any) -> int:
    """0 for what is not a variable that holds numbers, such as a literal or a random key."""
    if isinstance(atom, core.Literal) or not hasattr(atom.aval, "dtype"):
        return 0
    return 0 if jax.dtypes.issubdtype(atom.aval.dtype, jax.dtypes.extended) else atom.aval.size
