"""The results of a study, as `gdlab.run` and `gdlab.load` return them."""

import html
import os
from typing import TYPE_CHECKING, Any

import pandas as pd

from gdlab.errors import InputError
from gdlab.results import store
from gdlab.results.store import history

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results:
    """Tables that share a `run_id` column, and the manifest that says how they were made."""

    def __init__(self, stored: store.Stored) -> None:
        self.stored = stored

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run: its settings, its status and the last row of its curve."""
        return self.stored.table("runs")

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each run and recorded step."""
        return self.stored.table("curves")

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each run and coefficient, in the units of the data or its prepared features."""
        return self.stored.table("weights")

    @property
    def optimum(self) -> pd.DataFrame:
        """Like `weights`, with the minimiser of each run's problem, or NaN if none is known."""
        table = self.weights.reindex(columns=["run_id", "feature", "class", "minimiser"])
        return table.rename(columns={"minimiser": "weight"})

    @property
    def iterates(self) -> pd.DataFrame:
        """The weights at each recorded step, where they were kept."""
        return self.stored.table("iterates")

    @property
    def manifest(self) -> dict[str, Any]:
        return self.stored.manifest

    def best(self) -> pd.DataFrame:
        """Each method's best setting by `select`, with its means over seeds and folds."""
        from gdlab.report.tables import best_settings
        from gdlab.results.selection import Ranking

        return best_settings(Ranking(self.stored))

    def summary(self) -> str:
        from gdlab.report.summary import summary

        return summary(self.stored)

    def predict(self, data: Any, run: str | None = None, threshold: float = 0.5) -> pd.DataFrame:
        """The table that `gdlab predict` prints, for a file, a DataFrame or a matrix."""
        from gdlab.results.prediction import Model

        return Model.of(self.stored, run).predict(data, threshold)[0]

    def plot(
        self, x: str = "passes", y: str = "gap", best: bool = True, ax: "Axes | None" = None
    ) -> "Axes":
        """One column of `curves` against another, as the median and 10-90% band over seeds.

        Draws each method's best setting, or every setting with `best=False`, on `ax` or on a new
        pyplot figure. Where the gap is not known, the gradient's norm stands in for it, or the
        objective if the loss has a kink.
        """
        from gdlab.report.curves import plot

        return plot(self.stored, x, y, best, ax)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Results:
    """Opens a results folder, or pools several. Runs none of the user's code.

    Where code or data has changed since a run, its `method` says so: "mine (earlier code 3fa91c)".

    Args:
        path: A folder that `gdlab run` or `gdlab.run(out=...)` wrote.
        *more: Further folders.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     config = {"data": {"use": "logistic"}, "steps": 10, "methods": ["gd"]}
    ...     _ = gdlab.run(config, out=folder, report=False)
    ...     load(folder).runs["step"].tolist()
    [10]
    """
    if not all(isinstance(each, str | os.PathLike) for each in (path, *more)):
        raise InputError("gdlab.load takes each folder as an argument: gdlab.load(a, b).")
    return Results(history.with_earlier_marked(store.pool([path, *more])))
