"""Assertions for your own tests."""

from collections.abc import Callable
from typing import Any

from gdlab.check.contract import assert_method as assert_method
from gdlab.verify.gradient import check_gradient


def assert_gradient(
    f: Callable[[Any], Any], grad: Callable[[Any], Any] | None = None, x: Any = None
) -> None:
    """`gdlab.check_gradient`, raising an AssertionError with its diagnosis if the check fails.

    Its arguments are `check_gradient`'s.

    >>> assert_gradient(lambda w: (w**2).sum(), lambda w: 2 * w, jax.numpy.ones(3))
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check_gradient(f, grad, x)
    if not report.ok:
        raise AssertionError(report.diagnosis)
