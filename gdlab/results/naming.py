"""Names for runs and settings, from the keys that tell them apart."""

from functools import cached_property
from typing import Any

import pandas as pd

from gdlab.results import labels

SOURCE_KEYS = ("data.name", "data.path", "data.use")


class Naming:
    """Takes a `Ranking`'s runs and settings, and each setting as it was written."""

    def __init__(
        self, runs: pd.DataFrame, settings: pd.DataFrame, written: list[dict[str, Any]]
    ) -> None:
        self.runs, self.settings, self.written = runs, settings, written
        self.series: list[str] = settings["series"].tolist()

    def title(self, run: pd.Series) -> str:
        setting = run["setting"]
        parts = [self.label(setting)]
        if self.runs["seed"].nunique() > 1:
            parts.append(f"seed {run['seed']}")
        if pd.notna(run["fold"]):
            parts.append(f"fold {run['fold']}")
        detail = ", ".join(filter(None, parts))
        return self.series[setting] + (f": {detail}" if detail else "")

    @cached_property
    def swept(self) -> dict[str, list[str]]:
        """For each method, the keys on which its settings differ."""
        return {
            str(series): labels.differing([self.written[i] for i in rows])
            for series, rows in self.settings.groupby("series").indices.items()
        }

    @cached_property
    def problem_keys(self) -> list[str]:
        """The keys on which the problems differ."""
        keys = labels.differing([self.written[i] for i in self._problems])
        return [key for key in keys if labels.is_problem_key(key) or key == "init"]

    @cached_property
    def data(self) -> list[str]:
        """Each setting's data set by name, or "" throughout where there is only one."""
        names = [
            labels.value(next((each[key] for key in SOURCE_KEYS if each.get(key)), "arrays"))
            for each in self.written
        ]
        return names if len(set(names)) > 1 else [""] * len(names)

    def label(self, setting: int, problem: bool = True) -> str:
        """What sets a setting apart from the rest of its method's, with or without its problem."""
        own = labels.describe(self.written[setting], self.own_keys(setting))
        return ", ".join(filter(None, [self.problem_label(setting) if problem else "", own]))

    def own_keys(self, setting: int) -> list[str]:
        """The keys that its method sweeps within a problem."""
        return [key for key in self.swept[self.series[setting]] if key not in self.problem_keys]

    def problem_label(self, setting: int) -> str:
        rest = labels.describe(self.written[setting], self.keys_beside_data)
        return ", ".join(filter(None, [self.data[setting], rest]))

    @cached_property
    def keys_beside_data(self) -> list[str]:
        """The problem's keys, without those that follow from its data set's name."""
        by_name: dict[str, list[dict[str, Any]]] = {}
        for i in self._problems:
            by_name.setdefault(self.data[i], []).append(self.written[i])
        varying = {key for written in by_name.values() for key in labels.differing(written)}
        return [key for key in self.problem_keys if key in varying or not key.startswith("data.")]

    @cached_property
    def _problems(self) -> list[int]:
        """The first setting of each."""
        return self.settings["problem"].drop_duplicates().index.tolist()
