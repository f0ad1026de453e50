"""Run ids and stored encodings as version 0.1.0 wrote them, against today's reading of data."""

import numpy as np
import pandas as pd
import pytest

import gdlab
from gdlab.data.encoding import read_for_prediction


def table(cells, labels=("0", "1")):
    rows = zip(np.resize(cells, 60), np.resize(np.repeat(labels, 5), 60), strict=True)
    return "g,y\n" + "".join(f"{cell},{label}\n" for cell, label in rows)


def frame(cells, labels=(0, 1), order=None):
    y = np.resize(np.repeat(labels, 5), 60)
    y = y if order is None else pd.Categorical(y, order, ordered=True)
    return pd.DataFrame({"g": np.resize(cells, 60), "y": y})


LEVELS = ["u", "v", "w"]
NOW_READ_OTHERWISE = {
    "letter case": (table(["AA", "Aa", "unknown"]), "e64e24ba437d4e7b"),
    "last zeros": (table(["038.1", "250.1", "250.10"]), "92558cb76c679b80"),
    "quoted word": (table(['"AS"', '"EU"', '"NA"']), "575947ac4e106432"),
    "word in a frame": (frame(["AS", "EU", "NA"]), "94ab08c90e7fa0b3"),
    "case in a frame": (frame(["Male", "male", "female"]), "349a61c3bed18b87"),
    "ordered label": (frame(LEVELS, ["low", "high"], ["low", "high"]), "51063be1837e41b3"),
}
READ_AS_BEFORE = {
    "slips": (table(["Male", "male", "female", "other"], ["no", "Yes", "yes"]), "dd4142aba7f26f5a"),
    "codes": (table(['"038.1"', '"250.10"', '"401.9"']), "16fa5f7b6fa74eb0"),
    "bare mark": (table(['"AS"', '"EU"', '"SA"', "NA"]), "c92ebc8bef9f5fbf"),
    "mark among numbers": (table(['"1"', '"2"', '"3"', '"NA"']), "c76cb3f9c93b924c"),
    "padded frame": (frame([" u", " v", " w"], ["2", "10"]), "054e93c6c8e298f5"),
    "sorted order": (frame(LEVELS, ["no", "yes"], ["no", "yes"]), "6b349348e8e58b78"),
}


@pytest.mark.parametrize("name", NOW_READ_OTHERWISE | READ_AS_BEFORE)
def test_a_run_id_changes_if_and_only_if_the_result_does(write, name):
    source, earlier_id = (NOW_READ_OTHERWISE | READ_AS_BEFORE)[name]
    data = {"label": "y", "categorical": ["g"], "missing": "mean"}
    if isinstance(source, str):
        data["path"], source = write(source), None
    config = {"data": data, "methods": [{"use": "gd"}], "steps": 0, "gap": False}
    (run_id,) = gdlab.run(config, source).runs["run_id"]
    assert (run_id == earlier_id) == (name in READ_AS_BEFORE)


def earlier_encoding(levels, classes, fill=None):
    schema = {"width": 2, "given_names": ["g", "y"], "index_base": None, "inputs": [0]}
    return {
        "schema": schema | {"levels": {"g": levels}, "label": 1, "weight": None},
        "labelling": {
            "classes": classes,
            "known": [[classes[0], 0], [classes[1], 1]],
            "others": None,
        },
        "polynomial": 1,
        "fill": fill,
        "separator": None,
        "decimal": None,
    }


@pytest.mark.parametrize(
    ("encoding", "cells", "labels", "X", "y"),
    [
        (
            earlier_encoding(["Aa", "unknown"], ["a", "b"]),
            "AA aa unknown",
            "A a B",
            [0, 0, 1],
            [0, 0, 1],
        ),
        (
            earlier_encoding([38.1, 250.1], [0, 1]),
            "250.1 250.10 038.1",
            "1 0 1",
            [1, 1, 0],
            [1, 0, 1],
        ),
        (
            earlier_encoding(["AS", "EU"], [0, 1], [0.5]),
            "NA EU AS",
            "1 NA 0",
            [0.5, 1, 0],
            [1, -1, 0],
        ),
        (
            earlier_encoding(["u", "v"], ["high", "low"]),
            "u v u",
            "low high low",
            [0, 1, 0],
            [1, 0, 1],
        ),
    ],
)
def test_an_earlier_model_reads_new_rows_as_it_was_trained(write, encoding, cells, labels, X, y):
    order = list(dict.fromkeys(labels.split()))
    new = pd.DataFrame({"g": cells.split(), "y": pd.Categorical(labels.split(), order, True)})
    for source in new, write(new.to_csv(index=False, quoting=1)):
        found_X, found_y = read_for_prediction(encoding, source)
        assert (found_X[:, 0].tolist(), found_y.tolist()) == (X, y)
