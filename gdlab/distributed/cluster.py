"""Joins the processes of a distributed command, and ends them all when one fails."""

import ctypes
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import jax

from gdlab.distributed import link
from gdlab.engine import hosts
from gdlab.errors import GradientMismatch, InputError, unknown_name
from gdlab.system import exits

OPTIONS = ("coordinator", "processes", "process_id")
SECONDS_TO_JOIN = 120
SECONDS_OF_SILENCE = 20
# The coordinator outlives a failure by this long, so that the others hear of it.
SECONDS_TO_TELL = 0.5
FAILURE = "gdlab/failure"
LOST = f"lost contact with another process, which has died or cannot be reached. {exits.CARRY_ON}"

_leaving = threading.RLock()
_c_handlers: list[Any] = []  # kept alive for as long as C may call them


@contextmanager
def joined(options: Mapping[str, Any]) -> Iterator[None]:
    """Inside, `hosts` and the devices span all processes. Any exception ends every one of them."""
    if not jax.distributed.is_initialized():
        _join(*_settings(options))
    hosts.work_together(link.StoreLink())
    if hosts.processes() > 1 and not _c_handlers:
        _on_abort(LOST)
    finished = threading.Event()
    listener = threading.Thread(target=_hear_of_failure, args=(finished,), daemon=True)
    listener.start()
    try:
        yield
        hosts.gather("finished", None)
    except BaseException as error:
        if hosts.processes() == 1:
            raise
        _fail_together(error)
    finally:
        finished.set()
        listener.join()
        hosts.work_together(None)


def _settings(options: Mapping[str, Any]) -> tuple[str, int, int]:
    for name in options.keys() - set(OPTIONS):
        raise InputError(unknown_name("option of `distributed`", name, OPTIONS))
    given = {**_from_slurm(), **options}
    if missing := [f"--{name.replace('_', '-')}" for name in OPTIONS if name not in given]:
        raise InputError(f"outside srun, --distributed needs {', '.join(missing)}.")
    address, processes, process_id = (given[name] for name in OPTIONS)
    host, _, port = str(address).rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise InputError(f"the coordinator is written HOST:PORT, not {address!r}.")
    if not (type(processes) is type(process_id) is int and 0 <= process_id < processes):
        problem = f"there is no process {process_id!r} among {processes!r}"
        raise InputError(f"{problem}. --process-id counts from 0.")
    return address, processes, process_id


def _from_slurm() -> dict[str, Any]:
    # JAX's own detection would not tell the address to listen on, and tries cloud services too.
    from jax._src.clusters import SlurmCluster as Slurm

    if not Slurm.is_env_present():
        return {}
    address = Slurm.get_coordinator_address(None, os.environ.get("JAX_COORDINATOR_PORT"))
    return dict(
        zip(OPTIONS, (address, Slurm.get_process_count(), Slurm.get_process_id()), strict=True)
    )


def _own_gpus(processes: int) -> list[int] | None:
    """Tasks that SLURM shows the same GPUs take one each. Any other takes all that it sees."""
    shares_node = processes > int(os.environ.get("SLURM_STEP_NUM_NODES", processes))
    several = "," in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    bound = "SLURM_GPUS_PER_TASK" in os.environ
    return [int(os.environ["SLURM_LOCALID"])] if shares_node and several and not bound else None


def _join(address: str, processes: int, process_id: int) -> None:
    if process_id == 0:
        _check_can_listen(address)
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    _on_abort(
        f"{processes} processes did not all meet at {address} within {SECONDS_TO_JOIN} seconds. "
        "Each needs the same coordinator, an address that all can reach, and an id of its own."
    )
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            _own_gpus(processes),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            initialization_timeout=SECONDS_TO_JOIN,
            heartbeat_timeout_seconds=SECONDS_OF_SILENCE,
        )
    except RuntimeError as error:
        if "before any JAX calls" not in str(error):
            raise
        raise InputError(
            "JAX has computed something already, so it is too late to join other processes. "
            "Make JAX arrays inside your functions, not when their file is imported."
        ) from None
    _on_abort(LOST)


def _check_can_listen(address: str) -> None:
    """JAX crashes on an address that it cannot have."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(f"process 0 cannot listen on {address}: {error.strerror}.") from None


def _on_abort(message: str) -> None:
    """JAX answers a lost process with abort() on a thread of its own, and offers no hook.

    A handler set through `signal` would run too late, so this one is called straight from C.
    """
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: _leave(exits.HOST_LOST, message))
    _c_handlers.append(handler)
    ctypes.CDLL(None).signal(int(signal.SIGABRT), handler)


def _hear_of_failure(finished: threading.Event) -> None:
    while hosts.processes() > 1 and not finished.wait(SECONDS_TO_TELL / 5):
        with suppress(jax.errors.JaxRuntimeError):  # no process has failed
            _leave(*json.loads(link.client().key_value_try_get(FAILURE)))


def _fail_together(error: BaseException) -> NoReturn:
    """The others may be waiting for this process inside compiled code, where nothing can raise."""
    status, message = exits.FAILED, str(error)
    if isinstance(error, KeyboardInterrupt):
        status, message = exits.INTERRUPTED, exits.INTERRUPTION
    elif isinstance(error, InputError):
        status = exits.BAD_INPUT
    elif any(word in message.lower() for word in ("gloo", "nccl", "coordination")):
        time.sleep(SECONDS_TO_TELL / 2)  # the other may have said why it left
        _leave(exits.HOST_LOST, LOST)
    elif not isinstance(error, GradientMismatch):
        traceback.print_exception(error)
        message = f"{type(error).__name__}: {error}"
    _leaving.acquire()
    with suppress(jax.errors.JaxRuntimeError):  # another has failed first
        told = f"process {hosts.index()}: {message}"
        link.client().key_value_set(FAILURE, json.dumps([status, told]))
    _leave(status, message)


def _leave(status: int, message: str) -> NoReturn:
    _leaving.acquire()
    print(exits.last_line(message), file=sys.stderr, flush=True)
    time.sleep(SECONDS_TO_TELL * hosts.leads())
    os._exit(status)
