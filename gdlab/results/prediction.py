"""Predictions from stored results, without JAX and without the user's code."""

import csv
import io
import json
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gdlab import words
from gdlab.data import preparation
from gdlab.data.encoding import read_for_prediction
from gdlab.errors import InputError
from gdlab.results import failures, labels
from gdlab.results.geometry import can_score, run_scores
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored, history

CSV_BLOCK_ROWS = 1 << 16
UNFINISHED = (
    "the last config's best setting has no finished run on all training rows. "
    "Run the study again to finish it, or choose a run with --run."
)


@dataclass(frozen=True)
class Model:
    """One run's weights, with the encoding of the data that it was trained on."""

    stored: Stored
    run: pd.Series

    @staticmethod
    def of(stored: Stored, run_id: str | None = None) -> "Model":
        """That run, or else the selected one."""
        rows = stored.rows("runs", [selected_run(stored) if run_id is None else run_id])
        if rows.empty:
            raise InputError(f"there is no run {run_id!r}. The runs table has each run's run_id.")
        run = rows.iloc[0]
        if run["data_id"] not in stored.manifest.get("data", {}):
            raise InputError("this run minimised model.objective, so it has no data to predict.")
        if not can_score(json.loads(run["settings"])):
            advice = "Call your `scores` on `problem.parameters(weights)`."
            raise InputError(f"this run's model.network is code, which no folder holds. {advice}")
        if run["status"] == "diverged":
            raise InputError(f"run {run_id} diverged, so it has no usable weights.")
        return Model(stored, run)

    def title(self) -> str:
        ranking, run_id = Ranking(self.stored), self.run["run_id"]
        return f"run {run_id} ({ranking.names.title(ranking.runs.set_index('run_id').loc[run_id])})"

    def predict(self, data: Any, threshold: float = 0.5) -> tuple[pd.DataFrame, list[str]]:
        """A row for each row of a file, a DataFrame or a matrix, and notes on reading them."""
        about = self.stored.manifest["data"][self.run["data_id"]]
        classes = about["classes"]
        _check_threshold(threshold, len(classes))
        written = json.loads(self.run["settings"])
        prepare = self._preparation(about).for_model(written.get("intercept", True))
        drops = written.get("data.missing") == "drop"
        notes: list[str] = []
        X, y = read_for_prediction(about["encoding"], data, keep_empty=drops, notes=notes)
        weights = self.stored.rows("weights", [self.run["run_id"]])
        with np.errstate(all="ignore"):
            blocks = prepare.blocks(X, len(about["features"]))
            scores = np.vstack([run_scores(b, written, weights, len(classes)) for b in blocks])
            columns = _classified(scores, y, classes, threshold) if classes else _numbers(scores)
        if empty := pd.isna(columns["prediction"]).sum():
            notes.append(f"No prediction for {words.count(empty, 'row')} with empty cells.")
        return pd.DataFrame(columns, data.index if isinstance(data, pd.DataFrame) else None), notes

    def _preparation(self, about: dict[str, Any]) -> preparation.Preparation:
        """It is stored for all the training rows of one data set, and fits no other run."""
        stored = about["encoding"].get("preparation")
        fitted = preparation.from_json(stored) if stored else preparation.Preparation()
        seed = about.get("generator_seed")
        other_seed = seed is not None and seed != self.run["seed"]
        if fitted.is_fitted and (other_seed or pd.notna(self.run["fold"])):
            raise InputError(
                f"this run's rows were {about['prepared']}, by a fit of its own that is not "
                f"stored. Choose a run without a fold{f', of seed {seed}' * (seed is not None)}."
            )
        return fitted


def _numbers(scores: np.ndarray) -> dict[str, Any]:
    """A model of numeric labels predicts its one score."""
    return {"prediction": scores[:, -1]}


def _classified(
    scores: np.ndarray, y: np.ndarray | None, classes: list[Any], threshold: float
) -> dict[str, Any]:
    if len(classes) == 2:
        # Compared as scores, which still differ where probabilities round to 0.5, 0 or 1.
        chosen = (scores[:, 1] > np.log(threshold) - np.log1p(-threshold)).astype(int)
        probability = np.exp(-_surprise(scores, np.ones_like(chosen)))
    else:
        chosen = scores.argmax(axis=1)
        probability = np.exp(-_surprise(scores, chosen))
    prediction = pd.Categorical.from_codes(np.where(np.isnan(probability), -1, chosen), classes)
    loss = {} if y is None else {"loss": np.where(y < 0, np.nan, _loss(scores, y))}
    return {"prediction": prediction, "probability": probability, **loss}


