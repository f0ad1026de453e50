"""Which devices there are, and how arrays get to them and back."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gdlab.engine.cache import compile_cache
from gdlab.errors import InputError

RUNS, ROWS = "runs", "rows"
CPU_MEMORY_FOR_RUNS = 512 << 20
# Below this many multiplications in all, starting the GPU and compiling for it take longer than
# the CPU needs for the work; below this many in one step, launching the step's kernels does.
GPU_WORTHY_STUDY = 1e11
GPU_WORTHY_STEP = 1e6


@contextmanager
def numerics() -> Iterator[None]:
    """float64 where it is asked for, and true float32 products in place of a GPU's TF32."""
    _one_device_per_core()
    with jax.enable_x64(True), jax.default_matmul_precision("highest"), compile_cache():
        yield


def _one_device_per_core() -> None:
    """XLA hardly spreads small operations over cores, but runs CPU devices side by side."""
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.jax_num_cpu_devices < 0 and not forced:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # the host program has started the backend already
            jax.config.update("jax_num_cpu_devices", _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_devices(wanted: str, step_work: float, total_work: float) -> tuple[Any, ...]:
    """The devices for `cpu`, `gpu` or `auto`, given the multiplications in a step and in all."""
    worthwhile = step_work >= GPU_WORTHY_STEP and total_work >= GPU_WORTHY_STUDY
    if wanted == "gpu" or (wanted == "auto" and worthwhile):
        try:
            return tuple(jax.devices("gpu"))
        except RuntimeError:
            if wanted == "gpu":
                raise InputError(
                    "JAX finds no GPU here. Install gdlab's `cuda` extra on a machine that has "
                    "one, or use `device: auto`.",
                    "device",
                ) from None
    return tuple(jax.devices("cpu"))


def memory_for_runs(devices: tuple[Any, ...], data_bytes: int) -> int:
    """The bytes that the runs on one device may take."""
    if devices[0].platform == "cpu":
        return CPU_MEMORY_FOR_RUNS // len(devices)
    limit = jax.local_devices(backend="gpu")[0].memory_stats()["bytes_limit"]
    return max((limit - data_bytes) // 2, limit // 20)


@dataclass(frozen=True)
class Placement:
    """Devices that share out either a tile's streams or the rows of its data."""

    devices: tuple[Any, ...]
    splits_rows: bool = False
    stacked: bool = False  # whether each stream has data of its own

    @cached_property
    def mesh(self) -> Mesh:
        shape = (1, -1) if self.splits_rows else (-1, 1)
        return Mesh(np.reshape(self.devices, shape), (RUNS, ROWS))

    @property
    def axis(self) -> str | None:
        return ROWS if self.splits_rows else None

    def data_specs(self, data: Any) -> Any:
        axis = RUNS if self.stacked else self.axis
        return jax.tree.map(lambda x: PartitionSpec(axis) if x.ndim else PartitionSpec(), data)

    def put_data(self, data: Any) -> Any:
        return jax.tree.map(self._put, data, self.data_specs(data))

    def put_streams(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: self._put(x, PartitionSpec(RUNS)), tree)

    def _put(self, array: np.ndarray, spec: PartitionSpec) -> jax.Array:
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles function(data, what all streams share, what each stream has) for the devices."""

        def on_each_device(data: Any, shared: Any, streams: Any) -> Any:
            specs = self.data_specs(data), PartitionSpec(), PartitionSpec(RUNS)
            return jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=specs[2], check_vma=False
            )(data, shared, streams)

        return jax.jit(on_each_device, compiler_options=_options(self.devices[0].platform))


def _options(platform: str) -> dict[str, Any]:
    # By default sums go to YNNPACK too, which makes XLA write out every gather in full first.
    only_products = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    return only_products if platform == "cpu" else {}


def fetch(tree: Any) -> Any:
    """Host copies of device arrays."""
    return jax.device_get(tree)
