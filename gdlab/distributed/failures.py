"""Ends every process of a distributed command when one of them fails or is lost.

The others may be waiting for it inside compiled code, where nothing can raise. So a thread in each
process keeps watch, and ends its own process.
"""

import json
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from itertools import count
from typing import NoReturn

from jax.errors import JaxRuntimeError

from gdlab.distributed.link import client
from gdlab.engine import hosts
from gdlab.errors import GradientMismatch, InputError
from gdlab.system import exits

# The coordinator outlives a failure by this long, so that the others hear of it.
SECONDS_TO_TELL = 0.5
SECONDS_BETWEEN_LOOKS = SECONDS_TO_TELL / 5
FAILURE, LAST_ROLL_CALL = "gdlab/failure", "gdlab/last roll call"
LOST = f"lost contact with another process, which has died or cannot be reached. {exits.CARRY_ON}"

_leaving = threading.RLock()
_roll_calls = count()


class Watch:
    """Listens for a failure that another process reports, and calls the roll."""

    def __init__(self) -> None:
        self._finished, self._all_present = threading.Event(), threading.Semaphore(0)
        self._threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._listen, self._call_roll)
        ]
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """All processes call this once their work is done."""
        self._finished.set()
        for thread in self._threads:
            thread.join()

    def fail(self, error: BaseException) -> NoReturn:
        """Tells the others of this error, and ends this process."""
        status, message = exits.FAILED, str(error)
        if isinstance(error, KeyboardInterrupt):
            status, message = exits.INTERRUPTED, exits.INTERRUPTION
        elif isinstance(error, InputError):
            status = exits.BAD_INPUT
        elif not isinstance(error, GradientMismatch):
            self._wait_until_all_answer()  # if another is gone, that is the error's cause
            traceback.print_exception(error)
            message = f"{type(error).__name__}: {error}"
        _tell_and_leave(status, message, f"process {hosts.index()}: {message}")

    def _wait_until_all_answer(self) -> None:
        while self._all_present.acquire(blocking=False):
            pass
        # The roll call that is under way may have had its answers before the error.
        for _ in range(2):
            self._all_present.acquire()

    def _listen(self) -> None:
        while not self._finished.wait(SECONDS_BETWEEN_LOOKS):
            if (told := _look_up(FAILURE)) is not None:
                leave(*json.loads(told))

    def _call_roll(self) -> None:
        """A roll call waits for every process whose heartbeat the coordinator still hears."""
        everyone = list(range(hosts.processes()))
        for number in _roll_calls:
            if self._finished.wait(SECONDS_BETWEEN_LOOKS) and hosts.leads():
                client().key_value_set(LAST_ROLL_CALL, str(number), allow_overwrite=True)
            present = []
            with suppress(JaxRuntimeError):  # the coordinator itself is lost
                present = client().get_live_nodes(everyone)
            if len(present) < len(everyone):
                _tell_and_leave(exits.HOST_LOST, LOST, LOST)
            self._all_present.release()
            if _look_up(LAST_ROLL_CALL) == str(number):
                return


def _look_up(key: str) -> str | None:
    with suppress(JaxRuntimeError):  # no process has set it
        return client().key_value_try_get(key)
    return None


def _tell_and_leave(status: int, message: str, to_others: str) -> NoReturn:
    _leaving.acquire()
    with suppress(JaxRuntimeError):  # another has failed first
        client().key_value_set(FAILURE, json.dumps([status, to_others]))
    leave(status, message)


def leave(status: int, message: str) -> NoReturn:
    _leaving.acquire()
    print(exits.last_line(message), file=sys.stderr, flush=True)
    time.sleep(SECONDS_TO_TELL * hosts.leads())
    os._exit(status)