def _check_threshold(threshold: float, classes: int) -> None:
    if not classes and threshold != 0.5:
        raise InputError("a threshold needs two classes, and this model predicts a number.")
    if not 0 <= threshold <= 1:
        raise InputError(f"the threshold is a probability, from 0 to 1, not {threshold}.")
    if classes > 2 and threshold != 0.5:
        raise InputError(
            f"a threshold needs two classes, and this model has {classes}. "
            "To set one class against the rest, train with data.positive."
        )


def _loss(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's cross-entropy against its class number, or against its proportion."""
    if y.dtype.kind != "f":
        return _surprise(scores, y)
    negative = np.zeros(len(y), int)
    return (1 - y) * _surprise(scores, negative) + y * _surprise(scores, negative + 1)


def _surprise(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """-log of the probability of each row's given class, at full precision in both tails."""
    own = scores[np.arange(len(scores)), classes]
    return np.logaddexp.reduce(np.subtract(scores.T, own, order="C"))


def write_csv(predictions: pd.DataFrame, out: BinaryIO) -> None:
    """As UTF-8. Arrow formats numbers ten times faster than pandas, but would quote every label."""
    columns = [_predicted_cells(predictions["prediction"])]
    columns += [pa.array(predictions[name]) for name in predictions.columns[1:]]
    out.write(",".join(predictions.columns).encode() + b"\n")
    for start in range(0, len(predictions), CSV_BLOCK_ROWS):
        texts = [column[start : start + CSV_BLOCK_ROWS].cast(pa.string()) for column in columns]
        lines = pc.binary_join_element_wise(*texts, ",", null_handling="replace")
        out.write("\n".join([*lines.to_pylist(), ""]).encode())


def _predicted_cells(prediction: pd.Series) -> pa.Array:
    if prediction.dtype.kind == "f":
        # A missing number is written nan, since readers would skip an empty line.
        return pa.array(prediction.to_numpy())
    cells = pa.array([_cell(label) for label in prediction.cat.categories])
    codes = prediction.cat.codes.to_numpy()
    return cells.take(pa.array(codes, mask=codes < 0))


def _cell(label: Any) -> str:
    text, line = labels.as_cell(label), io.StringIO()
    # Many spreadsheets split at semicolons, where a formula could start in the middle of a label.
    quoting = csv.QUOTE_ALL if ";" in text else csv.QUOTE_MINIMAL
    csv.writer(line, quoting=quoting, lineterminator="").writerow([text])  # type: ignore[arg-type]
    return line.getvalue()


def selected_run(stored: Stored) -> str:
    """The id of the one run to predict with: the best of those that the last command asked for."""
    runs = stored.table("runs")
    if len(runs) and not (latest := history.of_last_command(stored)).all():
        if not latest.any():
            raise InputError(UNFINISHED)
        stored = Stored(stored.tables | {"runs": runs[latest]}, stored.manifest)
    ranking = Ranking(stored)
    leaders = ranking.leaders()
    leaders = leaders[leaders["edition"] == leaders["edition"].max()]
    run = ranking.model_of(leaders.index[0])
    if len(leaders) > 1:
        choices = "".join(
            f"\n  --run {ranking.model_of(i)['run_id']}  ({ranking.names.label(i)})"
            for i in leaders.index[:10]
        )
        raise InputError(
            f"these results hold {len(leaders)} problems, which {leaders['select'].iat[0]} cannot "
            "rank against each other. Hold rows out with data.test or data.folds, or choose a run "
            f"with --run. The best of each problem:{choices}"
        )
    if run["status"] == "diverged":
        why = map(words.plain, failures.divergence(ranking))
        raise InputError(" ".join(["every run diverged, so there is no model.", *why]))
    if run["status"] == "interrupted" or pd.notna(run["fold"]):
        raise InputError(UNFINISHED)
    return str(run["run_id"])
