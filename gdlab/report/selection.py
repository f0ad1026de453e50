"""Which setting is best for each method, and which run stands for it.

A setting is the runs that differ only in seed and fold. A contest is the settings whose scores
mean the same thing: those of one problem when the score is its objective, and those of one data
set when it is measured without the penalty.
"""

import copy
import json
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.measures import MEASURES
from gdlab.report import labels
from gdlab.report.naming import Naming
from gdlab.store import Stored
from gdlab.store.conventions import OTHER_AIMS

MAXIMISED = {"accuracy", "test_accuracy"}
ACROSS_PROBLEMS = {"loss", "test_loss", *MAXIMISED}
# These change the features but not the rows, so held-out scores still compare.
FEATURE_KEYS = {"data.standardize", "data.polynomial", "data.features", "data.categorical"}
CONSTANTS = (
    "learning_rate",
    "n",
    "L",
    "Lmax",
    "mu",
    "optimum",
    "optimum_error",
    "optimum_distance",
)
FUNCTION_KEYS = ("use", "loss", "objective")
# Up to this many settings of a problem are all drawn; past it, only each method's best.
MAX_COMPARED = 6


class Ranking:
    """The settings of some results, scored by the manifest's `select`.

    `runs` is the runs table with `setting` (a row of `settings`) and `counted` (false for the refit
    of a setting that has folds). `settings` has the mean of each measure over the counted runs,
    and `best` is its winning row for each method in each contest.
    """

    _latest: ClassVar["Ranking | None"] = None

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        runs = stored.table("runs").reset_index(drop=True)
        if runs.empty:
            raise InputError("these results hold no runs yet. Run the study to fill them.")
        setting = _codes(zip(runs["problem_id"], runs["setting_id"], runs["source"], strict=True))
        in_fold = runs["fold"].notna().to_numpy()
        has_folds = np.bincount(setting, in_fold)[setting] > 0
        numbers = runs.reindex(columns=CONSTANTS).astype(float)
        self.runs = runs.assign(**numbers, setting=setting, counted=in_fold | ~has_folds)
        firsts = self.runs.drop_duplicates("setting").reset_index(drop=True)
        self.written: list[dict[str, Any]] = json.loads(f"[{','.join(firsts['settings'])}]")
        self.settings = self._scored(firsts)
        self.series: list[str] = self.settings["series"].tolist()
        self.names = Naming(self.runs, self.settings, self.written)
        order = ["contest", "lost", "partial", "cost", "passes", "pathless"]
        self.ranked = self.settings.sort_values(order, kind="stable")
        self.best = self.best_of(self.settings, within="contest")

    @classmethod
    def of(cls, stored: Stored) -> "Ranking":
        """Ranks again only if the runs differ from the last call's: one command asks three times.

        They are compared by content, since users may edit their tables in place.
        """
        runs, manifest = stored.table("runs"), stored.manifest
        basis = {
            "select": manifest.get("select"),
            "sources": list(manifest.get("sources", ())),
            "data": {
                key: {"edition": entry.get("edition", 0)}
                for key, entry in manifest.get("data", {}).items()
            },
        }
        known = cls._latest
        if not (
            known and known.stored.manifest == basis and known.stored.table("runs").equals(runs)
        ):
            known = cls._latest = cls(Stored({"runs": runs.copy()}, basis))
        ranking = copy.copy(known)
        ranking.stored = stored
        return ranking

    def best_of(self, settings: pd.DataFrame, within: str = "problem") -> pd.DataFrame:
        """Each method's winner among these settings, for each problem or contest."""
        ranked = self.ranked[self.ranked.index.isin(settings.index)]
        winners = ranked.drop_duplicates([within, "series"])
        return winners.sort_values([within, "colour"], kind="stable")

    def runs_of(self, setting: int) -> pd.DataFrame:
        return self.runs[(self.runs["setting"] == setting) & self.runs["counted"]]

    def model_of(self, setting: int) -> pd.Series:
        """The run that stands for a setting: its first sound seed, on all rows if there is one."""
        return _first_sound(self.runs[self.runs["setting"] == setting])

    def leaders(self) -> pd.DataFrame:
        """The best setting of each contest over all methods, the newest data first."""
        current = self.ranked[~self.ranked["superseded"]]
        leaders = current.drop_duplicates("contest")
        return leaders.sort_values("edition", ascending=False, kind="stable")

    def featured(self, table: str) -> pd.Series | None:
        """The best sound model among those that have rows in this table."""
        present = self.runs["run_id"].isin(self.stored.table(table)["run_id"].unique().tolist())
        runs = self.runs[present & (self.runs["status"] != "diverged")]
        order = [*self.leaders().index, *self.ranked.index]
        candidates = set(runs["setting"].tolist())
        setting = next((setting for setting in order if setting in candidates), None)
        return None if setting is None else _first_sound(runs[runs["setting"] == setting])

    def companions(self, run: pd.Series) -> pd.DataFrame:
        """The runs to draw with this one: the other contenders on the very same rows."""
        settings = self.settings[self.settings["problem_id"] == run["problem_id"]]
        if len(settings) > MAX_COMPARED:
            settings = self.best_of(settings)
        runs = self.runs[self.runs["setting"].isin([run["setting"], *settings.index])]
        same_fold = runs["fold"].fillna(-1) == (-1 if pd.isna(run["fold"]) else run["fold"])
        return runs[same_fold & (runs["seed"] == run["seed"])]

    @cached_property
    def worsened(self) -> pd.Series:
        """For each setting, how many runs ended above their first objective without overflowing."""
        curves, runs = self.stored.table("curves"), self.runs
        first = curves[curves["step"] == 0]
        start = (
            runs["run_id"]
            .astype(str)
            .map(pd.Series(first["objective"].to_numpy(float), first["run_id"].astype(str)))
        )
        worse = runs["objective"] > start + 1e-5 * start.abs()  # past float32's rounding
        aiming = np.array([each.get("use") not in OTHER_AIMS for each in self.written])
        worse &= runs["counted"] & (runs["status"] != "diverged") & aiming[runs["setting"]]
        return worse.groupby(runs["setting"]).sum()

    def data_of(self, run: pd.Series) -> dict[str, Any]:
        return self.stored.manifest.get("data", {}).get(run["data_id"], {})

    def classes(self, run: pd.Series) -> list[str]:
        return [labels.value(each) for each in self.data_of(run).get("classes", ())]

    def resolved(self, settings: pd.DataFrame, key: str) -> pd.Series | None:
        """A setting's value as a number for each of these settings, or None if it is not one."""
        written = [
            self.written[i].get(key, 0 if key in ("l1", "l2") else None) for i in settings.index
        ]
        if all(type(value) in (int, float) for value in written):
            return pd.Series(written, index=settings.index, dtype=float)
        if key in self.runs and self.runs[key].dtype.kind in "fiu":
            values = self.runs[key].astype(float).groupby(self.runs["setting"]).median()
            if values[settings.index].notna().all():
                return values[settings.index]
        return None

    def differing_only_in(
        self,
        settings: pd.DataFrame,
        index: int,
        keys: list[str],
        among: list[str] | None = None,
    ) -> pd.DataFrame:
        """The settings that equal the one at `index` except in `keys`.

        With `among`, only those keys are compared, and other methods count too.
        """
        model, reference = self.written[index], self.settings.loc[index]
        settings = settings[settings["edition"] == reference["edition"]]
        if among is None:
            settings = settings[settings["series"] == reference["series"]]
            among = self.names.swept[reference["series"]]
        fixed = [key for key in among if key not in keys]
        same = [all(self.written[i].get(k) == model.get(k) for k in fixed) for i in settings.index]
        return settings[np.array(same, dtype=bool)]

    def _scored(self, firsts: pd.DataFrame) -> pd.DataFrame:
        runs = self.runs[self.runs["counted"]]
        asked = self.stored.manifest.get("select") or "test_loss"
        names = dict.fromkeys(["step", "passes", *MEASURES, "seconds", asked])
        values = runs[[name for name in names if name in runs]].astype(float)
        diverged = runs["status"] == "diverged"
        table = values.mask(diverged, axis=0).groupby(runs["setting"]).mean()
        by_setting = runs.groupby("setting")
        table["runs"] = by_setting.size()
        table["learning_rate"] = by_setting["learning_rate"].median()
        table["folds"] = by_setting["fold"].nunique()
        table["diverged"] = diverged.groupby(runs["setting"]).sum()
        table["interrupted"] = (runs["status"] == "interrupted").groupby(runs["setting"]).sum()
        table = table.reset_index(drop=True)
        for name in ("method", "setting_id", "problem_id", "data_id"):
            table[name] = firsts[name].astype(str)
        data = self.stored.manifest.get("data", {})
        table["edition"] = [
            data.get(key, {}).get("edition", 0) for key in firsts["data_id"].tolist()
        ]
        table["series"], table["superseded"] = self._series(firsts)
        table["colour"] = _codes(table["series"])
        table["problem"] = _codes(table["problem_id"])

        rows = self._same_rows(table, asked)
        measured = table[asked].notna() if asked in table else pd.Series(False, table.index)
        usable = measured.groupby(rows).transform("any").to_numpy()
        table["select"] = np.where(usable, asked, "objective")
        table["score"] = np.where(usable, table.get(asked, np.nan), table["objective"])
        across = usable & (asked in ACROSS_PROBLEMS)
        table["contest"] = _codes(np.where(across, -1 - rows, table["problem"]))
        table["cost"] = table["score"].where(~table["select"].isin(MAXIMISED), -table["score"])
        # Sorted on before the score, so that leaving out bad seeds or hard folds never pays.
        table["lost"] = table["diverged"] / table["runs"]
        all_folds = table.groupby("contest")["folds"].transform("max")
        table["partial"] = (table["interrupted"] > 0) | (table["folds"] < all_folds)
        # Of two equal runs, the one whose iterates were kept can be animated.
        table["pathless"] = [not written.get("record.weights") for written in self.written]
        return table

    def _same_rows(self, table: pd.DataFrame, asked: str) -> np.ndarray:
        """A code for each setting, equal where `asked` is the same measure of the same rows."""

        def matters(key: str) -> bool:
            if key.startswith("data."):
                return key not in FEATURE_KEYS
            return key.split(".")[0] == "loss" and asked not in MAXIMISED

        firsts = table.drop_duplicates("problem")
        keys = [k for k in labels.differing([self.written[i] for i in firsts.index]) if matters(k)]
        of_problem = _codes(
            (edition, *(repr(self.written[i].get(key)) for key in keys))
            for i, edition in firsts["edition"].items()
        )
        return of_problem[table["problem"]]

    def _series(self, firsts: pd.DataFrame) -> tuple[list[str], list[bool]]:
        """Each setting's method, marked with its code's digest where that code has changed."""
        methods, sources = firsts["method"].tolist(), firsts["source"].tolist()
        code = [
            (method, *(repr(v) for k, v in written.items() if source and k.endswith(FUNCTION_KEYS)))
            for method, source, written in zip(methods, sources, self.written, strict=True)
        ]
        # The last command's code is current, even where it was changed back and trained nothing.
        current = set(self.stored.manifest.get("sources", ()))
        pairs = list(zip(code, sources, strict=True))
        newest = dict(sorted(pairs, key=lambda pair: pair[1] in current))
        superseded = [newest[key] != source and source not in current for key, source in pairs]
        series = [
            f"{method} (earlier code {source[:6]})" if old else method
            for method, source, old in zip(methods, sources, superseded, strict=True)
        ]
        return series, superseded


def _first_sound(runs: pd.DataFrame) -> pd.Series:
    unsound = runs["status"].isin(["diverged", "interrupted"])
    return runs.iloc[np.lexsort((runs["seed"], runs["fold"].notna(), unsound))[0]]


def _codes(keys: Iterable[Hashable]) -> np.ndarray:
    """Numbers from 0 for distinct keys, in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys])
