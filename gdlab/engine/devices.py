"""Which devices there are, and how arrays get to them and back."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gdlab import words
from gdlab.engine import hosts, nans
from gdlab.engine.programs import Jit
from gdlab.errors import InputError
from gdlab.model import hints
from gdlab.system import forks
from gdlab.system.cores import cores

RUNS, ROWS = "runs", "rows"
CPU_MEMORY_FOR_RUNS = 512 << 20
UNKNOWN_CARD_BYTES = 8 << 30  # some of JAX's allocators state no limit
# Below this many multiplications in all, starting the GPU and compiling for it take longer than
# the CPU needs for the work; below this many in one step, launching the step's kernels does.
GPU_WORTHY_STUDY = 1e11
GPU_WORTHY_STEP = 1e6


@contextmanager
def numerics() -> Iterator[None]:
    """float64 where it is asked for, and true float32 products in place of a GPU's TF32."""
    forks.refuse_inherited_jax()
    _one_device_per_core()
    with jax.enable_x64(True), jax.default_matmul_precision("highest"), nans.held_back():
        yield


def _one_device_per_core() -> None:
    """XLA hardly spreads small operations over cores, but runs CPU devices side by side."""
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not forced:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # the host program has started the backend already
            jax.config.update("jax_num_cpu_devices", cores())


def choose_devices(wanted: str, step_work: float, total_work: float) -> tuple[Any, ...]:
    """The devices for `cpu`, `gpu` or `auto`, given the multiplications in a step and in all."""
    worthwhile = step_work >= GPU_WORTHY_STEP and total_work >= GPU_WORTHY_STUDY
    if wanted == "gpu" and not _devices("gpu"):
        raise InputError(
            "JAX finds no GPU here. Install gdlab's `cuda` extra on a machine that has one, or use "
            "`device: auto`.",
            "device",
        )
    gpus = _devices("gpu") if wanted == "gpu" or (wanted == "auto" and worthwhile) else ()
    return gpus or _devices("cpu")


def _devices(platform: str) -> tuple[Any, ...]:
    try:
        found = (
            jax.devices(platform) if hosts.processes() > 1 else jax.local_devices(None, platform)
        )
    except RuntimeError:
        if platform == "cpu":
            raise
        return ()
    return tuple(sorted(found, key=lambda device: device.process_index))


def describe_choice(wanted: str, devices: tuple[Any, ...]) -> str:
    """Which devices `choose_devices` took, and why."""
    on_cpu, count = devices[0].platform == "cpu", len(devices)
    which = words.count(count, "CPU device")
    which = which if on_cpu else f"{count} × {devices[0].device_kind}"
    which += f" in {hosts.processes()} processes" * (hosts.processes() > 1)
    if wanted != "auto":
        return f"{which}, as the config asks"
    if not on_cpu:
        return f"{which}, since the study is large enough to gain from a GPU"
    if _devices("gpu"):
        return f"{which}, since the study or its steps are too small to gain from the GPU"
    return f"{which}, since JAX finds no GPU"


def memory_for_runs(devices: tuple[Any, ...], data_bytes: int) -> int:
    """The bytes that the runs on one device may take."""
    if devices[0].platform == "cpu":
        return CPU_MEMORY_FOR_RUNS // max(len(devices) // hosts.processes(), 1)
    limit = _card_bytes(devices)
    held = data_bytes if data_bytes < limit else data_bytes // len(devices)  # or it is refused
    return max((limit - held) // 2, limit // 50)


@lru_cache(maxsize=8)
def _card_bytes(devices: tuple[Any, ...]) -> int:
    """The smallest card's, so that all processes cut a sweep alike."""
    stats = [each.memory_stats() or {} for each in _own(devices)]
    own = min((each.get("bytes_limit", UNKNOWN_CARD_BYTES) for each in stats), default=1 << 62)
    return min(hosts.gather("memory", own))


def _own(devices: Iterable[Any]) -> list[Any]:
    return [each for each in devices if each.process_index == jax.process_index()]


@dataclass(frozen=True)
class Placement:
    """Devices that share out either a tile's streams or the rows of its data."""

    devices: tuple[Any, ...]
    splits_rows: bool = False
    stacked: bool = False  # whether each stream has data of its own

    @cached_property
    def mesh(self) -> Mesh:
        shape = (1, -1) if self.splits_rows else (-1, 1)
        devices: Sequence[Any] = self.devices
        if len(devices) == 1 and not _own(devices):  # each process does such work for itself
            devices = jax.local_devices(backend=devices[0].platform)[:1]
        return Mesh(np.reshape(devices, shape), (RUNS, ROWS))

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def axis(self) -> str | None:
        return ROWS if self.splits_rows else None

    def data_specs(self, data: Any) -> Any:
        axis = RUNS if self.stacked else self.axis
        return jax.tree.map(lambda x: PartitionSpec(axis) if x.ndim else PartitionSpec(), data)

    def put_data(self, data: Any, in_parts: bool = False) -> Any:
        """With `in_parts`, the arrays hold only the rows of this process's devices."""
        specs = self.data_specs(data)
        if in_parts:
            return jax.tree.map(self._put_part, data, specs)
        self._check_fits(sum(x.nbytes for x in jax.tree.leaves(data)))
        return jax.tree.map(self._put, data, specs)

    def put_streams(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self._put(x, PartitionSpec(RUNS)), tree)

    def _put(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    def _put_part(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        if not array.ndim:
            return self._put(array, spec)
        own = _own(self.devices)
        self._check_fits(array.nbytes // len(own) * len(self.devices))
        shards = jax.device_put(np.split(array, len(own)), own)
        shape = len(shards[0]) * len(self.devices), *array.shape[1:]
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)

    def _check_fits(self, data_bytes: int) -> None:
        if self.platform == "cpu":
            return
        held = data_bytes // (len(self.devices) if self.splits_rows or self.stacked else 1)
        if held > (limit := _card_bytes(self.devices)):
            raise InputError(
                f"the data needs {held / 1e9:.1f} GB on each GPU, and JAX has {limit / 1e9:.1f} GB "
                "of each. Methods without batches share its rows out over several GPUs; "
                "otherwise try `dtype: float32` or `device: cpu`.",
                "device",
            )

    def spread(
        self, function: Callable[..., Any], cpu_options: Mapping[str, Any] | None = None
    ) -> Jit:
        """Compiles function(data, what all streams share, what each stream has) for the devices.

        A fourth argument is each stream's too, and is used up: the results take its memory.
        `cpu_options` are XLA's, and a GPU ignores them. The default suits large operations.
        """
        on_cpu = self.platform == "cpu"

        def on_each_device(data: Any, shared: Any, *streams: Any) -> Any:
            specs = self.data_specs(data), PartitionSpec(), *[PartitionSpec(RUNS)] * len(streams)
            # A CPU's products have full precision anyway; asking for it stops XLA vectorising them.
            precision = None if on_cpu else "highest"
            with hints.FOR_CPU(on_cpu), jax.default_matmul_precision(precision):
                return jax.shard_map(
                    function, mesh=self.mesh, in_specs=specs, out_specs=specs[2], check_vma=False
                )(data, shared, *streams)

        options = hints.cpu_options(False, 0) if cpu_options is None else dict(cpu_options)
        return Jit(on_each_device, options=options if on_cpu else {}, kept=3)


def fetch(tree: Any) -> Any:
    """Host copies of device arrays, whole on every process."""
    if hosts.processes() == 1:
        return jax.device_get(tree)
    return jax.tree.map(_fetched, tree)


def _fetched(array: Any) -> np.ndarray:
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(array, tiled=True)
    return np.asarray(array)
