"""A config, checked and expanded into the settings that it asks for."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gdlab.config import importing, schema, sweeps
from gdlab.config.data_section import FOLDS, MAX_SEED, data_sweep
from gdlab.config.document import Document, read_document
from gdlab.config.fields import Field, Number, expected, flag, section, text, tidy, word
from gdlab.config.model_section import model_fields, model_sweep
from gdlab.config.settings import Setting
from gdlab.engine.budget import DEFAULT_EPOCHS, DEFAULT_RECORD
from gdlab.errors import InputError, unknown_name

MAX_RUNS = 1_000_000
MAX_METHODS = 1000

_OPTIONS = {
    "gap": Field(flag, True),
    "select": Field(text),
    "device": Field(word("auto", "cpu", "gpu"), "auto"),
    "timed": Field(flag),
    "animate": Field(flag, False),
}
_SECTIONS = (
    "data",
    "model",
    "methods",
    "steps",
    "epochs",
    "passes",
    "tolerance",
    "record",
    "measures",
    "seeds",
    "dtype",
)


@dataclass(frozen=True)
class Study:
    name: str
    config: dict[str, Any]  # fit for JSON, with defaults filled in
    seeds: tuple[int, ...]
    settings: list[Setting]  # every sweep crossed, seeds and folds aside
    gap: bool
    select: str | None  # None leaves it to the results: test_loss with folds, else objective
    device: str
    timed_as_written: bool | None
    animate: bool
    document: Document = field(repr=False)
    importers: list[importing.Importer] = field(repr=False)

    @cached_property
    def timed(self) -> bool:
        """By default, methods are timed if there is an outside solver to compare them with."""
        if self.timed_as_written is not None:
            return self.timed_as_written
        methods = {(each.method.use, each.method.function): each.method for each in self.settings}
        return any(method.is_outside for method in methods.values())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Puts "file:line: key: " in front of an InputError, and ends the user's imports."""
        try:
            with self.document.citing():
                yield
        finally:
            for importer in self.importers:
                importer.unlist()


def load_study(
    config: str | os.PathLike[str] | Mapping[str, Any] | Study, overrides: Iterable[str] = ()
) -> Study:
    """Reads a YAML file or a dict, after applying overrides such as "model.l2=0.01"."""
    if isinstance(config, Study):
        if overrides:
            raise InputError("overrides apply to a config, not to a study that is already loaded.")
        return config
    document = read_document(config, overrides)
    folder = document.path.absolute().parent if document.path else Path.cwd()
    with document.citing(), importing.one_study() as importers:
        _check_top_level(document.values, folder)
        values = _with_defaults(document.values, folder)
        options: dict[str, Any] = {
            name: None if values[name] is None else option.check(values[name], name)
            for name, option in _OPTIONS.items()
        }
        name = text(values.setdefault("name", getattr(document.path, "stem", "study")), "name")
        if name.strip(".") == "" or not set(name).isdisjoint("/\\\0"):
            raise expected("a name that a folder can have", name, "name")
        seeds = _seeds(values["seeds"])
        settings = _settings(values, folder, len(seeds))
        if not options["gap"] and "relative_gap" in (settings[0].measures or ()):
            raise InputError(
                "relative_gap needs the gap, which `gap: false` turns off.", "measures"
            )
    return Study(
        name,
        tidy(values),
        tuple(seeds),
        settings,
        timed_as_written=options.pop("timed"),
        document=document,
        importers=list(importers.values()),
        **options,
    )


def _check_top_level(values: dict[str, Any], folder: Path) -> None:
    valid = (*_SECTIONS, *_OPTIONS, "name")
    homes = dict.fromkeys(model_fields(folder), "`model`")
    homes |= dict.fromkeys(("use", "learning_rate", "batch_size", "sampling"), "each method")
    homes |= dict.fromkeys(("path", "label", "standardize", "test", "folds"), "`data`")
    for name in values:
        if name not in valid:
            moved = f"this key belongs under {homes[name]}." if name in homes else None
            raise InputError(moved or unknown_name("key", name, valid), name)


def _with_defaults(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    def filled(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        return given | {name: value for name, value in defaults.items() if given.get(name) is None}

    model = {name: each.default for name, each in model_fields(folder).items()}
    defaults = {"record": DEFAULT_RECORD, "seeds": 1, "dtype": schema.DTYPE.default}
    defaults |= {name: option.default for name, option in _OPTIONS.items()}
    if values.get("steps") is None and values.get("passes") is None:
        defaults["epochs"] = DEFAULT_EPOCHS
    return filled(values, defaults) | {
        "model": filled(section(values.get("model"), "model"), model)
    }


def _seeds(value: Any) -> range | list[int]:
    if not isinstance(value, list):
        return range(Number(1, MAX_RUNS, whole=True)(value, "seeds"))
    seeds = [Number(0, MAX_SEED, whole=True)(seed, "seeds") for seed in value]
    if not seeds or len(set(seeds)) < len(seeds):
        raise expected("a count, or a list of different seeds", value, "seeds")
    return seeds


def _settings(values: dict[str, Any], folder: Path, seeds: int) -> list[Setting]:
    if values["model"]["objective"] is not None and values.get("data") is not None:
        raise InputError("an objective takes the place of data; give one.", "model.objective")
    if not 1 <= len(values["methods"]) <= MAX_METHODS:
        raise expected(f"1 to {MAX_METHODS:,} methods", len(values["methods"]), "methods")
    shared = {
        "data": data_sweep(values.get("data"), folder),
        "model": model_sweep(values["model"], folder),
        "dtype": schema.DTYPE.sweep(values["dtype"], "dtype", "dtype"),
        "record": schema.record_sweep(values["record"]),
        "measures": schema.measures_sweep(values.get("measures"), folder),
    }
    budget = schema.budget_sweeps({"tolerance": None} | values, "")
    entries = []
    for index, entry in enumerate(values["methods"]):
        key = f"methods.{index}"
        own = {"method": schema.method_sweep(entry, key, folder)}
        entries.append(sweeps.crossed(budget | schema.budget_sweeps(entry, key) | own))
    methods = sweeps.chained(entries)
    _check_size(sweeps.crossed(shared).size * methods.size, seeds, values.get("data"))

    axes = {name: sweeps.distinct(sweep) for name, sweep in shared.items()}
    axes["own"] = sweeps.distinct(methods, lambda own: own["method"].name)
    return [
        Setting(**chosen.pop("own"), **chosen, written=written, own_code=bool(plugins))
        for chosen, written, plugins in sweeps.crossed(axes).choices()
    ]


def _check_size(settings: int, seeds: int, data: Any) -> None:
    entries = data if isinstance(data, list) else [data or {}]
    folds = [FOLDS.sweep(entry.get("folds"), "data.folds", "") for entry in entries]
    most = 1
    if settings * seeds <= MAX_RUNS:
        most = max(choice.value or 1 for choice in sweeps.chained(folds).choices())
    if settings * seeds * most > MAX_RUNS:
        count = f"{settings:,}" if settings < 10**18 else "over 10^18"
        raise InputError(
            f"a study may have at most {MAX_RUNS:,} runs, and this one has "
            f"settings x seeds x folds = {count} x {seeds:,} x {most:,}. Split it into several.",
            "",
        )
