"""Files of Excel, Stata, MATLAB and Weka give what the same table gives as CSV."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from gdlab import InputError
from gdlab.data.encoding import read_for_prediction
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec
from gdlab.data.suggest import suggest

FRAME = pd.DataFrame(
    {
        "dose": [0.1 + 0.2, 1.234, None, 4, 5, 1e-7],
        "region": ["AS", "NA", "AS", "south east", "NA", "AS"],
        "y": ["no", "yes", "yes", "no", "yes", "no"],
    }
)
ARFF = """% A trial
@RELATION 'a trial'

@attribute dose INTEGER
@attribute 'region' { AS, NA, 'south east'}
@attribute y {yes,no}
@data
0.30000000000000004,AS,no
1.234, NA, yes
% a remark
?,AS,yes
4,'south east',no
5,NA,yes
1e-7,AS,no
"""
X, Y = np.arange(12.0).reshape(6, 2) ** 2, np.array([0, 1, 1, 0, 1, 0])


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def titled_sheet(buffer):
    with pd.ExcelWriter(buffer, engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="trial", startrow=2, startcol=1)
        book.sheets["trial"]["A1"] = "The trial of 2020"
        FRAME[:1].to_excel(book, sheet_name="notes")


def archive(buffer, member):
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, "text")


TABLES = {
    "plain.xlsx": lambda: saved(FRAME.to_excel, index=False),
    "titled.xlsx": lambda: saved(titled_sheet),
    "new.dta": lambda: saved(FRAME.to_stata, version=118),
    "old.dta": lambda: saved(FRAME.astype({"y": "category"}).to_stata, version=114),
    "weka.arff": ARFF.encode,
    "weka.arff.gz": lambda: gzip.compress(ARFF.replace("\n", "\r\n").encode()),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_as_its_frame(write, name):
    path = write(TABLES[name](), name)
    section, dataset = suggest(path)
    expected = load(DataSpec(label="y", missing="mean"), FRAME).split().train
    assert section["label"] == "y" and dataset.classes == ("no", "yes")
    assert dataset.features == ("dose", "region=NA", "region=south east")
    for found, y in (
        (dataset.split().train.X, dataset.split().train.y),
        read_for_prediction(dataset.encoding(), path),
    ):
        np.testing.assert_allclose(found, expected.X, rtol=1e-15)
        np.testing.assert_array_equal(y, expected.y)


def test_statas_value_labels(write):
    frame = pd.DataFrame({"age": [30, 99, 41, 52], "y": [0, 1, 1, 0]})
    labels = {"y": {0: "well", 1: "ill"}, "age": {99: "refused"}}
    path = write(saved(frame.to_stata, value_labels=labels), "labelled.dta")
    with pytest.raises(InputError, match="row 1: 'refused' in column 'age'"):
        load(DataSpec(path=path, label="y"))
    assert load(DataSpec(path=path, label="y", categorical=("age",))).classes == ("well", "ill")


def test_wekas_nominal_numbers_are_levels(read):
    text = "@relation r\n@attribute a {1,2,3}\n@attribute y {0,1}\n@data\n1,0\n2,1\n3,1\n1,0\n"
    assert read(text, label="y").features == ("a=2", "a=3")


@pytest.mark.parametrize(
    ("variables", "keys"),
    [
        ({"X": X, "y": Y[:, None], "Xval": X[:3], "yval": Y[:3]}, {}),
        ({"features": X, "labels": Y.astype(np.uint8), "rate": 0.1, "about": "text"}, {}),
        ({"X": X.T, "Y": Y}, {}),
        ({"A": sparse.csc_array(X), "b": Y}, {}),
        ({"data": np.column_stack([X, Y])}, {"label": -1}),
    ],
)
def test_matlab(write, dense, variables, keys):
    path = write(saved(savemat, variables, do_compression=True), "ex.mat")
    dataset = load(DataSpec(path=path, **keys))
    np.testing.assert_array_equal(dense(dataset.split().train.X), X)
    np.testing.assert_array_equal(dataset.split().train.y, Y)
    np.testing.assert_array_equal(dense(read_for_prediction(dataset.encoding(), path)[0]), X)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", saved(savemat, {"train": X, "test": X}), "named X.*train, test"),
        ("a.mat", saved(savemat, {"X": X})[:170], "cannot be read as MATLAB"),
        ("a.mat", b"MATLAB 7.3 MAT-file\0", "MATLAB 7.3.*save -v7"),
        ("a.dta", b"<stata_dta><header>\0", "cannot be read as Stata"),
        ("a.arff", ARFF.replace("5,NA", "5,EU"), "cannot be read as ARFF.*line 13"),
        ("a.xlsx", saved(archive, "xl/workbook.xml"), "cannot be read as Excel"),
        ("a.xlsx", saved(pd.DataFrame().to_excel), "no rows"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "old or binary Excel"),
        ("a.ods", saved(archive, "mimetype"), "OpenDocument"),
        ("a.zip", saved(archive, "a.csv"), "zip archive"),
        ("a.rds", gzip.compress(b"X\n"), "R data file"),
        ("a.csv", gzip.compress(b"a,y\n"), "lacks .gz"),
        ("a.data", b"$FL2@(#) SPSS\0", "SPSS"),
        ("a", pickle.dumps([0, 1]), "pickle"),
        ("a.feather", saved(FRAME.to_feather), "Feather"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusals_name_the_format(write, name, content, message):
    with pytest.raises(InputError, match=message):
        load(DataSpec(path=write(content, name), label="y"))
