"""A digest of a live Python callable: its code, and every value that the code can reach."""

import dis
import hashlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gdlab.experiment import sources

_ATOMS = (type(None), bool, int, float, complex, str, bytes)


def fingerprint(root: object) -> str:
    """Equal in two processes for equal code and values, wherever the code was written."""
    digest = hashlib.sha256()
    # Holding each object keeps its id from being reused during the walk.
    seen: dict[int, tuple[int, object]] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if type(value) in _ATOMS:
            digest.update(value if isinstance(value, bytes) else repr(value).encode())
        elif id(value) in seen and not isinstance(value, tuple):
            digest.update(b"seen %d" % seen[id(value)][0])
        else:
            if not isinstance(value, tuple):  # whether equal tuples are one object is an accident
                seen[id(value)] = len(seen), value
            parts = list(_parts(value))
            digest.update(f"{type(value).__name__} {len(parts)}".encode())
            pending += parts
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type):
        yield value.__qualname__
        if _is_users(sys.modules.get(value.__module__)):
            yield value.__bases__
            for name, member in vars(value).items():
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield name, member
    elif isinstance(value, property):
        yield value.fget
    elif hasattr(value, "__array__"):
        import numpy as np

        # A JAX key refuses to become a NumPy array, and prints its whole state.
        array = np.asarray(repr(value) if str(getattr(value, "dtype", ""))[:3] == "key" else value)
        yield array.shape, str(array.dtype)
        yield array.tolist() if array.dtype.hasobject else array.tobytes()
    elif hasattr(value, "__wrapped__"):  # under jax.jit, functools.cache or staticmethod
        yield value.__wrapped__
        yield from (getattr(value, rule, None) for rule in ("jvp", "fwd", "bwd"))  # custom ones
    else:
        yield type(value)
        with suppress(TypeError, ValueError, RuntimeError, pickle.PicklingError):
            # open files, locks and the like have no state to compare
            state = value.__reduce_ex__(4)
            for part in [state] if isinstance(state, str) else state:
                yield list(part) if isinstance(part, Iterator) else part


def _function_parts(function: FunctionType) -> Iterator[Any]:
    code = function.__code__
    reached = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet assigned
            reached.append(cell.cell_contents)
    if sources.is_library(code.co_filename):
        yield function.__module__, function.__qualname__
        yield from reached  # what a schedule or a decorator was given
        return
    names = sorted(_names(code))
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for value in reached:  # grows as it goes, for `package.module.function`
        if isinstance(value, ModuleType) and _is_users(value):
            members = [vars(value)[name] for name in names if name in vars(value)]
            reached += [each for each in members if not any(each is old for old in reached)]
    yield from (code, function.__defaults__, function.__kwdefaults__, *reached)
    # Modules that it imports only when called.
    for name in sorted(_imports(code)):
        source = sources.of_module(name, Path(code.co_filename).parent)
        if source and source.modules:
            yield source.digest


def _is_users(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    if file is None:
        return module.__name__.partition(".")[0] not in sys.stdlib_module_names
    return not sources.is_library(file)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType) -> set[str]:
    return {name for each in _nested(code) for name in each.co_names}


def _imports(code: CodeType) -> set[str]:
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}
