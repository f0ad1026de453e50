"""Small tables for the figures that need the data, which the report itself never sees."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from gdlab.data.rows import Examples, Split
from gdlab.data.transforms import center_and_spread
from gdlab.results.conventions import NETWORK_KEY, OTHER_AIMS
from gdlab.results.geometry import MAX_WEIGHTS, can_score, monomials, path_of, run_scores
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored

Objective = Callable[[np.ndarray], np.ndarray]

MAX_POINTS = 2000
MAX_CONTOUR_WORK = 2e7  # grid points times rows
BINS = 10
# The losses under which the sigmoid of a score is meant as a probability.
PROBABILISTIC = ("cross_entropy", "squared")


def views(
    stored: Stored,
    split_of: Callable[[str], Split | None],
    objective_of: Callable[[str], Objective],
) -> dict[str, pd.DataFrame]:
    """Those of `contours`, `points`, `spreads`, `calibration` and `confusion` for the best run.

    `split_of` gives a run's data, and `objective_of` its objective as a function of an (m, 2) array
    of weights in the data's own units. Neither is called unless a table needs it.
    """
    if stored.table("runs").empty:
        return {}
    ranking = Ranking(stored)
    run = ranking.featured("weights")
    if run is None:
        return {}
    run_id, written = run["run_id"], ranking.written[run["setting"]]
    weights = stored.rows("weights", [run_id])
    n_classes = len(ranking.classes(run))
    degree = 1 if "data.transform" in written else int(written.get("data.polynomial", 1))
    planar = len(ranking.data_of(run).get("features", ())) == degree * (degree + 3) // 2
    linear = NETWORK_KEY not in written
    planar = planar and linear and n_classes > 0  # numeric labels have no boundary
    tested = n_classes > 0 and pd.isna(run["fold"]) and pd.notna(run["test_accuracy"])
    tested = tested and can_score(written)

    tables = {}
    if linear and len(weights) == 2 and n_classes <= 2:
        tables["contours"] = _contours(ranking, run, objective_of(run_id))
    many = linear and len(weights) > MAX_WEIGHTS and bool(ranking.data_of(run))
    split = split_of(run_id) if planar or tested or many else None
    if split is not None and many:
        spread = split.spread
        if spread is None:
            spread = center_and_spread(split.train.X, split.train.weights)[1]
        tables["spreads"] = pd.DataFrame({"spread": spread})
    if split is not None and planar:
        tables["points"] = _points(split.train, degree)
    if split is not None and split.test is not None and tested:
        scores = run_scores(split.test.X, written, weights, n_classes)
        tables["confusion"] = _confusion(scores, split.test)
        loss = written.get("loss", "cross_entropy")
        if loss in PROBABILISTIC and written.get("use") not in OTHER_AIMS:
            tables["calibration"] = _calibration(scores, split.test)
    return {
        name: table.assign(run_id=run_id)[["run_id", *table]]
        for name, table in tables.items()
        if not table.empty
    }


def _contours(ranking: Ranking, run: pd.Series, objective: Objective) -> pd.DataFrame:
    final = ranking.stored.rows("weights", [run["run_id"]])["weight"].to_numpy()
    paths = [path_of(ranking.stored, other)[1] for other in ranking.companions(run)["run_id"]]
    own = np.vstack([final, path_of(ranking.stored, run["run_id"])[1].reshape(-1, 2)])
    visited = np.vstack([own, *(path.reshape(-1, 2) for path in paths)])
    # A path that flies off must not shrink the best one to a dot.
    reach = 4 * (np.ptp(own, axis=0).max() or 1.0)
    visited = visited[(np.abs(visited - final) <= reach).all(axis=1)]
    low, high = visited.min(axis=0), visited.max(axis=0)
    margin = 0.3 * np.where(high > low, high - low, (high - low).max() or 3.0)
    side = int(np.clip(math.sqrt(MAX_CONTOUR_WORK / np.fmax(run["n"], 1)), 12, 90))
    x, y = np.meshgrid(*np.linspace(low - margin, high + margin, side).T)
    grid = np.column_stack([x.ravel(), y.ravel()])
    values = np.asarray(objective(grid), dtype=float)
    return pd.DataFrame({"x": grid[:, 0], "y": grid[:, 1], "objective": values})


def _points(train: Examples, degree: int) -> pd.DataFrame:
    rows = np.arange(len(train.y)) if train.weights is None else np.flatnonzero(train.weights)
    if len(rows) > MAX_POINTS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False))
    X = sparse.csr_array(train.X[rows]).toarray()  # type: ignore[index]
    # A table with that many columns need not be two features and their powers.
    if not np.allclose(X, monomials(X[:, :2], degree), rtol=1e-4):
        return pd.DataFrame()
    label = train.y[rows].astype(int)
    return pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "label": label, "degree": degree})


def _confusion(scores: np.ndarray, test: Examples) -> pd.DataFrame:
    k = scores.shape[1]
    counts = np.bincount(test.y.astype(int) * k + scores.argmax(axis=1), test.weights)
    cells = np.flatnonzero(counts)
    return pd.DataFrame(
        {"actual": cells // k, "predicted": cells % k, "rows": counts[cells].astype(float)}
    )


def _calibration(scores: np.ndarray, test: Examples) -> pd.DataFrame:
    """Of the positive class's probability, or past two classes of the predicted one's."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    named = np.ones(len(scores), int) if scores.shape[1] == 2 else scores.argmax(axis=1)
    probability = odds[np.arange(len(odds)), named] / odds.sum(axis=1)
    weights = np.ones(len(odds)) if test.weights is None else test.weights
    bins = np.minimum(probability * BINS, BINS - 1).astype(int)
    rows, predicted, observed = (
        np.bincount(bins, weights * each) for each in (1, probability, test.y == named)
    )
    used = rows > 0
    means = {"predicted": predicted[used] / rows[used], "observed": observed[used] / rows[used]}
    return pd.DataFrame(means | {"rows": rows[used]})
