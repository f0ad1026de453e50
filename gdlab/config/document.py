"""A config as plain values, with the place where each key was written."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdlab.config.yaml_reader import MAX_BYTES, MAX_DEPTH, TOO_DEEP, join, read_yaml
from gdlab.errors import InputError

MAX_VALUES = 200_000  # with every alias written out; text counts for one more per 10 characters

# Keys of which a section takes one. An override of one drops the others.
_RIVALS = (("steps", "epochs", "passes"), ("data.path", "data.name", "data.use"))


@dataclass
class Document:
    values: dict[str, Any]
    places: dict[str, str]  # dotted key -> "file:line"; "" is the file itself
    path: Path | None

    @contextmanager
    def citing(self) -> Iterator[None]:
        """Puts "file:line: key: " in front of an InputError that has a key."""
        try:
            yield
        except InputError as error:
            if error.key is None:
                raise
            nearest = error.key
            while nearest and nearest not in self.places:
                nearest = nearest.rpartition(".")[0]
            parts = (self.places.get(nearest), error.key, str(error))
            raise InputError(": ".join(filter(None, parts))) from None

    def override(self, text: str) -> None:
        """Applies one `dotted.key=YAML`."""
        key, equals, written = text.partition("=")
        parts = key.strip().split(".")
        if not equals or not all(parts):
            raise InputError(f"cannot read the override {text!r}. Write it as in model.l2=0.01.")
        key, place = ".".join(parts), f"override {text[:80]!r}"
        value, _ = read_yaml(written, lambda line: place)
        self.places = {k: v for k, v in self.places.items() if not k.startswith(key + ".")}
        self.places[key] = place
        with self.citing():
            if len(parts) > MAX_DEPTH:
                raise InputError(TOO_DEEP, key)
            section: Any = self.values
            for depth, part in enumerate(parts[:-1], 1):
                slot = _slot(section, part, key)
                inner = section.get(slot) if isinstance(section, dict) else section[slot]
                if not isinstance(inner, dict | list):
                    section[slot] = {}
                    self.places[".".join(parts[:depth])] = place
                section = section[slot]
            section[_slot(section, parts[-1], key)] = _plain(value, key)
        for rivals in _RIVALS:
            if value is not None and re.sub(r"^methods\.\d+\.", "", key) in rivals:
                for rival in {each.rpartition(".")[2] for each in rivals} - {parts[-1]}:
                    section.pop(rival, None)
        _spell_out_methods(self.values)


def read_document(
    config: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()
) -> Document:
    values: Any
    if isinstance(config, Mapping):
        values, document = config, Document({}, {}, None)
    elif isinstance(config, str | os.PathLike):
        path = Path(config).expanduser()
        values, places = read_yaml(_read_text(path), lambda line: f"{path}:{line}")
        document = Document({}, places | {"": str(path)}, path)
    else:
        raise InputError(f"a config is a file's path or a dict, not a {type(config).__name__}.")
    with document.citing():
        if not isinstance(values, Mapping):
            raise InputError("expected lines of `key: value`. `gdlab init` prints a config.", "")
        document.values = _plain(values, "")
    _spell_out_methods(document.values)
    for text in [overrides] if isinstance(overrides, str) else overrides:
        document.override(text)
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: a config may have at most {MAX_BYTES:,} bytes.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a config is YAML text, saved as UTF-8.") from None


def _spell_out_methods(values: dict[str, Any]) -> None:
    """Writes `methods` as a list of sections, so that `methods.0.KEY` always means one thing."""
    methods = values.get("methods")
    if not isinstance(methods, list):
        methods = ["newton" if methods is None else methods]
    values["methods"] = [each if isinstance(each, dict) else {"use": each} for each in methods]


def _slot(section: dict[str, Any] | list[Any], part: str, key: str) -> Any:
    if isinstance(section, dict):
        return part
    if part not in map(str, range(len(section))):
        raise InputError(
            f"{part!r} is not a position in this list, which has 0 to {len(section) - 1}.", key
        )
    return int(part)


def _plain(root: Any, root_key: str) -> Any:
    """A copy made of dicts, lists, scalars and callables, in which no part is shared."""
    count = 0
    too_many = InputError(
        f"a config may hold at most {MAX_VALUES:,} values, with its aliases written out.", root_key
    )

    def copy(value: Any, key: str, depth: int) -> Any:
        nonlocal count
        count += 1 + (len(value) // 10 if isinstance(value, str) else 0)
        if count > MAX_VALUES:
            raise too_many
        if value is None or type(value) in (bool, int, float, str):
            return value
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP, key)
        if isinstance(value, dict | Mapping):
            return {str(k): copy(v, join(key, k), depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple | range):
            return [copy(each, key, depth + 1) for each in value]
        if callable(value):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):  # arrays and scalars of NumPy, JAX and pandas
            if getattr(value, "size", 0) > MAX_VALUES:
                raise too_many
            return copy(value.tolist(), key, depth + 1)
        raise InputError(f"a config cannot hold a {type(value).__name__}.", key)

    return copy(root, root_key, 0)
