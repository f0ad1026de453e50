"""Results in memory: tables that share a `run_id` column, and a manifest."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdlab.results.conventions import FIXED_MEASURES

FORMAT_VERSION = 1
COLUMNS = {
    "runs": ("run_id", "method", "seed", "fold", "status", "step", "passes", *FIXED_MEASURES),
    "curves": ("run_id", "step", "passes", *FIXED_MEASURES),
    "weights": ("run_id", "feature", "class", "weight"),
    "iterates": ("run_id", "step", "feature", "class", "weight"),
}


@dataclass(frozen=True, eq=False)
class Stored:
    tables: dict[str, pd.DataFrame]
    manifest: dict[str, Any]

    def table(self, name: str) -> pd.DataFrame:
        """The table, or an empty one where these results have none of that name."""
        if name in self.tables:
            return self.tables[name]
        return pd.DataFrame(columns=list(COLUMNS.get(name, ["run_id"])))

    def rows(self, name: str, run_ids: Iterable[str]) -> pd.DataFrame:
        table = self.table(name)
        return table[table["run_id"].isin(list(run_ids))]

    def done(self) -> set[str]:
        """The ids of the runs that need no more work."""
        runs = self.table("runs")
        return set(runs["run_id"][runs["status"] != "interrupted"].tolist())

    def only(self, run_ids: Iterable[str]) -> "Stored":
        """These runs alone, in this order."""
        wanted = pd.Index(list(run_ids)).unique()
        tables = {name: _in_order(table, wanted) for name, table in self.tables.items()}
        manifest = dict(self.manifest)
        used = set(tables.get("runs", {}).get("data_id", ()))
        for key in {"data", "checks"} & manifest.keys():
            manifest[key] = {k: v for k, v in manifest[key].items() if k in used}
        return Stored(tables, manifest)


def merge(old: Stored, new: Stored) -> Stored:
    """Every run of both. Where both have a run, `new`'s rows replace `old`'s."""
    tables = {}
    replaced = new.table("runs")["run_id"]
    for name in old.tables | new.tables:
        before, after = old.table(name), new.table(name)
        stale = before["run_id"].isin([*replaced, *after["run_id"].unique()])
        tables[name] = _stack(before[~stale] if stale.any() else before, after)
    return Stored(tables, _merge_manifests(old.manifest, new.manifest))


def run_positions(table: pd.DataFrame, run_ids: pd.Index) -> np.ndarray:
    """For each row, the position of its run among these, or -1."""
    codes, names = pd.factorize(table["run_id"])
    return run_ids.get_indexer(np.asarray(names, dtype=object))[codes]


def _in_order(table: pd.DataFrame, run_ids: pd.Index) -> pd.DataFrame:
    place = run_positions(table, run_ids)
    if (np.diff(place, prepend=0) >= 0).all():  # every row is wanted, and in its place
        return table.reset_index(drop=True)
    kept = np.flatnonzero(place >= 0)
    table = table.take(kept[np.argsort(place[kept], kind="stable")]).reset_index(drop=True)
    if len(kept) < len(place):
        for column in table.select_dtypes("category"):
            table[column] = table[column].cat.remove_unused_categories()
    return table


def _stack(top: pd.DataFrame, bottom: pd.DataFrame) -> pd.DataFrame:
    if top.empty or bottom.empty:
        return (bottom if len(bottom) or bottom.shape[1] > top.shape[1] else top).reset_index(
            drop=True
        )
    for column in top.columns.intersection(bottom.columns):
        # pandas spells categoricals out as text unless both sides have the same categories.
        if any(isinstance(part[column].dtype, pd.CategoricalDtype) for part in (top, bottom)):
            upper, lower = (part[column].astype("category").cat for part in (top, bottom))
            categories = upper.categories.union(lower.categories, sort=False)
            top = top.assign(**{column: upper.set_categories(categories)})
            bottom = bottom.assign(**{column: lower.set_categories(categories)})
    return pd.concat([top, bottom], ignore_index=True)


def _merge_manifests(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = old | new
    if "config" in new and "last_command" not in new:
        merged.pop("last_command", None)
    merged["checks"] = old.get("checks", {}) | new.get("checks", {})
    configs = [*old.get("earlier_configs", []), old.get("config"), *new.get("earlier_configs", [])]
    merged["earlier_configs"] = [
        config
        for index, config in enumerate(configs)
        if config and config != merged.get("config") and config not in configs[:index]
    ]
    merged["data"] = _merge_data(old.get("data", {}), new.get("data", {}))
    return merged


def _merge_data(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Data sets that one command asked for share an edition, with earlier ones of the same rows.

    A file that has changed since keeps its lower number, which is how the report knows not to rank
    its runs with the new ones.
    """
    of_rows = {e["rows_hash"]: e.get("edition", 0) for e in after.values() if "rows_hash" in e}
    current = {
        key: entry | {"edition": of_rows[entry["rows_hash"]]}
        for key, entry in before.items()
        if entry.get("rows_hash") in of_rows
    } | after
    others = {key: entry for key, entry in before.items() if key not in current}
    first = 1 + max((entry.get("edition", 0) for entry in others.values()), default=-1)
    return others | {
        key: entry | {"edition": first + entry.get("edition", 0)} for key, entry in current.items()
    }
