import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gdlab
from gdlab.cli import main
from gdlab.config.study import load_study
from gdlab.errors import GradientMismatch

SMALL = """\
data: {use: logistic, n: 40, d: 3}
steps: 5
gap: false
methods: [{use: gd, learning_rate: 1/L}]
"""


@pytest.fixture(autouse=True)
def small_study_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.yaml").write_text(SMALL)


@pytest.fixture
def command(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(arguments))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=caught.value.code, out=out, err=err)

    return call


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "gdlab", "--help")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "predict" in done.stdout
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "pandas", "matplotlib"}


def test_version(command):
    assert command("--version").out == f"gdlab {version('gdlab')}\n"


def test_run_prints_a_summary_and_names_the_folder_after_the_config(command):
    done = command("run", "small.yaml", "methods.0.learning_rate=[0.1,1]", "--no-report")
    results = gdlab.load("results/small")
    assert done.status == 0
    assert sorted(results.runs["learning_rate"]) == [0.1, 1]
    assert "positive label" in " ".join(done.out.split())
    assert done.out.endswith(f"Results: {Path('results/small')}\n")
    assert not Path("results/small/report.html").exists()


def test_dry_run_writes_nothing(command):
    done = command("run", "small.yaml", "seeds=37", "--dry-run")
    assert (done.status, "37" in done.out, Path("results").exists()) == (0, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "none.yaml"], "cannot read the config none.yaml"),
        (["run", "small.yaml", "model.l3=1"], "model.l3: unknown key"),
        (["run", "small.yaml", "\x1b[2J=1"], "unknown key"),
        (["run", "small.yaml", "methods.0.use=sdg"], "Did you mean 'sgd'?"),
        (["run", "small.yaml", "methods.0.learning_rate=-1/L"], "methods.0.learning_rate"),
        (["run", "small.yaml", "--processes", "2"], "need --distributed"),
        (["run", "small.yaml", "--dryrun"], "--dry-run"),
        (["report", "none"], "not a folder"),
        (["init", "none.csv"], "none.csv"),
    ],
)
def test_bad_input_exits_2_and_touches_nothing(command, arguments, message):
    done = command(*arguments)
    assert (done.status, done.out, Path("results").exists()) == (2, "", False)
    assert message in done.err
    assert "\x1b" not in done.err


@pytest.mark.slow
def test_an_error_in_the_users_code_keeps_its_traceback():
    Path("mine.py").write_text("def rows(rng, n, d):\n    raise ValueError('my own bug')")
    done = python("-m", "gdlab", "run", "small.yaml", "data.use=mine.py:rows")
    assert done.returncode == 1
    assert 'mine.py", line 2, in rows' in done.stderr
    assert done.stderr.endswith("ValueError: my own bug\n")


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (GradientMismatch, 1)])
def test_exit_status_of_a_stopped_run(command, monkeypatch, error, status):
    def stop(*arguments, **options):
        raise error

    monkeypatch.setattr("gdlab.api.run", stop)
    assert command("run", "small.yaml").status == status


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", None),
        ("--distributed", {}),
        (
            "--distributed --coordinator 127.0.0.1:1 --processes 2 --process-id 0",
            {"coordinator": "127.0.0.1:1", "processes": 2, "process_id": 0},
        ),
    ],
)
def test_cluster_options_reach_the_runner(command, monkeypatch, options, expected):
    def echo(config, distributed, **others):
        return SimpleNamespace(summary=lambda: repr(distributed), stored=None)

    monkeypatch.setattr("gdlab.api.run", echo)
    monkeypatch.setattr("gdlab.report.summary.earlier_runs", lambda stored, folder: "")
    assert command("run", "small.yaml", *options.split()).out.startswith(repr(expected))


def test_report_pools_folders_and_spares_a_foreign_one(command):
    for name in ("first", "second"):
        command("run", "small.yaml", f"methods.0.name=from_{name}", "--out", name, "--no-report")
    assert command("report", "first", "second", "--out", "both").status == 0
    page = Path("both/report.html").read_text(encoding="utf-8")
    assert "from_first" in page
    assert "from_second" in page

    Path("report.html").write_text("mine")
    assert command("report", "first", "--out", ".").status == 2
    assert Path("report.html").read_text() == "mine"


