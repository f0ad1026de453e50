"""Which setting is best for each method, and which run stands for it.

A setting is the runs that differ only in seed and fold. A contest is the settings whose scores
mean the same thing: those of one problem when the score is its objective, and those of one data
set when it is measured without the penalty.
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from gdlab.errors import InputError
from gdlab.results import labels, scoring
from gdlab.results.convergence import progress, with_shared_optima
from gdlab.results.naming import Naming
from gdlab.results.store import Stored, history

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
# Up to this many settings of a problem are all drawn; past it, only each method's best.
MAX_COMPARED = 6


class Ranking:
    """The settings of some results, scored by the manifest's `select`.

    `runs` is the runs table with `setting` (a row of `settings`) and `counted` (false for the refit
    of a setting that has folds), and `progress` has a row for each of its rows. `settings` has the
    mean of each measure over the counted runs, and `best` is its winning row for each method in
    each contest.
    """

    def __init__(self, stored: Stored) -> None:
        if stored.table("runs").empty:
            raise InputError("these results hold no runs yet. Run the study to fill them.")
        self.stored = stored = with_shared_optima(stored)
        runs = stored.table("runs").reset_index(drop=True)
        ids = (runs[name].tolist() for name in ("problem_id", "setting_id", "source"))
        setting = scoring.codes(zip(*ids, strict=True))
        in_fold = runs["fold"].notna().to_numpy()
        has_folds = np.bincount(setting, in_fold)[setting] > 0
        numbers = runs.reindex(columns=CONSTANTS).astype(float)
        self.runs = runs.assign(**numbers, setting=setting, counted=in_fold | ~has_folds)
        self.progress = progress(self.runs, stored.table("curves"))
        firsts = self.runs.drop_duplicates("setting").reset_index(drop=True)
        self.written: list[dict[str, Any]] = json.loads(f"[{','.join(firsts['settings'])}]")
        select = stored.manifest.get("select")
        means = scoring.means(self.runs, self.progress, self.written, select)
        described = pd.concat([means, self._identities(firsts)], axis=1)
        self.settings = scoring.scored(described, self.written, select)
        self.series: list[str] = self.settings["series"].tolist()
        self.names = Naming(self.runs, self.settings, self.written)
        self.ranked = self.settings.sort_values(["contest", *scoring.WITHIN_PROBLEM], kind="stable")
        self.best = self.best_of(self.settings, within="contest")

    def best_of(self, settings: pd.DataFrame, within: str = "problem") -> pd.DataFrame:
        """Each method's winner among these settings, for each problem or contest."""
        winners = self._finalists(settings, ["series"]).drop_duplicates([within, "series"])
        return winners.sort_values([within, "colour"], kind="stable")

    def runs_of(self, setting: int) -> pd.DataFrame:
        return self.runs[(self.runs["setting"] == setting) & self.runs["counted"]]

    def model_of(self, setting: int) -> pd.Series:
        """The run that stands for a setting: its first sound seed, on all rows if there is one."""
        return _first_sound(self.runs[self.runs["setting"] == setting])

    def leaders(self) -> pd.DataFrame:
        """The best of the last command's settings in each contest, the newest data first."""
        current = self.settings[~self.settings["superseded"]]
        if current["latest"].any():
            current = current[current["latest"]]
        leaders = self._finalists(current, []).drop_duplicates("contest")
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

    def data_of(self, run: pd.Series) -> dict[str, Any]:
        return self.stored.manifest.get("data", {}).get(run["data_id"], {})

    def classes(self, run: pd.Series) -> list[str]:
        return [labels.value(each) for each in self.data_of(run).get("classes", ())]

    def numbers(self, key: str) -> pd.Series:
        """Each setting's value of this key as a number, or NaN where it is not one."""
        written = [each.get(key, 0 if key in ("l1", "l2") else None) for each in self.written]
        values = pd.Series([each if type(each) in (int, float) else np.nan for each in written])
        if values.hasnans and key in self.runs and self.runs[key].dtype.kind in "fiu":
            return values.fillna(
                self.runs[key].astype(float).groupby(self.runs["setting"]).median()
            )
        return values.astype(float)

    def resolved(self, settings: pd.DataFrame, key: str) -> pd.Series | None:
        """The numbers of these settings, or None unless each has one."""
        values = self.numbers(key)[settings.index]
        return None if values.hasnans else values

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

    def _finalists(self, settings: pd.DataFrame, apart: list[str]) -> pd.DataFrame:
        """The winner of each problem and value of `apart`, with the best of a contest first."""
        ranked = self.ranked[self.ranked.index.isin(settings.index)]
        winners = ranked.drop_duplicates(["problem", *apart])
        return winners.sort_values(["contest", *scoring.BETWEEN_PROBLEMS], kind="stable")

    def _identities(self, firsts: pd.DataFrame) -> pd.DataFrame:
        """What each setting belongs to, from its first run."""
        manifest = self.stored.manifest
        latest = np.bincount(self.runs["setting"], history.of_last_command(self.stored)) > 0
        series, superseded = history.method_names(firsts, self.written, latest, manifest)
        data = manifest.get("data", {})
        ids = {name: firsts[name].astype(str) for name in ("setting_id", "problem_id", "data_id")}
        columns = {
            "edition": [data.get(key, {}).get("edition", 0) for key in ids["data_id"].tolist()],
            "latest": latest,
            "series": series,
            "superseded": superseded,
            "colour": scoring.codes(series),
            "problem": scoring.codes(ids["problem_id"].tolist()),
        }
        return pd.DataFrame(ids | columns)


def _first_sound(runs: pd.DataFrame) -> pd.Series:
    unsound = runs["status"].isin(["diverged", "interrupted"])
    return runs.iloc[np.lexsort((runs["seed"], runs["fold"].notna(), unsound))[0]]
