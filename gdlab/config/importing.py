"""Runs the user's Python files anew for each study, so that nothing they read has gone stale.

The files get an `import` of their own, which finds their neighbours. Their folder therefore never
joins `sys.path`, and no module of the host program is replaced.
"""

import builtins
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import xxhash

_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
# Never the user's, even when installed from a checkout: loading these twice breaks them.
_FOUNDATIONS = {"gdlab", "jax", "jaxlib", "optax", "chex", "numpy", "scipy", "pandas", "sklearn"}

_PREFIX = "_gdlab_"
_importers: ContextVar[dict[Path, "Importer"]] = ContextVar("importers")
# For each of the host's modules, the spec of its latest import and its file's content then.
_imported_as: WeakKeyDictionary[ModuleType, tuple[Any, bytes | None]] = WeakKeyDictionary()


@contextmanager
def one_study() -> Iterator[dict[Path, "Importer"]]:
    """The functions that are named inside share one run of each file."""
    token = _importers.set({})
    try:
        yield _importers.get()
    finally:
        _importers.reset(token)


def importer_for(folder: Path) -> "Importer":
    folder = folder.resolve()
    return _importers.get({}).setdefault(folder, Importer(folder))


class Importer:
    """Imports as Python would with `folder` first on its path, but keeps the modules to itself."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[str, ModuleType] = {}  # by name
        self._files: dict[Path, ModuleType] = {}

    def file(self, path: Path) -> ModuleType:
        if path not in self._files:
            self._files[path] = _hosts_own(path.stem, path) or self._run(path, package="")
        return self._files[path]

    def unlist(self) -> None:
        """Takes the files that it has run out of `sys.modules`."""
        for module in self._files.values():
            if module.__name__.startswith(_PREFIX) and sys.modules.get(module.__name__) is module:
                del sys.modules[module.__name__]

    def exists(self, name: str) -> bool:
        """Whether there is such a module. Nothing is imported."""
        top, *parts = name.split(".")
        spec = self._find(top)
        for part in parts:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        return spec is not None or name in sys.modules

    def module(self, name: str) -> ModuleType:
        if name not in self._modules:
            self._modules[name] = self._load(name)
        return self._modules[name]

    def _find(self, name: str) -> ModuleSpec | None:
        if not name.isidentifier():
            return None
        importlib.invalidate_caches()
        spec = PathFinder.find_spec(name, [str(self.folder), *sys.path])
        # An editable install has a finder of its own.
        found = (finder.find_spec(name, None) for finder in sys.meta_path)
        return spec or next(filter(None, found), None)

    def _load(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        if not parent:
            reserved = name in _FOUNDATIONS or name in sys.stdlib_module_names or name == "__main__"
            spec = None if reserved else self._find(name)
        elif (package := self.module(parent)) is sys.modules.get(parent):
            spec = None
        elif not (spec := PathFinder.find_spec(last, getattr(package, "__path__", []))):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if spec is None or not _is_users(spec):
            return importlib.import_module(name)
        inside = spec.submodule_search_locations
        path = Path(spec.origin or next(iter(inside or ()))).resolve()
        if not parent and (theirs := _hosts_own(name, path)):
            return theirs
        module = self._files.get(path) or self._run(path, name if inside else parent, inside)
        if parent:
            setattr(package, last, module)
        return module

    def _run(self, path: Path, package: str, inside: Sequence[str] | None = None) -> ModuleType:
        module = self._files[path] = ModuleType(_PREFIX + xxhash.xxh3_64_hexdigest(bytes(path)))
        own = vars(builtins) | {"__import__": self._import}
        vars(module).update(__file__=str(path), __package__=package, __builtins__=own)
        if inside:
            module.__path__ = list(inside)
        if path.is_file():  # a package may be a bare folder
            # dataclasses look a class's module up here, so it is listed until the study ends.
            sys.modules[module.__name__] = module
            # Cached bytecode would miss an edit that keeps the file's size and second.
            try:
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del self._files[path], sys.modules[module.__name__]
                raise
        return module

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        top = name.partition(".")[0]
        if self.module(top) is sys.modules.get(top):
            return builtins.__import__(name, fromlist=fromlist or ())
        module = self.module(name)
        for member in fromlist or ():
            for each in getattr(module, "__all__", ()) if member == "*" else [member]:
                if not hasattr(module, each) and self.exists(f"{name}.{each}"):
                    self.module(f"{name}.{each}")
        return module if fromlist else self.module(top)


def _is_library(file: str) -> bool:
    """Whether a file belongs to Python, gdlab or an installed package, and so not to the user."""
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or any(path.is_relative_to(root) for root in _LIBRARY_ROOTS)


def _is_users(spec: ModuleSpec) -> bool:
    if spec.origin is None:  # a folder of modules without __init__.py
        folders = list(spec.submodule_search_locations or ())
        return bool(folders) and not any(map(_is_library, folders))
    return spec.origin.endswith(".py") and not _is_library(spec.origin)


def _hosts_own(name: str, path: Path) -> ModuleType | None:
    """The host program's import of this file, in which it may have set a value.

    It counts only until that file, or another beside it that the host imported, is edited.
    """
    module = sys.modules.get(name)
    origin = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if origin is None or Path(origin).resolve() != path:
        return None
    root = f"{Path(origin).parents[path.name == '__init__.py']}{os.sep}"
    beside = [
        each
        for each in list(sys.modules.values())
        if type(each) is ModuleType
        and (spec := vars(each).get("__spec__"))
        and str(spec.origin).startswith(root)
        and _is_users(spec)
    ]
    edited = [each for each in beside if _is_edited(each)]
    return None if edited else module


def _is_edited(module: ModuleType) -> bool:
    spec: Any = module.__spec__
    if not (file := Path(spec.origin)).exists():
        return False
    if _imported_as.get(module, (None,))[0] is not spec:
        # Before the first look at a module, only its bytecode tells when it was imported.
        bytecode = Path(spec.cached)
        late = bytecode.exists() and file.stat().st_mtime > bytecode.stat().st_mtime
        _imported_as[module] = spec, None if late else file.read_bytes()
    return _imported_as[module][1] != file.read_bytes()
