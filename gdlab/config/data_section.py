"""The `data` section of a config."""

import inspect
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from gdlab.config import formulas, sweeps
from gdlab.config.arguments import check_arguments
from gdlab.config.fields import (
    Field,
    Number,
    expected,
    flag,
    list_of,
    read_fields,
    section,
    text,
    tidy,
    word,
)
from gdlab.config.plugins import Plugin, find_file, find_function, find_plugin, is_reference
from gdlab.config.sweeps import Choice, Sweep
from gdlab.data.spec import DataSpec, TransformSpec
from gdlab.errors import InputError, unknown_name

MAX_SEED = 2**32 - 1
FOLDS = Field(Number(2, whole=True))
_SOURCES = ("path", "name", "use")
_PREPARING = ("rows", "transform", "normalize")
_TRANSFORM = "a transformer, as in {use: sklearn.decomposition:PCA, n_components: 2}"


def data_sweep(value: Any, folder: Path) -> Sweep:
    """A DataSpec for each combination, or None where the config has no such section."""
    if value is None:
        return sweeps.single(Choice(None, {}))
    if isinstance(value, list) and value:
        return _told_apart(
            sweeps.chained([_entry(v, f"data.{i}", folder) for i, v in enumerate(value)]), folder
        )
    return _told_apart(_entry(value, "data", folder), folder)


def _entry(value: Any, key: str, folder: Path) -> Sweep:
    if value is None:
        raise expected("a section of `key: value`", value, key)
    values = section(value, key)
    given = [name for name in _SOURCES if values.get(name) is not None]
    if len(given) > 1:
        raise InputError("give only one of path, name and use.", f"{key}.{given[1]}")
    fields = _fields(folder, named=given == ["name"])
    section(values, key, None if given == ["use"] else fields)
    arguments = {name: Field(_argument) for name in values if name not in fields}
    parts = read_fields(fields | arguments, values, key, "data.")
    if parts["normalize"].size == 1 and not next(iter(parts["normalize"].choices())).value:
        # Spelling out the default must not change a run's id.
        parts["normalize"] = sweeps.single(Choice(False, {}))
    preparing = [name for name in _PREPARING if values.get(name) is not None]

    def build(chosen: dict[str, Any]) -> DataSpec:
        passed = {name: chosen.pop(name) for name in arguments}
        use = chosen.pop("use")
        generator = None if use is None else _generator(use, passed, fields, key)
        _check_no_clash(generator, preparing, key)
        chosen["normalize"] = bool(chosen["normalize"])
        if isinstance(chosen["transform"], Plugin):  # named without arguments
            chosen["transform"] = _transform(chosen["transform"], {}, f"{key}.transform")
        chosen["categorical"] = chosen["categorical"] or ()
        return DataSpec(generator=generator, arguments=passed, **chosen)

    return sweeps.crossed(parts, build)


def _told_apart(sweep: Sweep, folder: Path) -> Sweep:
    """Files are written by name, which survives a move; those that share a name, by path."""

    def choices() -> Iterable[Choice]:
        made = list(sweep.choices())
        for name in ("path", "test"):
            files = {f for each in made if isinstance(f := getattr(each.value, name), Path)}
            if len({file.name for file in files}) < len(files):
                for each in made:
                    if (file := getattr(each.value, name)) in files:
                        inside = file.is_relative_to(folder)
                        each.written[f"data.{name}"] = str(
                            file.relative_to(folder) if inside else file
                        )
        return made

    return Sweep(sweep.size, choices)


