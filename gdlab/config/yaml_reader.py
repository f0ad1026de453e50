"""YAML 1.2 text to plain values and line numbers.

Values are built from the parser's events, so that reading stops as soon as a limit is passed.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gdlab.errors import InputError

MAX_BYTES = 1_000_000
MAX_WRITTEN_VALUES = 20_000
MAX_DEPTH = 20
TOO_DEEP = f"a config may nest at most {MAX_DEPTH} levels deep."

# YAML 1.2's core schema, plus the digit separators of `100_000`.
_SCALARS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"[-+]?[0-9](_?[0-9]){0,300}"), int),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"0x[0-9a-fA-F]{1,200}|0o[0-7]{1,200}"), lambda text: int(text, 0)),
    (re.compile(r"[-+]?\.(inf|Inf|INF|nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"~|null|Null|NULL|"), lambda text: None),
]


def join(key: str, part: object) -> str:
    return f"{key}.{part}" if key else str(part)


def read_yaml(text: str, place: Callable[[int], str]) -> tuple[Any, dict[str, str]]:
    """The value, and `place(line)` for each dotted key. An alias shares its anchor's object."""
    from ruamel.yaml import events

    stream = _events(text, place)
    places: dict[str, str] = {}
    anchors: dict[str, Any] = {}
    count = 0

    def refuse(event: Any, message: str) -> InputError:
        return InputError(f"{place(event.start_mark.line + 1)}: {message}")

    def until(end: type) -> Any:
        return iter(lambda: None if isinstance(event := next(stream), end) else event, None)

    def build(event: Any, key: str, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MAX_WRITTEN_VALUES:
            raise refuse(
                event,
                f"a config file may have at most {MAX_WRITTEN_VALUES:,} values. "
                "Write a long sweep as {log: [first, last], num: count}.",
            )
        if depth > MAX_DEPTH:
            raise refuse(event, TOO_DEEP)
        places.setdefault(key, place(event.start_mark.line + 1))
        if isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                raise refuse(event, f"no complete value above has the anchor &{event.anchor}.")
            return anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise refuse(event, f"a config takes no YAML tags, such as {event.tag}.")
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = event.value if event.style or event.tag else _scalar(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            items = enumerate(until(events.SequenceEndEvent))
            value = [build(item, join(key, index), depth + 1) for index, item in items]
        else:
            value = build_mapping(key, depth)
        if event.anchor:
            anchors[event.anchor] = value
        return value

    def build_mapping(key: str, depth: int) -> dict[str, Any]:
        nonlocal count
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for name in until(events.MappingEndEvent):
            if not isinstance(name, events.ScalarEvent):
                raise refuse(name, "a key must be a plain word.")
            inner = join(key, name.value)
            if name.value in mapping:
                raise refuse(name, f"{inner}: this key is given twice, first at {places[inner]}.")
            places[inner] = place(name.start_mark.line + 1)
            value = build(next(stream), inner, depth + 1)
            if name.value != "<<":
                mapping[name.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise refuse(name, "`<<` merges sections of `key: value` only.")
                count += len(base)
                if count > MAX_WRITTEN_VALUES:
                    raise refuse(name, f"`<<` may copy at most {MAX_WRITTEN_VALUES:,} values.")
                merged = base | merged
        return merged | mapping

    result = None
    for event in stream:
        if isinstance(event, events.NodeEvent):
            if result is not None:
                raise refuse(event, "a config is one YAML document; here a second begins.")
            result = build(event, "", 0)
    return result, places


def _events(text: str, place: Callable[[int], str]) -> Iterator[Any]:
    from ruamel.yaml import YAML, YAMLError

    line = 1
    try:
        for event in YAML(typ="safe", pure=True).parse(text):
            line = event.end_mark.line + 1
            yield event
    except YAMLError as error:
        raise InputError(_explain(error, text, place)) from None
    except (ValueError, OverflowError, AssertionError) as error:  # a bad escape or %YAML version
        raise InputError(f"{place(line)}: not valid YAML: {error}.") from None


def _scalar(text: str) -> Any:
    return next((read(text) for pattern, read in _SCALARS if pattern.fullmatch(text)), text)


def _explain(error: Any, text: str, place: Callable[[int], str]) -> str:
    if not hasattr(error, "problem_mark"):
        line = text.count("\n", 0, error.position) + 1
        return f"{place(line)}: not valid YAML: {error.reason}."
    message = f"{place(error.problem_mark.line + 1)}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        message += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return message + (". Indent with spaces, not tabs." if r"'\t'" in message else ".")
