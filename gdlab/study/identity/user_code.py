"""The user's functions, as compiled programs and run ids know them: by what they trace to."""

import itertools
import secrets
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import xxhash

from gdlab.engine import hosts
from gdlab.engine.programs import forget_library_traces
from gdlab.study.identity.tracing import Trace

# JAX keeps the trace of a jitted helper or of a loop's body, whatever has become of the values that
# it read. It keeps those under each value of this context apart.
_TRACED_FOR = jax.make_user_context(None)
# Under each value it also keeps the traces of its own functions, some 100 kB in all.
TRACES_BETWEEN_CLEARINGS = 256
_traces_made = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Code:
    """Some of the user's functions. A new one shares no trace and no program with any before it."""

    functions: tuple[Callable[..., Any], ...]
    # JAX's caches hold this, and so do not keep the functions alive.
    _token: object = field(default_factory=object)

    def __call__(self, *arguments: Any) -> Any:
        """Calls the first."""
        return self.run(self.functions[0], *arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that draws on this code."""
        with _TRACED_FOR(self._token):
            return function(*arguments)


def identify(
    functions: tuple[Callable[..., Any], ...],
    role: Hashable,
    trace: Callable[[Code], Sequence[Trace]],
) -> tuple[Code, str]:
    """The Code to compile, and the digest of its traces. An earlier call's is taken if it holds."""
    if next(_traces_made) % TRACES_BETWEEN_CLEARINGS == 0:
        forget_library_traces()
    code = Code(functions)
    traces = trace(code)
    operations = {name for each in traces for name in each.operations}
    if not operations.isdisjoint({"pure_callback", "io_callback"}):
        return unidentified(functions)
    digest = _joined(traces)
    if "debug_callback" in operations:  # an earlier program would call the earlier Python function
        return code, digest
    earlier = _code_in_use(role, digest)
    if earlier and earlier[0].functions != functions:
        # A new shape would trace the earlier functions again, and what they read may have changed.
        with suppress(Exception):
            if _joined(trace(Code(earlier[0].functions))) == digest:
                return earlier[0], digest
        earlier.clear()
    if not earlier:
        earlier.append(code)
    return earlier[0], digest


def unidentified(functions: tuple[Callable[..., Any], ...]) -> tuple[Code, str]:
    """For code whose trace does not tell what it computes, so that nothing is ever reused."""
    return Code(functions), hosts.gather("code", secrets.token_hex(8))[0]


@lru_cache(maxsize=256)
def _code_in_use(role: Hashable, digest: str) -> list[Code]:
    return []


def _joined(traces: Sequence[Trace]) -> str:
    return xxhash.xxh3_64_hexdigest(" ".join(each.digest for each in traces).encode())
