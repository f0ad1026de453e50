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
# The setting is the whole process's: the first holder makes it, and the last undoes it.
_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@cache
def _libraries(with_scipys: bool) -> ThreadpoolController:
    """Finding them takes milliseconds. SciPy's, which XLA calls, is loaded late."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _holders
    with _lock:
        if not _holders:
            libraries = _libraries("scipy.linalg" in sys.modules)
            _limit.enter_context(libraries.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def blas_threads_for(multiplications: float) -> AbstractContextManager[None]:
    return nullcontext() if multiplications >= FEWEST_THREADED else one_blas_thread()
