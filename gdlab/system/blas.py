"""Holds BLAS to one thread.

After a call, its threads spin for a tenth of a second, and keep XLA's devices off their cores.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

FEWEST_THREADED = 1e9  # multiplications
# The setting is the whole process's, and only the thread that made it can undo it. So one thread
# holds it at a time, and the others make do with that.
_held = threading.Lock()


@cache
def _libraries(with_scipys: bool) -> ThreadpoolController:
    """Finding them takes milliseconds. SciPy's, which XLA calls, is loaded late."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with ExitStack() as undo:
        if _held.acquire(blocking=False):
            undo.callback(_held.release)
            libraries = _libraries("scipy.linalg" in sys.modules)
            undo.enter_context(libraries.limit(limits=1, user_api="blas"))
        yield


def blas_threads_for(multiplications: float) -> AbstractContextManager[None]:
    return nullcontext() if multiplications >= FEWEST_THREADED else one_blas_thread()
