"""Compiles programs on another thread, before they are needed.

Tracing holds Python's lock and compiling does not, so one program's tracing hides another's
compiling. Nothing is handed back: a `Jit` keeps the result.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any

from gdlab.engine import hosts
from gdlab.engine.devices import numerics
from gdlab.engine.programs import Jit


@lru_cache(maxsize=512)
def _work_on(key: Hashable) -> list[Future[None]]:
    return []


def compile_ahead(key: Hashable, calls: Callable[[], list[tuple[Any, ...]]]) -> Callable[[], Any]:
    """Starts on each (`Jit`, *arguments), once for a key. Returns a function that waits.

    An error is left for the real call to raise.
    """
    work = _work_on(key)
    if not work and hosts.processes() == 1:
        pool = ThreadPoolExecutor(1)
        work += [pool.submit(_compile, *call) for call in calls()]
        pool.shutdown(wait=False)
    return lambda: wait(work)


def _compile(function: Jit, *arguments: Any) -> None:
    with numerics():
        function.compiled_for(*arguments)
