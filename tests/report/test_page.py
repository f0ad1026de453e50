import csv
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
from PIL import Image

from gdlab import InputError
from gdlab.report import style, sweeps
from gdlab.report.heat_map import heat_maps
from gdlab.report.page import write_report
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored, merge
from tests.report.studies import cross_validation, descent, sweep
from tests.synthetic import run, stored


def figures(results, folder, **options):
    page = write_report(results, folder, **options).read_text()
    names = set(re.findall(r'<figure id="(\w+)"', page))
    for kind, start in [("png", b"\x89PNG"), ("pdf", b"%PDF")]:
        files = list(folder.glob(f"figures/*.{kind}"))
        assert {file.stem for file in files} == {n for n in names if "animation" not in n}
        assert all(file.read_bytes().startswith(start) for file in files)
    return names


def timed():
    results = stored([run(), run("sgd")])
    for table in (results.tables["runs"], results.tables["curves"]):
        table["seconds"] = table["step"] / 100
        table.loc[table["run_id"] == run("sgd")["run_id"], "passes"] /= 8
    untimed = stored([run(final=1e-9, epochs=9)])
    return merge(untimed, results)


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (lambda: stored([run(optimum=np.nan)]), "convergence_passes weights"),
        (lambda: stored([run(last_step=0)]), "weights"),
        (lambda: stored([run(final=np.inf, status="diverged")]), "convergence_passes"),
        (sweep, "convergence_passes step_size heat_map weights"),
        (cross_validation, "convergence_passes penalty_l2 weights"),
        (timed, "convergence_passes convergence_step convergence_seconds convergence_all weights"),
        (
            lambda: merge(stored([run(data="old")]), stored([run(data="new")])),
            "convergence_passes convergence_passes_2 weights",
        ),
    ],
)
def test_the_report_shows_what_suits_the_study(tmp_path, study, expected):
    assert figures(study(), tmp_path) == set(expected.split())
    assert b"/Type3" not in b"".join(file.read_bytes() for file in tmp_path.glob("figures/*.pdf"))


def test_an_animation_comes_on_request(tmp_path):
    names = figures(descent(rates=[1.0], steps=3)[0], tmp_path, animate=True)
    assert {"contours_animation", "boundary_animation", "calibration", "confusion"} <= names
    with Image.open(tmp_path / "figures" / "contours.gif") as gif:
        assert gif.n_frames == 4


def test_the_step_size_figure_marks_the_constants_and_the_diverged():
    finals = {0.1: 1e-2, 1.0: 1e-4, 10.0: 1e-9}
    rows = [run(final=f, learning_rate=r, seed=s) for r, f in finals.items() for s in range(3)]
    rows[-1]["status"] = "diverged"
    ranking = Ranking(stored(rows))
    with style.house_style():
        (picture,) = sweeps.step_size(ranking, ranking.settings)
    medians, crosses, _, one, two = picture.figure.axes[0].lines
    np.testing.assert_allclose(medians.get_xydata(), list(finals.items()))
    assert crosses.get_xdata().tolist() == [10]
    assert (one.get_xdata()[0], two.get_xdata()[0]) == (0.5, 1.0)


def test_the_heat_map_puts_each_outcome_in_its_cell():
    rows = [
        run(final=rate * batch, learning_rate=rate, batch_size=batch)
        for rate in (1e-3, 1e-5, 1e-4)
        for batch in (10, 1)
    ]
    with style.house_style():
        (picture,) = heat_maps(Ranking(stored(rows)))
    np.testing.assert_allclose(
        picture.figure.axes[0].images[0].get_array(), [[-5, -4, -3], [-4, -3, -2]]
    )


def test_names_stay_text_in_the_page_and_the_tables(tmp_path):
    name = r"=1+<b>&$a_{$\%"
    write_report(stored([run(name)], name=name, notes=[name], config={name: 1}), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "=1+&lt;b&gt;&amp;$a_{$" in page
    with (tmp_path / "figures" / "best.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == "'" + name
    latex = (tmp_path / "figures" / "best.tex").read_text()
    assert r"=1+\textless{}b\textgreater{}\&\$a\_\{\$\textbackslash{}\% & $0.4$" in latex


def test_a_new_report_clears_its_own_stale_figures_and_no_others(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("heat_map_2.pdf", "mine.png"):
        (tmp_path / "figures" / name).write_text("old")
    write_report(stored([run(last_step=0)]), tmp_path)
    kept = {"mine.png", "weights.png", "weights.pdf", "best.csv", "best.tex"}
    assert set(os.listdir(tmp_path / "figures")) == kept


def test_threads_that_draw_at_once_leave_matplotlibs_settings_as_they_were():
    def draw(seconds):
        with style.house_style():
            time.sleep(seconds)

    before = matplotlib.rcParams["font.family"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(draw, [0.2, 0.4]))
    assert matplotlib.rcParams["font.family"] == before


def test_results_without_runs_get_a_message(tmp_path):
    with pytest.raises(InputError, match="no runs"):
        write_report(Stored({}, {}), tmp_path)
