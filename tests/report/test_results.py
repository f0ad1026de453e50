import subprocess
import sys

import numpy as np
import pytest

import gdlab
from gdlab.results import store
from gdlab.results.prediction import selected_run
from gdlab.results.selection import Ranking
from tests.report.studies import sweep
from tests.synthetic import run, stored


def test_the_summary_says_what_was_read_and_what_won():
    rows = [run(final=1e-3, learning_rate=1), run(learning_rate=9, status="diverged")]
    text = gdlab.Results(stored(rows, notes=["Resumed from step 5."])).summary()
    for part in ("2 runs", "1 diverged", "'yes' is positive", "2.5e-16", "L = 2,", "step 5."):
        assert part in text
    assert ["gd", "1", "0.301", "0.001", "0.8", "5"] in map(str.split, text.splitlines())


def test_the_summary_of_a_large_study_shows_every_winner():
    rows = [run(f"m{i % 9}", l2=i // 9, learning_rate=r) for i in range(900) for r in (1, 2)]
    lines = gdlab.Results(stored(rows)).summary().splitlines()
    assert max(map(len, lines)) <= 100
    assert sum(line.startswith("  m") for line in lines) == 1 + 900


def test_names_stay_text_in_a_terminal_and_a_notebook():
    results = gdlab.Results(stored([run("<b>\x1b[2J")], name="a\nb\x1b"))
    assert "\x1b" not in repr(results)
    assert "&lt;b&gt;" in results._repr_html_() and "<b>" not in results._repr_html_()


def test_best_is_a_table_of_means():
    results = gdlab.Results(sweep())
    for _, row in results.best().iterrows():
        runs = results.runs[results.runs["setting_id"] == row["setting_id"]]
        assert (row["runs"], row["gap"]) == (4, pytest.approx(runs["gap"].mean()))


def test_a_folder_opens_before_its_first_commit(tmp_path):
    with store.Folder(tmp_path):
        results = gdlab.load(tmp_path)
    assert results.runs.empty and "gap" in results.curves and "No runs" in results.summary()
    with pytest.raises(gdlab.InputError, match="not a folder"):
        gdlab.load(tmp_path / "absent")


def test_loading_and_summing_up_need_neither_jax_nor_matplotlib(tmp_path):
    with store.Folder(tmp_path) as folder:
        folder.add(stored([run()]))
    script = "import sys, gdlab; gdlab.load(sys.argv[1]).summary(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert "pandas" in modules and not {"jax", "matplotlib"} & set(modules)


def test_a_changed_file_is_kept_and_ranked_apart_in_a_real_folder(tmp_path):
    config = {
        "data": {"path": str(tmp_path / "rows.csv"), "label": "y"},
        "steps": 5,
        "methods": [{"use": "gd", "learning_rate": [0.1, 0.5]}],
    }
    for last in ("1", "0"):
        (tmp_path / "rows.csv").write_text(f"x,y\n-1,0\n0.5,0\n-0.5,1\n2,{last}\n")
        newest = gdlab.run(config, out=tmp_path / "out", report=False)
    both = gdlab.load(tmp_path / "out")
    assert (len(newest.runs), len(both.runs), len(both.best())) == (2, 4, 2)
    assert both.best()["runs"].tolist() == [1, 1]
    assert selected_run(both.stored) in set(newest.runs["run_id"])
    assert "different data" in both.summary()


@pytest.mark.slow
def test_features_that_the_last_config_dropped_are_ranked_apart_and_never_predict(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{a},{b},{int(a * a + b * b > 1.4)}" for a, b in rng.normal(size=(100, 2))]
    (tmp_path / "rows.csv").write_text("\n".join(["a,b,y", *rows]))
    data = {"path": str(tmp_path / "rows.csv"), "label": "y", "test": 0.3}
    made = [
        gdlab.run({"data": data | edit, "model": {"l2": 0.01}}, out=tmp_path / "out", report=False)
        for edit in ({"polynomial": 2}, {}, {"features": ["a"]})
    ]
    together = gdlab.load(tmp_path / "out")
    assert selected_run(together.stored) == made[2].runs["run_id"][0]
    winners = [made[i].runs["setting_id"][0] for i in (0, 2)]
    assert together.best()["setting_id"].tolist() == winners
    assert Ranking(together.stored).featured("weights")["setting_id"] == winners[1]
    # The first release's folders do not record the last command's settings.
    del together.manifest["last_command"]
    assert selected_run(together.stored) == made[2].runs["run_id"][0]
    assert "different data" not in together.summary()
    assert "Features: a, b." in made[1].summary()


def test_load_refuses_a_list():
    with pytest.raises(gdlab.InputError, match=r"load\(a, b\)"):
        gdlab.load(["a", "b"])
