"""The user's Python files: which ones a module draws on, their digest, and loading them afresh."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_LIBRARY_ROOTS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
# Never the user's, even when installed from a checkout: loading these twice breaks them.
_FOUNDATIONS = {"gdlab", "jax", "jaxlib", "optax", "chex", "numpy", "scipy", "pandas", "sklearn"}


def is_library(file: str | Path) -> bool:
    """Whether a file belongs to Python, gdlab or an installed package, and so not to the user."""
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or any(path.is_relative_to(root) for root in _LIBRARY_ROOTS)


class _FreshLoader(SourceFileLoader):
    """Skips cached bytecode, which misses an edit that keeps the file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Serves the user's modules, so that their folder need not shadow others on `sys.path`."""

    def __init__(self) -> None:
        self.specs: dict[str, ModuleSpec] = {}
        self.current: object = None  # whose modules were last put in place

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self.specs.get(name)


_finder = _Finder()
_loaded: dict[tuple[str, str | None], tuple[str, ModuleType]] = {}


@dataclass(frozen=True)
class Source:
    main: ModuleSpec
    modules: dict[str, ModuleSpec]  # the user's own that it imports, directly or not
    digest: str

    def load(self) -> ModuleType:
        """The module as its files now stand. It is the same object until one of them changes."""
        slot = self.main.name, self.main.origin
        if _finder.current != (slot, self.digest):
            if _finder not in sys.meta_path:
                sys.meta_path.insert(0, _finder)
            _finder.specs |= self.modules
            _finder.current = slot, self.digest
            for name in self.modules:
                sys.modules.pop(name, None)
        if slot not in _loaded or _loaded[slot][0] != self.digest:
            _loaded[slot] = self.digest, importlib.import_module(self.main.name)
        return _loaded[slot][1]


def of_file(path: Path) -> Source:
    path = path.resolve()
    # A name of its own, so that a file called `random.py` replaces no module.
    name = "_gdlab_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path, loader=_FreshLoader(name, str(path)))
    assert spec is not None
    return _gather(spec, {name: spec}, path.parent)


def of_module(name: str, folder: Path) -> Source | None:
    importlib.invalidate_caches()
    chain = list(_specs(name, folder))
    if not chain or chain[-1].name != name:
        return None
    return _gather(chain[-1], {spec.name: spec for spec in chain if _is_users(spec)}, folder)


def _gather(main: ModuleSpec, modules: dict[str, ModuleSpec], folder: Path) -> Source:
    source = _follow_imports(main, dict(modules), folder)
    if any(b"sys.path" in _content(spec) for spec in source.modules.values()):
        # Only running the code shows where it looks for its imports.
        source.load()
        return _follow_imports(main, modules, folder)
    return source


def _follow_imports(main: ModuleSpec, modules: dict[str, ModuleSpec], folder: Path) -> Source:
    importlib.invalidate_caches()
    contents = {"": _content(main)}
    pending = list(modules.values())
    while pending:
        spec = pending.pop()
        content = contents["" if spec is main else spec.name] = _content(spec)
        for name in _imported_names(content, spec.parent or ""):
            for found in _specs(name, folder):
                if not _is_users(found):
                    break
                if found.name not in modules:
                    modules[found.name] = found
                    pending.append(found)
    digest = hashlib.sha256(repr(sorted(contents.items())).encode()).hexdigest()[:16]
    return Source(main, modules, digest)


def _content(spec: ModuleSpec) -> bytes:
    if not spec.has_location or spec.origin is None:
        return b""
    return Path(spec.origin).read_bytes().replace(b"\r\n", b"\n")


def _is_users(spec: ModuleSpec) -> bool:
    if spec.origin is None:  # a folder of modules without __init__.py
        return not any(map(is_library, spec.submodule_search_locations or []))
    return isinstance(spec.loader, _FreshLoader)


def _specs(name: str, folder: Path) -> Iterator[ModuleSpec]:
    """The specs of `a`, `a.b`, `a.b.c`, as far as they exist. Nothing is imported."""
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts) or parts[0] == "__main__":
        return
    theirs = parts[0] in _FOUNDATIONS or parts[0] in sys.stdlib_module_names
    spec = _top_spec(parts[0], [] if theirs else [str(folder)])
    for part in [*parts[1:], None]:
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py") and not (theirs or is_library(spec.origin)):
            spec.loader = _FreshLoader(spec.name, spec.origin)
        yield spec
        inside = spec.submodule_search_locations
        spec = _search(f"{spec.name}.{part}", inside) if part and inside else None


def _top_spec(name: str, first: list[str]) -> ModuleSpec | None:
    spec = _search(name, [*first, *sys.path])
    if spec is None:  # built in, or an editable install with a finder of its own
        others = (finder for finder in sys.meta_path if finder is not _finder)
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
    return spec


def _search(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    # By its last part, since looking for a dotted name needs the parent to be imported.
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(folders))
    if spec is not None:
        inside = spec.submodule_search_locations
        spec.submodule_search_locations = None if inside is None else list(inside)
        spec.name = name
        if spec.origin is None:
            spec.loader = None
    return spec


def _imported_names(content: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):
        return  # loading the file reports this, with its traceback
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join(base + ([node.module] if node.module else []))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