def _fields(folder: Path, named: bool) -> dict[str, Field]:
    def file(value: Any, key: str) -> Path:
        return find_file(text(value, key), folder, key)

    def share_or_file(value: Any, key: str) -> float | Path:
        if isinstance(value, str) and (not formulas.is_constant(value)):
            # Beside a set that goes by name, its test set may do so too.
            return folder / value if named and Path(value).name == value else file(value, key)
        share = Number()(value, key)
        if not 0 < share < 1:
            raise expected("a share between 0 and 1, or a file", value, key)
        return share

    return {
        "path": Field(file),
        "name": Field(text),
        "use": Field(lambda value, key: find_function(value, folder, key)),
        "label": Field(_column),
        "positive": Field(list_of(_label), takes_list=True),
        "classes": Field(list_of(_label), takes_list=True),
        "features": Field(list_of(_column), takes_list=True),
        "categorical": Field(list_of(_column), takes_list=True),
        "weight": Field(_column),
        "missing": Field(word("drop", "mean")),
        "separator": Field(text),
        "decimal": Field(word(".", ",")),
        "header": Field(flag),
        "standardize": Field(flag, False),
        "polynomial": Field(Number(1, whole=True), 1),
        "rows": Field(Number(1, whole=True)),
        "transform": Field(partial(_transformer, folder), nested=partial(_transforms, folder)),
        "normalize": Field(flag),
        "test": Field(share_or_file),
        "folds": FOLDS,
        "seed": Field(Number(0, MAX_SEED, whole=True), 0),
    }


def _transforms(folder: Path, values: dict[str, Any], key: str, column: str) -> Sweep:
    if values.get("use") is None:
        raise expected(_TRANSFORM, values, key)

    def argument(value: Any, key: str) -> Any:
        return find_plugin(value, folder, key) if is_reference(value) else _argument(value, key)

    def build(chosen: dict[str, Any]) -> TransformSpec:
        if (use := chosen.pop("use")) is None:
            raise expected("a transformer", None, f"{key}.use")
        return _transform(use, chosen, key)

    parts = {"use": Field(partial(_transformer, folder)).sweep(values["use"], f"{key}.use", column)}
    arguments = {name: Field(argument) for name in values if name != "use"}
    return sweeps.crossed(parts | read_fields(arguments, values, key, f"{column}."), build)


def _transformer(folder: Path, value: Any, key: str) -> Plugin:
    if not is_reference(value):
        raise expected(_TRANSFORM, value, key)
    return find_plugin(value, folder, key)


def _transform(use: Plugin, arguments: dict[str, Any], key: str) -> TransformSpec:
    make = use.load()
    try:
        parameters = inspect.signature(make).parameters.values()
    except ValueError:  # it is compiled
        raise expected(_TRANSFORM, use.name, key) from None
    check_arguments(parameters, arguments, key, ["use"])
    loaded = {k: v.load() if isinstance(v, Plugin) else v for k, v in arguments.items()}
    return TransformSpec(use.name.rpartition(":")[2], make, loaded)


def _check_no_clash(generator: Any, given: list[str], key: str) -> None:
    for name in given:
        if generator and name in inspect.signature(generator).parameters:
            problem = f"gdlab takes `{name}` for itself. Rename the generator's argument."
            raise InputError(problem, f"{key}.{name}")


def _column(value: Any, key: str) -> str | int:
    if type(value) not in (str, int):
        raise expected("a column's name, or its position from 0", value, key)
    return value


def _label(value: Any, key: str) -> Any:
    if type(value) not in (str, int, float, bool):
        raise expected("a label", value, key)
    return value


def _argument(value: Any, key: str) -> Any:
    """One to pass on. Whole numbers become ints, so that `n: 1e4` can size an array."""
    if isinstance(value, list):
        return tuple(_argument(item, key) for item in value)
    if isinstance(value, dict) or callable(value):
        raise expected("a number, text or a list", value, key)
    if isinstance(value, float) or (isinstance(value, str) and formulas.is_constant(value)):
        return tidy(Number()(value, key))
    return value


def _generator(use: str | Plugin, passed: dict[str, Any], fields: Iterable[str], key: str) -> Any:
    """The function that `use` names, once it is known to take these arguments."""
    if isinstance(use, Plugin):
        function = use.load()
    else:
        from gdlab.data.generators import GENERATORS

        if use not in GENERATORS:
            raise InputError(unknown_name("generator", use, GENERATORS), f"{key}.use")
        function = GENERATORS[use]
    signature = inspect.signature(function)
    check_arguments(list(signature.parameters.values())[1:], passed, key, fields)
    try:
        signature.bind(None, **passed)
    except TypeError as error:
        raise InputError(
            f"as a generator f(rng, ...), {tidy(use)} does not fit: {error}.", f"{key}.use"
        ) from None
    return function
