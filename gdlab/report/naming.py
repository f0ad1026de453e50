"""Names for runs and settings, from the keys that tell them apart."""

from functools import cached_property
from typing import Any

import pandas as pd

from gdlab.report import labels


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
        firsts = self.settings.drop_duplicates("problem").index
        keys = labels.differing([self.written[i] for i in firsts])
        return [key for key in keys if labels.is_problem_key(key) or key == "init"]

    def label(self, setting: int, problem: bool = True, without: str = "") -> str:
        """What sets a setting apart from the rest of its method's, with or without its problem."""
        written = self.written[setting]
        swept = self.swept[self.series[setting]]
        own = labels.describe(written, (k for k in swept if k not in (*self.problem_keys, without)))
        return ", ".join(filter(None, [self.problem_label(setting) if problem else "", own]))

    def problem_label(self, setting: int) -> str:
        parts = [labels.describe(self.written[setting], self.problem_keys)]
        if self._editions > 1:
            parts.append(f"data {self.settings['data_id'].iat[setting][:6]}")
        return ", ".join(filter(None, parts))

    @cached_property
    def _editions(self) -> int:
        return self.settings["edition"].nunique()
