"""Which cells are one label or level, which are different ones, and which are missing."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.data.encoding import read_for_prediction
from gdlab.data.loading import load
from gdlab.data.readers import delimited
from gdlab.data.spec import DataSpec

# Odds of 1 to 3 in the first two groups of 20 rows, and of 3 to 1 in the last.
OUTCOMES = ([1] * 5 + [0] * 15) * 2 + [1] * 15 + [0] * 5
ONLY_THE_LAST_DIFFERS = [-np.log(3), 0, np.log(9)]


def grouped(*cells):
    rows = zip(np.repeat(cells, 20), OUTCOMES, strict=True)
    return "g,y\n" + "".join(f"{cell},{y}\n" for cell, y in rows)


def counted(counts):
    cells = [cell for cell, count in counts.items() for _ in range(count)]
    return "g,x,y\n" + "".join(f"{cell},{i % 7},{i % 2}\n" for i, cell in enumerate(cells))


def fitted(dataset):
    rows = dataset.split().train
    return sm.Logit(rows.y, sm.add_constant(rows.X)).fit(disp=False).params


@pytest.fixture(params=[100, delimited.HEAD_BYTES], ids=["long", "short"])
def either_length(request):
    """A long file's columns take their types from its head."""
    with mock.patch.object(delimited, "HEAD_BYTES", request.param):
        yield


@pytest.mark.parametrize(
    "counts",
    [
        {"A": 150, "a": 150, "B": 150, "b": 150},
        {"AA": 250, "Aa": 490, "aa": 250, "unknown": 10},
        {"AA": 970, "Aa": 18, "aa": 2, "unknown": 10},
        {"AA": 970, "aa": 20, "unknown": 10},
        {"A": 300, "a": 6, "B": 150, "b": 150},
        {"AABB": 50, "AaBb": 50, "aabb": 50},
        {"BRCA1": 50, "Brca1": 50, "TP53": 50},
        {"250": 30, "250.0": 30, "250.1": 30, "V45": 30},
        {"01": 30, "1": 30, "2": 30},
    ],
)
def test_codes_that_look_alike_stay_apart(read, counts):
    as_level = read(counted(counts), label="y", categorical=("g",))
    assert as_level.fitted.schema.levels["g"] == list(counts)
    assert as_level.split().train.X[:, :-1].sum(axis=0).tolist() == list(counts.values())[1:]
    as_label = read(counted(counts), label="g", classes=tuple(counts))
    assert np.bincount(as_label.split().train.y).tolist() == list(counts.values())
    for dataset in as_level, as_label:
        assert any("are different values" in note for note in dataset.notes)


def test_four_letters_are_four_classes(read):
    text = counted(dict.fromkeys("aAbB", 150))
    assert read(text, label="g").classes == ("A", "a", "B", "b")
    assert read(text, label="g", positive=("a",)).split().train.y.sum() == 150
    assert len(read(text, label="g", classes=("a", "b")).split().train.y) == 300


@pytest.mark.parametrize(
    ("counts", "values"),
    [
        ({"Male": 40, "male": 30, "MALE": 5, "female": 60}, ["female", "Male"]),
        ({"M": 100, "m": 3, "F": 100, "f": 1}, ["F", "M"]),
        ({"Y": 30, "y": 20, "N": 30, "n": 20}, ["N", "Y"]),
        ({"no": 30, "NO": 20, "maybe": 30}, ["maybe", "no"]),
        ({">50K": 30, ">50K.": 20, "<=50K": 30}, ["<=50K", ">50K"]),
        ({"1": 30, "1.0": 20, "+1": 5, "0": 30}, [0, 1]),
        ({"1": 30, "TRUE": 20, "0": 30}, ["0", "1"]),
    ],
)
def test_plain_slips_in_a_file_are_merged(read, counts, values):
    assert read(counted(counts), label="y", categorical=("g",)).fitted.schema.levels["g"] == values
    assert list(read(counted(counts), label="g").classes) == values


def test_short_answers_are_the_long_ones(read):
    dataset = read(counted({"Y": 2, "yes": 2, "n": 2, "No": 2}), label="g")
    assert dataset.split().train.y.tolist() == [1] * 4 + [0] * 4


SPELLINGS = ["yes", "Yes", "yes ", "y", "no", "Male", "male", "male.", "1", "1.0", "01", "true"]


@given(st.lists(st.sampled_from([*SPELLINGS, "NA", "?"]), min_size=2, max_size=6, unique=True))
def test_values_from_python_are_never_merged(values):
    cells = [*values, "other"] * 3
    frame = pd.DataFrame({"g": cells, "x": 1.0, "y": np.arange(len(cells)) % 2})
    dataset = load(DataSpec(label="y", categorical=("g",)), frame)
    X = dataset.split().train.X
    assert len(np.unique(X, axis=0)) == len(values) + 1
    np.testing.assert_array_equal(read_for_prediction(dataset.encoding(), frame)[0], X)
    labels = [cell for cell in cells if cell in SPELLINGS] + ["other", "more"] * 3
    classes = tuple(dict.fromkeys(labels))
    dataset = load(DataSpec(classes=classes), (np.ones((len(labels), 1)), labels))
    assert len(dataset.classes) == len(classes)


