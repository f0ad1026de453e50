"""Every release must open `format1/`. Never write it again: add a folder for a new format.

It holds two steps of gd at rates 1 and 4, with no intercept, on x = 1 and y = yes, yes, yes, no.
"""

import shutil
from pathlib import Path

import numpy as np
from scipy.special import expit

import gdlab
from gdlab.report.page import write_report
from gdlab.results import store
from tests.synthetic import run, stored

FIXTURE = Path(__file__).with_name("format1")


def test_it_opens_with_its_numbers():
    results = gdlab.load(FIXTURE)
    rates, w = np.array([1.0, 4.0]), np.zeros(2)
    for _ in range(2):
        w -= rates * (expit(w) - 0.75)
    np.testing.assert_array_equal(results.runs["learning_rate"], rates)
    np.testing.assert_allclose(results.weights["weight"], w)
    np.testing.assert_allclose(results.runs["objective"], np.logaddexp(0, w) - 0.75 * w)
    assert results.curves["step"].tolist() == [0, 1, 2] * 2
    assert results.best()["learning_rate"].tolist() == [4]


def test_it_can_be_drawn_and_added_to(tmp_path):
    with store.Folder(shutil.copytree(FIXTURE, tmp_path / "copy")) as folder:
        assert 'id="confusion"' in write_report(folder.stored, folder.path).read_text()
        folder.add(stored([run()]))
    assert len(gdlab.load(folder.path).runs) == 3
