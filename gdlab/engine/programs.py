"""Compiled programs, of which a process keeps only the latest.

`jax.jit` keeps thousands. Each holds megabytes and many memory maps, and LLVM aborts the process
when Linux refuses it another map.
"""

import gc
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any

import jax
from jax.extend.backend import register_backend_cache
from jax.stages import Compiled, Lowered, Traced

from gdlab.engine.cache import load_or_compile
from gdlab.model.hints import FOR_CPU, HINTED, OWN_PROGRAM

MOST_PROGRAMS = 64
PROGRAMS_BETWEEN_CLEARINGS = 256
LIBRARIES = ("jax.", "optax.", "gdlab.")
# From a module to `jnp.add`, to its attributes, to its jitted function, and to the plain one.
LONGEST_REACH = 4
# Those of JAX's settings that change what a function computes.
SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_device",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


@dataclass(frozen=True, eq=False)
class Jit:
    """Use it as `jax.jit`, for a function that the host calls. The disk keeps its programs too."""

    function: Callable[..., Any]
    static: int = 0  # how many of the first arguments are compiled in
    options: Mapping[str, Any] = field(default_factory=dict)  # XLA's
    kept: int | None = None  # how many of the traced arguments outlive the call, if not all

    def __call__(self, *arguments: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.function(*arguments)
        return self.compiled_for(*arguments)(*arguments[self.static :])

    def compiles(self, *arguments: Any) -> bool:
        """Whether XLA's compiler accepts the program, which is then kept. Nothing is run."""
        try:
            self.compiled_for(*arguments)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    def compiled_for(self, *arguments: Any) -> Compiled:
        leaves, structure = jax.tree.flatten(arguments[self.static :])
        kinds = tuple((jax.typeof(x), _place(x)) for x in leaves)
        settings = FOR_CPU.value, HINTED.value, *(getattr(jax.config, name) for name in SETTINGS)
        slot = _slot((self, arguments[: self.static], structure, kinds, settings))
        with slot.compiling:
            if slot.compiled is None:
                traced = self.trace(*arguments)
                slot.compiled = load_or_compile(traced, self.options, _devices_of(leaves))
            return slot.compiled

    def trace(self, *arguments: Any) -> Traced:
        # JAX keeps a function's traces for as long as the function lives, so each gets a new one.
        function = partial(self.function, *arguments[: self.static])
        traced = arguments[self.static :]
        donated = () if self.kept is None else tuple(range(self.kept, len(traced)))
        jitted = jax.jit(function, donate_argnums=donated, compiler_options=dict(self.options))
        with OWN_PROGRAM(True):
            return jitted.trace(*traced)

    def lower(self, *arguments: Any) -> Lowered:
        return self.trace(*arguments).lower()


@dataclass
class _Slot:
    compiled: Compiled | None = None
    compiling: threading.Lock = field(default_factory=threading.Lock)


_programs_made = itertools.count(1)


@lru_cache(maxsize=MOST_PROGRAMS)
def _slot(key: Hashable) -> _Slot:
    if next(_programs_made) % PROGRAMS_BETWEEN_CLEARINGS == 0:
        forget_library_traces()
    return _Slot()


register_backend_cache(_slot, "gdlab's programs")  # for `jax.clear_caches`


def forget_library_traces() -> None:
    """JAX keeps a trace for every shape, with no limit, of `jnp.where` and its like, and of any
    plain function that it has traced, such as a loop's condition.

    `jax.clear_caches` would also drop what the host program has compiled of its own functions.
    """
    jitted: Any = type(jax.jit(abs))
    for each in _library_objects():
        # JAX holds a function that it has traced by a weak reference.
        plain = type(each) is FunctionType and weakref.getweakrefcount(each)
        if (plain or type(each) is jitted) and str(each.__module__).startswith(LIBRARIES):
            wrapper: Any = jax.jit(each) if plain else each
            wrapper.clear_cache()


def _library_objects() -> list[Any]:
    """What the libraries' modules hold, directly or nearly so.

    `gc.get_objects` would also hold the tuples that other threads are building, which crashes them.
    """
    modules = [each for name, each in sys.modules.copy().items() if name.startswith(LIBRARIES)]
    found: dict[int, Any] = {}
    held = [each for module in modules for each in vars(module).copy().values()]
    for _ in range(LONGEST_REACH):
        new = {id(x): x for x in held if id(x) not in found and type(x) is not ModuleType}
        found |= new
        held = gc.get_referents(*new.values())
    return list(found.values())


def _place(array: Any) -> Hashable:
    """On one device, JAX may spell a result's sharding otherwise than the argument's."""
    sharding = getattr(array, "sharding", None)
    alone = sharding is not None and len(sharding.device_set) == 1
    return frozenset(sharding.device_set) if sharding is not None and alone else sharding


def _devices_of(arrays: list[Any]) -> list[Any]:
    """Where JAX runs a program that has these arguments."""
    placed = next((x for x in arrays if isinstance(x, jax.Array) and x.committed), None)
    placed = jax.device_put(False) if placed is None else placed
    return sorted(placed.sharding.device_set, key=lambda device: device.id)
