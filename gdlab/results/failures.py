"""Notes on runs that overflowed or got worse. They blame the step size only on evidence."""

import numpy as np
import pandas as pd

from gdlab import words
from gdlab.results import labels
from gdlab.results.selection import Ranking

MAX_NAMED = 12
MAX_RATES_NAMED = 4
# The logarithm of the growth that makes a square overflow in float32.
OVERFLOW = 44


def divergence(ranking: Ranking) -> list[str]:
    """A note for each method that has no sound setting, or a NaN that no step size explains."""
    settings, runs = ranking.settings, ranking.runs
    lost = runs[(runs["status"] == "diverged") & runs["counted"]]
    if lost.empty:
        return []
    curve, setting = ranking.progress.loc[lost.index], lost["setting"].to_numpy()
    grew = curve["last_objective"] > curve["start"] + curve["start"].abs()
    # Where it failed before its first record, only the step size itself can speak.
    growth = lost["step"] * np.log((lost["learning_rate"] * _smoothness(lost) - 1).clip(lower=1))
    suspect = (growth > OVERFLOW) | _smaller_did_better(ranking, "diverged")[setting]
    explained = grew | ((curve["last_step"] == 0) & suspect)
    best = ranking.best[ranking.best["diverged"] > 0]
    contests = pd.MultiIndex.from_frame(settings.loc[setting, ["contest", "series"]])
    hopeless = contests.isin(list(zip(best["contest"], best["series"], strict=True)))
    lost = lost.assign(series=contests.get_level_values("series"), explained=explained)
    notes = []
    told = lost[hopeless | ~explained].sort_values(["explained", "learning_rate", "step"])
    for series, own in told.groupby("series", sort=False):
        run = own.iloc[0]
        which = ranking.names.title(run)
        when = _when(run, curve.at[run.name, "last_step"])
        if run["explained"]:
            places = dict.fromkeys(ranking.names.data[i] for i in own["setting"])
            where = f" on {', '.join(places)}" if any(places) else ""
            notes.append(
                f"Every setting of {series}{where} has runs that diverged. One ({which}) "
                f"overflowed {when}. Try a smaller learning_rate."
            )
        else:
            count = words.count((~own["explained"]).sum(), "run")
            notes.append(
                f"A NaN or an infinity ended {count} of {series}, with no growth recorded before "
                f"it. In one ({which}) it appeared {when}. Look for a division by zero, or a "
                "logarithm or root of a negative number. JAX_DEBUG_NANS=1 gives the line."
            )
    return notes


def _when(run: pd.Series, last_finite: float) -> str:
    if pd.notna(run.get("nan_step")):
        return f"at step {run['nan_step']:,.0f}"
    step = run["step"]
    if not step - last_finite > 1:
        return f"at step {step:,}"
    return f"between steps {last_finite:,.0f} and {step:,} (`record: {{every: 1}}` gives the step)"


def worsening(ranking: Ranking) -> list[str]:
    """Names the step sizes of the runs that ended above their start."""
    settings = ranking.settings
    worse = settings[settings["worsened"] > 0].sort_values("learning_rate")
    if worse.empty:
        return []
    places: dict[str, list[str]] = {}
    data = np.array(ranking.names.data)
    first = pd.Series(settings.index).groupby(data).transform("min")
    for _, own in worse.groupby(["colour", first[worse.index]]):
        text = own["series"].iat[0] + _rates(ranking, own)
        places.setdefault(text, []).append(data[own.index[0]])
    named = [text + f" on {', '.join(sets)}" * any(sets) for text, sets in places.items()]
    if len(named) > MAX_NAMED:
        named[MAX_NAMED:] = [f"and {len(named) - MAX_NAMED:,} more"]
    reach = (ranking.runs["learning_rate"] * _smoothness(ranking.runs)).groupby(
        ranking.runs["setting"]
    )
    # A step below 1/L cannot overshoot, so there the direction is at fault.
    too_long = ~(reach.max() < 1) | _smaller_did_better(ranking, "worsened")
    advised = any(too_long[i] and takes_rate(ranking, i) for i in worse.index)
    return [
        f"{words.count(worse['worsened'].sum(), 'run')} ended with a higher objective than at the "
        f"start: {'; '.join(named)}." + " What would help there: a smaller learning_rate." * advised
    ]


def _rates(ranking: Ranking, worse: pd.DataFrame) -> str:
    """The step sizes of these settings of one method, which come in rising order."""
    written = [ranking.written[i] for i in worse.index if ranking.written[i].get("learning_rate")]
    rates = list(dict.fromkeys(labels.value_of(each, "learning_rate") for each in written))
    settings = ranking.settings
    rivals = settings[settings["problem"].isin(worse["problem"])]
    rivals = rivals[rivals["series"] == worse["series"].iat[0]]
    sound = rivals["learning_rate"][rivals["worsened"] + rivals["diverged"] == 0]
    if len(rates) > 1 and sound.max() < worse["learning_rate"].min():
        return f" at learning_rate={rates[0]} and above"
    return f" at learning_rate={words.listed(rates, MAX_RATES_NAMED, counted=True)}" * bool(rates)


def takes_rate(ranking: Ranking, index: int) -> bool:
    written = any(key.startswith("learning_rate") for key in ranking.written[index])
    return written or pd.notna(ranking.settings.at[index, "learning_rate"])


def _smoothness(runs: pd.DataFrame) -> pd.Series:
    """The most curvature that a step can meet: a batch's may be that of its worst row."""
    batched = runs["batch_size"] < runs["n"] if "batch_size" in runs else False
    return pd.Series(np.where(batched, runs["Lmax"], runs["L"]), runs.index)


def _smaller_did_better(ranking: Ranking, fate: str) -> np.ndarray:
    """For each setting, whether its method escaped this fate with a smaller step size."""
    settings = ranking.settings
    sound = settings["learning_rate"].where(settings[fate] + settings["diverged"] == 0)
    least = sound.groupby([settings["problem"], settings["series"]]).transform("min")
    return (least < settings["learning_rate"]).to_numpy()
