"""The changes to what a config computes, each of which renames the runs that it affects.

A revision is part of a run's `source`, and so of its id. A folder's runs from before the change
are then kept as earlier ones, and never reused. Every other run keeps its id.
"""

# Raise a built-in method's number when its iterates change by more than rounding.
METHOD_REVISIONS: dict[str, int] = {}

# These words are hashed into ids, so rewording one renames runs.
WEIGHTED_PENALTY = "a penalty's formula counts a weighted row as its repeats"
PRECONDITIONED = "the solver is preconditioned"


def of_builtin(name: str) -> list[str]:
    return [f"{name} {METHOD_REVISIONS[name]}"] if name in METHOD_REVISIONS else []
