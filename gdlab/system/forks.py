"""Notices a fork of a process that has started JAX, whose threads the child does not get."""

import os
import sys

_inherited_jax = False


def refuse_inherited_jax() -> None:
    if _inherited_jax:
        raise RuntimeError(
            "this process was forked from one that had started JAX, so training would wait for "
            'ever. Start it with "spawn", as in multiprocessing.get_context("spawn").Pool().'
        )


def _in_the_child() -> None:
    global _inherited_jax
    # JAX has no public way to ask, and its private one takes a lock that may be held for ever.
    _inherited_jax = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_the_child)