@pytest.mark.parametrize("level", ["aa", "NA"])
def test_a_model_of_a_frame_refuses_a_level_that_only_looks_like_one(level):
    dataset = load(DataSpec(missing="mean"), (pd.DataFrame({"g": ["AA", "AG"] * 2}), [0, 1, 1, 0]))
    with pytest.raises(InputError, match=f"unknown level '{level}'"):
        read_for_prediction(dataset.encoding(), pd.DataFrame({"g": [level]}))


@pytest.mark.parametrize("column", ["g", 0, -2])
@pytest.mark.parametrize("quote", ['"', ""])
def test_codes_keep_their_last_zeros(read, write, either_length, quote, column):
    cells = [f"{quote}{code}{quote}" for code in ("038.1", "250.1", "250.10")]
    dataset = read(grouped(*cells), label="y", categorical=(column,))
    assert dataset.features == ("g=250.1", "g=250.10")
    np.testing.assert_allclose(fitted(dataset), ONLY_THE_LAST_DIFFERS, atol=1e-8)
    X, _ = read_for_prediction(dataset.encoding(), write("g\n" + "250.10\n" * 99, "new.csv"))
    assert X.tolist() == [[0, 1]] * 99
    with pytest.raises(InputError, match="could be '250.1' or '250.10'"):
        read_for_prediction(dataset.encoding(), pd.DataFrame({"g": [250.1]}))


@pytest.mark.parametrize("form", ['"{}"', ' "{}" '])
@pytest.mark.parametrize("word", ["NA", "N/A", "null"])
def test_a_quoted_word_is_a_level(read, either_length, form, word):
    text = grouped(*map(form.format, ["AS", "EU", word]))
    frame = pd.DataFrame({"g": np.repeat(["AS", "EU", word], 20), "y": OUTCOMES})
    for dataset in read(text, label="y"), load(DataSpec(label="y"), frame):
        assert dataset.features == ("g=EU", f"g={word}")
        np.testing.assert_allclose(fitted(dataset), ONLY_THE_LAST_DIFFERS, atol=1e-8)


def test_a_bare_mark_is_missing_unless_it_can_only_be_the_level(read, write):
    dataset = read(grouped('"AS"', '"EU"', '"NA"') + "NA,1\n", label="y", missing="drop")
    assert len(dataset.split().train.y) == 60

    def last_row(text):
        return read_for_prediction(dataset.encoding(), write(text, "new.csv"), True)[0][-1]

    assert last_row('g\n"NA"\n').tolist() == last_row("g\nEU\nNA\n").tolist() == [0, 1]
    assert np.isnan(last_row('g\n"EU"\nNA\n')).all()


def test_a_bare_mark_among_regions_is_pointed_out(read):
    dataset = read(grouped("AS", "EU", "NA"), label="y", missing="mean")
    assert any("NA is taken for missing" in note for note in dataset.notes)
    with pytest.raises(InputError, match="line 42.*needs quotes"):
        read(grouped("AS", "EU", "NA"), label="y")


def test_a_quoted_mark_among_numbers_is_missing(read, either_length):
    text = "a,g,y\n" + '"1.5","1","0"\n"2.5","2","1"\n' * 20 + '"NA","1","1"\n"1","NA","0"\n'
    dataset = read(text + '"1","1","?"\n', label="y", categorical=("g",), missing="drop")
    assert dataset.features == ("a", "g=2") and len(dataset.split().train.y) == 40


def test_a_quoted_mark_as_a_label_is_a_region_or_is_asked_about(read):
    assert read(grouped('"AS"', '"EU"', '"NA"'), label="g").classes == ("AS", "EU", "NA")
    with pytest.raises(InputError, match="line 42: the label 'NA' may be a class.*data.classes"):
        read(grouped('"yes"', '"no"', '"NA"'), label="g", missing="drop")


@pytest.mark.parametrize("order", [["low", "high"], ["high", "low"], [2, 1], ["yes", "no"]])
def test_the_later_of_ordered_categories_is_positive(write, order):
    y = pd.Categorical.from_codes([1, 1, 0, 1], order, ordered=True)
    X = np.ones((4, 1))
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    datasets = [load(DataSpec(), (X, given)) for given in (y, frame["y"], frame[["y"]])]
    datasets.append(load(DataSpec(label="y"), frame))
    if isinstance(order[0], str):  # Parquet stores other categories as plain numbers
        datasets.append(load(DataSpec(path=write(frame.to_parquet(), "t.parquet"), label="y")))
    for dataset in datasets:
        assert list(dataset.classes) == order
        assert dataset.split().train.y.tolist() == [1, 1, 0, 1]


def test_categories_that_are_spelt_as_numbers_are_levels():
    frame = pd.DataFrame({"rank": pd.Categorical(["1", "2", "10", "1"])})
    assert load(DataSpec(), (frame, [0, 1, 1, 0])).features == ("rank=2", "rank=10")


def test_the_lowest_of_ordered_levels_is_the_reference():
    order = ["none", "small", "medium", "large"]
    sizes = pd.Categorical(["large", "small", None, "medium"] * 2, order, ordered=True)
    frame = pd.DataFrame({"size": sizes, "age": pd.cut([1, 7, 12, 12] * 2, [0, 5, 10, 15])})
    dataset = load(DataSpec(missing="drop"), (frame, [0, 1] * 4))
    assert dataset.features == ("size=medium", "size=large", "age=(5, 10]", "age=(10, 15]")
    assert dataset.split().train.X[:3].tolist() == [[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1]]