@pytest.mark.slow
def test_init_then_run(command):
    Path("study.yaml").write_text(command("init").out)
    assert command("run", "study.yaml").status == 0
    assert gdlab.load("results/study").runs["test_accuracy"].max() > 0.9
    assert Path("results/study/report.html").exists()


@pytest.fixture
def config_for_a_file(command):
    x = np.random.default_rng(0).normal(size=(80, 2)).round(3)
    rows = [f"{a};{b};{'yes' if a > b else 'no'}" for a, b in x]
    Path("it's #1.csv").write_text("\n".join(["a;b;größe: #", *rows]), encoding="utf-8")
    Path("elsewhere").mkdir()
    path = Path("elsewhere/study.yaml")
    path.write_text(command("init", "it's #1.csv").out, encoding="utf-8")
    return path


def test_init_keeps_odd_names_and_works_from_another_folder(config_for_a_file):
    data = load_study(config_for_a_file).settings[0].data
    assert (data.path, data.label) == (Path("it's #1.csv").absolute(), "größe: #")


@pytest.mark.slow
def test_init_of_a_file_gives_a_model_that_predicts(command, config_for_a_file):
    assert command("run", str(config_for_a_file), "--no-report").status == 0
    Path("new.csv").write_text("a;b\n2;-2\n-2;2\n")
    lines = command("predict", "results/study", "new.csv").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ["prediction", "yes", "no"]


@pytest.mark.slow
def test_keeping_the_iterates_of_an_earlier_study_gives_its_animation(command):
    config = {"data": {"name": "digit_features", "classes": [0, 1, 5]}, "steps": 3, "gap": False}
    Path("plane.yaml").write_text(json.dumps(config | {"methods": ["gd"], "animate": True}))
    digits = "run", "plane.yaml"
    assert "There is no animation" in command(*digits).err
    assert command(*digits, "record={weights: true}").status == 0
    assert Path("results/plane/figures/boundary.gif").exists()


def test_the_quick_start(command):
    config = Path(__file__).parents[1] / "configs/quickstart.yaml"
    assert command("run", str(config), "--no-report").status == 0
    best_gaps = gdlab.load("results/quickstart").runs.groupby("method", observed=True)["gap"].min()
    assert sorted(best_gaps.index) == ["gd", "optax.adam", "sgd"]
    assert best_gaps.between(0, 0.01).all()


def test_the_summary_counts_the_folders_earlier_runs(command):
    assert "earlier" not in command("run", "small.yaml", "seeds=2", "--no-report").out
    assert "holds 1 earlier run," in command("run", "small.yaml", "--no-report").out
    assert "such as results/small" in command("predict", "results", "small.yaml").err


def test_report_keeps_the_animations_that_the_study_asked_for(command, monkeypatch):
    monkeypatch.setattr("gdlab.report.planes.animation", lambda scene: b"GIF")
    command("run", "small.yaml", "data.d=2", "animate=true", "--no-report")
    assert command("report", "results/small").status == 0
    assert Path("results/small/figures/boundary.gif").exists()


def test_report_replaces_its_own_output_but_nobody_elses(command):
    command("run", "small.yaml", "--no-report")
    Path("page/figures").mkdir(parents=True)
    for name in ("report.html", ".DS_Store"):
        Path("page", name).touch()
    assert command("report", "results/small", "--out", "page").status == 0
    Path("page/thesis.tex").touch()
    assert "left alone" in command("report", "results/small", "--out", "page").err


@pytest.mark.parametrize(("classes", "width", "wide"), [(2, 5, False), (3, 2, True), (3, 1, False)])
def test_init_reads_once_and_counts_every_weight(command, monkeypatch, classes, width, wide):
    from gdlab.data.readers import sources

    reads, read = [], sources.read_bytes
    monkeypatch.setattr(sources, "read_bytes", lambda path: reads.append(path) or read(path))
    monkeypatch.setattr("gdlab.config.starter.MOST_WEIGHTS_SWEPT", 5)
    np.savez("a.npz", X=np.random.default_rng(0).random((12, width)), y=np.arange(12) % classes)
    assert ("use: lbfgs" in command("init", "a.npz").out) == wide
    assert len(reads) == 1
