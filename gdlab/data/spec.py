"""What a study asks of its data: the `data` section of a config, with one value for each key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Label = str | int | float | bool
Column = str | int


@dataclass(frozen=True)
class TransformSpec:
    name: str
    make: Callable[..., Any]  # a transformer's class, or a function that returns a transformer
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DataSpec:
    path: Path | None = None
    name: str | None = None
    generator: Callable[..., Any] | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    label: Column | None = None
    positive: tuple[Label, ...] | None = None
    classes: tuple[Label, ...] | None = None
    features: tuple[Column, ...] | None = None
    categorical: tuple[Column, ...] = ()
    weight: Column | None = None
    missing: Literal["drop", "mean"] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    standardize: bool = False
    polynomial: int = 1
    test: float | Path | None = None
    folds: int | None = None
    seed: int = 0
    rows: int | None = None
    transform: TransformSpec | None = None
    normalize: bool = False
    numeric_labels: bool = False  # any finite numbers, and no classes; the model's loss sets this
