"""Joins the processes of a distributed command."""

import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

from gdlab.distributed import failures, link
from gdlab.engine import hosts
from gdlab.errors import InputError, unknown_name
from gdlab.system import exits

OPTIONS = ("coordinator", "processes", "process_id")
SECONDS_TO_JOIN = 120
SECONDS_OF_SILENCE = 20


@contextmanager
def joined(options: Mapping[str, Any]) -> Iterator[None]:
    """Inside, `hosts` and the devices span all processes. Any exception ends every one of them."""
    if not jax.distributed.is_initialized():
        _join(*_settings(options))
    hosts.work_together(link.StoreLink())
    watch = failures.Watch() if hosts.processes() > 1 else None
    try:
        yield
        hosts.gather("finished", None)
    except BaseException as error:
        if watch is None:
            raise
        watch.fail(error)
    finally:
        if watch is not None:
            watch.finish()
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
    if backends_are_initialized():
        raise InputError(
            "JAX has computed something already, so it is too late to join other processes. "
            "Make JAX arrays inside your functions, not when their file is imported."
        )
    if process_id == 0:
        _check_can_listen(address)
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    # Otherwise JAX aborts every process when one is lost, before any can say why.
    jax.config.update("jax_enable_recoverability", True)
    message = (
        f"{processes} processes did not all meet at {address} within {SECONDS_TO_JOIN} seconds. "
        "Each needs the same coordinator, an address that all can reach, and an id of its own."
    )
    impatience = threading.Timer(SECONDS_TO_JOIN, failures.leave, (exits.HOST_LOST, message))
    impatience.start()
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            _own_gpus(processes),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            initialization_timeout=2 * SECONDS_TO_JOIN + 60,
            heartbeat_timeout_seconds=SECONDS_OF_SILENCE,
        )
        link.StoreLink().exchange(b"")  # waits until all have joined
    finally:
        impatience.cancel()


def _check_can_listen(address: str) -> None:
    """JAX crashes on an address that it cannot have."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(f"process 0 cannot listen on {address}: {error.strerror}.") from None
