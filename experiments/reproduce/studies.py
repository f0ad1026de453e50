"""Running a shipped config, and reading its tables."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gdlab

CONFIGS = Path(__file__).parents[2] / "configs"


class Finding(NamedTuple):
    what: str
    ours: float
    # The source's number, or in words what it shows where it gives none.
    published: str = ""
    # By NumPy, statsmodels or LIBLINEAR, without gdlab.
    computed: str = ""
    digits: int = 3


@cache
def study(config: str, *overrides: str) -> gdlab.Results:
    return gdlab.run(CONFIGS / f"{config}.yaml", overrides=overrides)


def first_runs(results: gdlab.Results, by: str = "method") -> pd.DataFrame:
    """The runs of seed 0, indexed by a column that tells them apart."""
    return results.runs[results.runs["seed"] == 0].set_index(by)


def curve(results: gdlab.Results, run_id: str) -> pd.DataFrame:
    return results.curves[results.curves["run_id"] == run_id].set_index("step")


def path(results: gdlab.Results, run_id: str) -> np.ndarray:
    """A row of weights for each recorded step."""
    rows = results.iterates[results.iterates["run_id"] == run_id]
    return rows["weight"].to_numpy().reshape(rows["step"].nunique(), -1)
