"""Words for settings and numbers, shared by the summary, the tables and the figures."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gdlab.results.conventions import MODEL_KEYS, OPTIONAL_KEYS
from gdlab.words import plain


def is_problem_key(key: str) -> bool:
    return key.split(".")[0] in MODEL_KEYS or key.startswith(("data.", *OPTIONAL_KEYS))


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that do not have one value throughout, in the order written."""
    keys = dict.fromkeys(key for setting in settings for key in setting)
    return [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]


def describe(setting: Mapping[str, Any], keys: Iterable[str]) -> str:
    return ", ".join(f"{k}={value_of(setting, k)}" for k in keys if setting.get(k) is not None)


def value_of(setting: Mapping[str, Any], key: str) -> str:
    """The numbers in a formula are rounded as plain ones are, since a sweep writes 14 digits."""
    text = value(setting[key])
    if key.startswith("data.") or key.endswith("use"):
        return text
    return re.sub(r"\d+\.\d{5,}(e[-+]?\d+)?", lambda match: number(float(match[0])), text)


def value(written: Any) -> str:
    if isinstance(written, bool):
        return str(written).lower()
    return number(written) if isinstance(written, float) else plain(written)


def number(x: float, digits: int = 4) -> str:
    if math.isnan(x):
        return ""
    if abs(x) < 1e9 and x == int(x):
        return str(int(x))
    mantissa, _, power = f"{x:.{digits}g}".partition("e")
    return f"{mantissa}e{int(power)}" if power else mantissa


def as_cell(text: Any) -> str:
    """A spreadsheet runs a cell that starts like a formula; an apostrophe makes it text.

    A signed number or a lone sign is no formula, and stays as it is.
    """
    shown = plain(text)
    if re.fullmatch(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?", shown):
        return shown
    return re.sub(r"^(?=\s*[=+\-@])", "'", shown)
