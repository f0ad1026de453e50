"""The changes to what a config computes, each of which renames the runs that it affects.

A revision is part of a run's `source`, and so of its id. A folder's runs from before the change
are then kept as earlier ones, and never reused. Every other run keeps its id.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # optax is slow to import
    from gdlab.methods.from_optax import Needs

# Raise a built-in method's number when its iterates change by more than rounding.
METHOD_REVISIONS: dict[str, int] = {}

# These words are hashed into ids, so rewording one renames runs.
WEIGHTED_PENALTY = "a penalty's formula counts a weighted row as its repeats"
PRECONDITIONED = "the solver is preconditioned"
AVOIDS_ZERO = "a loss whose slope is wrong at a score of 0 is taken just beside it"


def of_builtin(name: str) -> list[str]:
    return [f"{name} {METHOD_REVISIONS[name]}"] if name in METHOD_REVISIONS else []


def of_optax(needs: "Needs") -> list[str]:
    affected = {
        "optax gets each row's gradient": needs.each_row,
        "optax's keys follow the seed": needs.seed,
        "a wrapped schedule-free optimiser reports its average": needs.wrapped_average,
    }
    return [revision for revision, applies in affected.items() if applies]
