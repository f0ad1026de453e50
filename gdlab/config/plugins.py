"""Functions that a config names: `optax.NAME`, `FILE.py:FUNC`, `package.module:FUNC`, a callable.

Naming one runs none of its code. That waits for `load`, which the runner calls once JAX is set up.
"""

import os
import re
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from gdlab.config import importing
from gdlab.errors import InputError, did_you_mean, unknown_name

_REFERENCE = re.compile(r"optax(\.\w+)+|[^\n]+\.py:[\w.]+|\w+(\.\w+)+:[\w.]+")


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: Hashable  # tells functions of one name apart; None for optax's, which are not traced
    load: Callable[[], Callable[..., Any]] = field(compare=False, repr=False)


def is_reference(value: object) -> bool:
    """Whether a value that could also be plain text stands for a function."""
    return callable(value) or (isinstance(value, str) and bool(_REFERENCE.fullmatch(value)))


def find_function(value: object, folder: Path, key: str | None = None) -> str | Plugin:
    """The Plugin that a value names. A bare word comes back as it is: it may name a built-in."""
    if isinstance(value, str) and ":" not in value and not value.startswith("optax."):
        if value.endswith(".py"):
            raise InputError(f"name the function too, as in {value}:my_function.", key)
        return value
    return find_plugin(value, folder, key)


def find_plugin(value: object, folder: Path, key: str | None = None) -> Plugin:
    """Looks a function up; files and modules are looked for in `folder` first."""
    if callable(value):
        inner = value.func if isinstance(value, partial) else value
        if type(inner).__module__.startswith("gdlab."):  # a Loss, Penalty, Sampling or Solver
            inner = getattr(inner, "function", inner)
        name = getattr(inner, "__name__", type(inner).__name__)
        return Plugin(name, id(value), lambda: value)
    text = value if isinstance(value, str) else ""
    where, _, attribute = text.rpartition(":")
    if not where and text.startswith("optax."):
        attribute = text.removeprefix("optax.")
        return Plugin(
            text, None, lambda: _attribute(import_module("optax"), attribute, "optax", key)
        )
    if not where or not attribute:
        raise InputError(
            f"expected optax.NAME, FILE.py:FUNC or package.module:FUNC, not {value!r}.", key
        )
    if where == "__main__":
        return find_plugin(_attribute(sys.modules[where], attribute, where, key), folder, key)
    if where.endswith(".py"):
        path = find_file(where, folder, key).resolve()
        importer = importing.importer_for(path.parent)
        load = partial(importer.file, path)
    elif (importer := importing.importer_for(folder)).exists(where):
        load = partial(importer.module, where)
    else:
        raise InputError(f"there is no module {where!r}. For a file, write FILE.py:FUNC.", key)
    return Plugin(text, importer.folder, lambda: _attribute(load(), attribute, where, key))


def find_file(name: str, folder: Path, key: str | None = None) -> Path:
    """The file that a config in `folder` means by a name."""
    path = folder / os.path.expanduser(name)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; expected a file.", key)
    if os.path.exists(path):
        return path
    beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    raise InputError(f"there is no file {path}.{did_you_mean(path.name, beside)}", key)


def _attribute(module: ModuleType, dotted: str, where: str, key: str | None) -> Callable[..., Any]:
    found: Any = module
    for part in dotted.split("."):
        if not hasattr(found, part):
            valid = [
                name for name in dir(found) if name[0] != "_" and callable(getattr(found, name))
            ]
            valid.sort(key=lambda name: name[0].isupper())
            raise InputError(f"in {where}: {unknown_name('function', part, valid)}", key)
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{dotted} in {where} is not a function.", key)
    return found
