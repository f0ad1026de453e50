"""The config that `gdlab init` writes for a file."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gdlab
from gdlab import InputError
from gdlab.config.starter import starter
from gdlab.config.study import load_study
from gdlab.data.loading import load
from gdlab.data.suggest import suggest

RNG = np.random.default_rng(0)
COLUMNS = {
    "age": RNG.normal(size=60).round(2),
    "ticket": [f"QX {3100 + i}" if i % 4 == 0 else 20011 + 13 * i for i in range(60)],
    "level": ["<0.1" if i % 9 == 0 else round(0.1 + i / 7, 2) for i in range(60)],
    "children": np.resize(["0", "1", "2", "3+"], 60),
    "region": np.resize(['"AS"', '"EU"', '"NA"'], 60),
    "gaps": ["" if i % 5 == 0 else i % 11 for i in range(60)],
    "count": RNG.integers(0, 30, 60),
    "2019": RNG.normal(size=60).round(1),
}
LABELS = RNG.integers(0, 2, 60)


def text_of(names, separator=",", label="Survived"):
    rows = zip(LABELS, *(COLUMNS[name] for name in names), strict=True)
    return "".join(separator.join(map(str, row)) + "\n" for row in [(label, *names), *rows])


@pytest.fixture(scope="module")
def as_run(write):
    """The data section of the starter for this text, and the data as a run of it reads them."""

    def as_run(text):
        spec = load_study(write(starter(write(text)), "study.yaml")).settings[0].data
        return spec, load(spec)

    return as_run


@given(
    st.lists(st.sampled_from(list(COLUMNS)[1:]), unique=True),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["", "Who survived\n", "Notes: age, survived, and more of the same\n\n"]),
)
def test_whatever_it_writes_loads(as_run, names, separator, title):
    spec, dataset = as_run(title + text_of(["age", *names], separator))
    split = dataset.split()
    assert (spec.label, spec.weight) == ("Survived", None)
    assert len(split.train.y) + len(split.test.y) == 60
    assert set(dataset.fitted.schema.input_names) == {"age", *names} - {"ticket", "level"}
    assert ("region=NA" in dataset.features) == ("region" in names)
    assert (spec.missing is None) == ("gaps" not in names)


@pytest.mark.parametrize(
    "title", ["Records: age is in years, and y is the result\nas noted next day\n\n", "About y\n\n"]
)
def test_a_title_that_names_a_column_is_no_header(as_run, title):
    spec, dataset = as_run(title + text_of(["age"], " ", label="Y"))
    assert spec.label == "Y" and dataset.features == ("age",)


def test_a_first_line_that_could_be_data_is_settled(as_run):
    spec, dataset = as_run("0,1,2\n" + "5.5,6,0\n7.5,8,1\n1.5,3,1\n" * 2)
    assert spec.header and len(dataset.split().train.y) == 6


def test_a_slip_in_a_column_of_numbers_is_shown(write):
    with pytest.raises(InputError, match="line 62: '1.2a'"):
        suggest(write(text_of(["age"]) + "1,1.2a\n"))


def test_a_table_of_counts_is_weighted(as_run):
    cells = itertools.product(["1st", "2nd", "3rd", "Crew"], ["Male", "Female"], ["No", "Yes"])
    rows = [",".join([*each, str(7 * i)]) for i, each in enumerate(cells)]
    spec, dataset = as_run("\n".join(["Class,Sex,Survived,Freq", *rows]))
    assert (spec.label, spec.weight, spec.test) == ("Survived", "Freq", None)
    assert dataset.features == ("Class=2nd", "Class=3rd", "Class=Crew", "Sex=Male")


def test_proportions_are_weighted_by_their_trials(as_run):
    spec, dataset = as_run("dose,killed,n\n1,0.2,5\n2,0.25,8\n3,0.5,6\n5,1,7\n")
    assert (spec.label, spec.weight, dataset.features) == ("killed", "n", ("dose",))


@pytest.mark.slow
def test_the_test_rows_do_not_choose_the_winner(write):
    """The labels are coin flips, so some unconverged run is luckier on the test rows."""
    results = gdlab.run(write(starter(path := write(text_of(["age", "count"]))), "study.yaml"))
    runs = results.runs
    optimum = runs[runs["method"] == "newton"].iloc[0]
    assert runs.groupby("setting_id")["test_loss"].mean().min() < optimum["test_loss"] - 1e-4
    chosen, best = results.predict(path), results.predict(path, optimum["run_id"])
    np.testing.assert_allclose(chosen["probability"], best["probability"], atol=1e-6)
