"""Tells a folder's earlier runs from those of its last command."""

import json
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdlab.results.conventions import MODEL_KEYS, penalty_keys
from gdlab.results.store.tables import Stored

FUNCTION_KEYS = ("use", "loss", "objective")
# A function of the user's may also stand in place of a number, as a schedule does.
FUNCTION = re.compile(r":[\w.<>]+$")
SHAPE_KEYS = ("dtype", "intercept")
MARK = re.compile(r" \(earlier (code|data|model)[\w ,]*\)$")


def of_last_command(stored: Stored) -> np.ndarray:
    """For each run, whether the last command asked for it."""
    runs, manifest = stored.table("runs"), stored.manifest
    if asked := manifest.get("last_command"):
        return np.all([runs[column].isin(values) for column, values in asked.items()], axis=0)
    # The first release recorded only which data its last command read.
    data = manifest.get("data", {})
    newest = max((entry.get("edition", 0) for entry in data.values()), default=0)
    ids = [key for key, entry in data.items() if entry.get("hash") == manifest.get("data_hash")]
    ids = ids or [key for key, entry in data.items() if entry.get("edition", 0) == newest]
    return runs["data_id"].isin(ids).to_numpy() | (not data)


def last_command_of(*pooled: Stored) -> dict[str, list[Any]]:
    """A manifest's `last_command` that asks for all that the last commands of these did."""
    parts = [
        each.table("runs")[of_last_command(each)] for each in pooled if len(each.table("runs"))
    ]
    return {
        column: sorted({value for part in parts for value in part[column].tolist()})
        for column in ("setting_id", "problem_id", "seed")
    }


def with_earlier_marked(stored: Stored) -> Stored:
    """The same results, with the methods of replaced runs named as `method_names` has them."""
    runs = stored.table("runs")
    if runs.empty:
        return stored
    settings = runs.groupby(["problem_id", "setting_id", "source"], sort=False, observed=True)
    firsts = settings.head(1)
    written = [json.loads(text) for text in firsts["settings"].tolist()]
    latest = np.bincount(setting := settings.ngroup(), of_last_command(stored)) > 0
    names = np.array(method_names(firsts, written, latest, stored.manifest)[0], dtype=object)
    marked = runs.assign(method=pd.Series(names[setting], runs.index, dtype=str))
    return Stored(stored.tables | {"runs": marked}, stored.manifest)


def method_names(
    runs: pd.DataFrame,
    written: Sequence[dict[str, Any]],
    latest: np.ndarray,
    manifest: dict[str, Any],
) -> tuple[list[str], list[bool]]:
    """Each run's method with a mark for what has changed since, and whether anything has.

    A run is replaced when a newer one is written alike and yet has other code, other data or
    another problem. The last happens when the loss is edited, or a release reads a key differently.
    """
    methods = [MARK.sub("", str(name)) for name in runs["method"].tolist()]
    sources, data_ids, problems = (runs[c].tolist() for c in ("source", "data_id", "problem_id"))
    data = [manifest.get("data", {}).get(key, {}) for key in data_ids]
    # Code or data that was changed back is the newest again, though it trained nothing.
    current = np.isin(sources, manifest.get("sources", []))
    by_age = np.lexsort((current, [entry.get("edition", 0) for entry in data], latest)).tolist()

    rows = [_spelled(each, [key for key in each if key.startswith("data.")]) for each in written]
    models = [
        (key, _spelled(s, [*MODEL_KEYS, *penalty_keys(s)]))
        for key, s in zip(data_ids, written, strict=True)
    ]
    newest_data = _newest(rows, data_ids, by_age)
    newest_problem = _newest(models, problems, by_age)
    code = [(method, _functions(each)) for method, each in zip(methods, written, strict=True)]
    counts = runs.reindex(columns=["n"])["n"].fillna(0).tolist()
    shapes = list(map(_shapes, counts, data, written))
    outdated = _outdated_code(code, shapes, sources, by_age) & ~current
    # A source also comes or goes when a release revises how a method runs on a problem.
    posed = list(zip(code, models, strict=True))
    has_source = [bool(source) for source in sources]
    revised = np.not_equal(_newest(posed, has_source, by_age), has_source) & ~latest
    names = []
    for i, method in enumerate(methods):
        marks = []
        if outdated[i] or revised[i]:
            marks.append(f"earlier code {sources[i][:6]}".strip())
        elif newest_problem[i] != problems[i]:
            marks.append("earlier model")
        if newest_data[i] != data_ids[i]:
            marks.append(f"earlier data {data_ids[i][:6]}")
        names.append(f"{method} ({', '.join(marks)})" if marks else method)
    return names, [name != method for name, method in zip(names, methods, strict=True)]


def _outdated_code(
    code: Sequence[Hashable], shapes: Sequence[Hashable], sources: list[str], by_age: list[int]
) -> np.ndarray:
    """Whether each run's code has been edited since.

    The same code may have another source on data of another shape or dtype, so only a change
    on like data shows an edit. That edit outdates the method's older runs on all shapes.
    """
    newest = _newest(list(zip(code, shapes, map(bool, sources), strict=True)), sources, by_age)
    replaced = np.not_equal(newest, sources)
    edits = {(code[i], newest[i]) for i in np.flatnonzero(replaced).tolist()}
    edited: set[Hashable] = set()
    for i in reversed(by_age):
        if (code[i], sources[i]) in edits:
            edited.add(code[i])
        elif code[i] in edited and sources[i]:
            replaced[i] = True
    return replaced


def _functions(setting: dict[str, Any]) -> str:
    keys = [k for k, v in setting.items() if k.endswith(FUNCTION_KEYS) or FUNCTION.search(str(v))]
    return _spelled(setting, keys)


def _shapes(n: int, data: dict[str, Any], setting: dict[str, Any]) -> Hashable:
    features, classes = len(data.get("features", ())), len(data.get("classes", ()))
    return n, features, classes, _spelled(setting, SHAPE_KEYS)


def _newest(keys: Sequence[Hashable], versions: list[Any], by_age: list[int]) -> list[Any]:
    """For each run, the version of the newest run with its key."""
    newest = {keys[i]: versions[i] for i in by_age}
    return [newest[key] for key in keys]


def _spelled(setting: dict[str, Any], keys: Iterable[str]) -> str:
    return repr([(key, setting.get(key)) for key in sorted(keys)])
