import csv
import io
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gdlab.cli import main
from gdlab.model import closed_form

PLAIN = "import numpy as np\ndef grad(w, X, y):\n    return X.T @ (1 / (1 + np.exp(-X @ w)) - y)\n"
FILES = {
    "plain.py": PLAIN,
    "in_jax.py": (
        "import jax\n"
        "grad = jax.grad(lambda w, X, y: jax.nn.softplus(-y * (X @ w.at[0].add(0))).mean())\n"
    ),
    "=flipped.py": "import plain\nprint('noise')\ngrad = lambda *given: -plain.grad(*given)\n",
    "raises.py": "def grad(w, X, y):\n    raise ValueError('\\x1b[31mno')\n",
    "exits.py": "import os\nos._exit(3)\n",
    "asks.py": "input()\n",
    "no_return.py": "def grad(w, X, y):\n    pass\n",
    "misnamed.py": "def gradient(w, X, y):\n    pass\n",
    "syntax.py": "def grad(w, X, y)\n",
}


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("small.yaml").write_text("data: {use: logistic, n: 40, d: 3}\nmethods: [{use: gd}]\n")
    Path("class").mkdir()
    for name, text in FILES.items():
        Path("class", name).write_text(text)

    def call(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["check", *arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=caught.value.code, out=out, err=err)

    return call


@pytest.mark.slow
def test_with_no_config_it_passes_and_saves_a_record_and_a_plot(check):
    done = check("--out", "checked")
    assert done.status == 0 and "569 dense rows" in done.out and "FAIL" not in done.out
    record = json.loads(Path("checked/check.json").read_text())
    assert record["ok"] and len(record["problems"][0]["checks"]) == done.out.count("\nok ")
    assert Path("checked/taylor.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_failed_check_exits_with_1(check, monkeypatch):
    monkeypatch.setattr(closed_form, "signed_residuals", lambda z, y: y * closed_form.sigmoid(z))
    done = check("small.yaml", "model.l2=0.5", "--csv")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert done.status == 1 and "l2 = 0.5" in rows[0]["problem"]
    assert [row["check"] for row in rows if row["result"] == "FAIL"] == ["gradient, labels ±1"]


@pytest.mark.slow
def test_a_class_gets_a_row_each_whatever_its_files_do(check, monkeypatch):
    monkeypatch.chdir("class")
    done = check("../small.yaml", "--gradient", "*.py:grad", "late.py:grad", "--csv")
    rows = {row["gradient"][:-8]: row for row in csv.DictReader(io.StringIO(done.out))}
    assert done.status == 1 and "\x1b" not in done.out
    assert {name: row["convention"] or row["mistakes"] for name, row in rows.items()} == {
        "plain": "labels 0/1, sum",
        "in_jax": "labels ±1, mean",
        "'=flipped": "sign",
        "late": "no file",
    } | dict.fromkeys(("raises", "exits", "asks", "no_return", "misnamed", "syntax"), "crash")
    assert "exit status 3" in rows["exits"]["diagnosis"]
    assert sorted(os.listdir()) == sorted(FILES)


def test_strict_requires_the_configs_convention(check):
    arguments = "small.yaml", "--gradient", "class/plain.py:grad", "--strict"
    assert "n = 40" in check(*arguments).out
    assert check(*arguments, "model.reduction=sum").status == 0


def test_one_file_keeps_its_traceback(check):
    done = check("small.yaml", "--gradient", "class/raises.py:grad")
    assert done.status == 1 and 'raises.py", line 2' in done.err


def test_a_hang_is_a_failed_row_and_its_process_is_ended(check):
    Path("hangs.py").write_text(
        "import pathlib, time\n"
        "while True:\n    pathlib.Path('alive').touch()\n    time.sleep(0.01)\n"
    )
    done = check("small.yaml", "--gradient", "hangs.py:grad", "--timeout", "1.5")
    assert done.status == 1 and "did not finish within 1.5 seconds" in done.out
    Path("alive").unlink(missing_ok=True)
    time.sleep(0.1)
    assert not Path("alive").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gradient", "class/plane.py:grad"], "plain.py"),
        (["--gradient", "class/plain.py"], "FILE.py:FUNC"),
        (["class/plain.py:grad"], "--gradient"),
        (["--strict"], "--gradient"),
        (["small.yaml", "other.yaml"], "one config"),
        (["model.l2=-1"], "model.l2"),
        (["model.loss=hinge", "--gradient", "class/plain.py:grad"], "check_gradient"),
    ],
)
def test_bad_input_exits_with_2(check, arguments, message):
    done = check(*arguments)
    assert done.status == 2 and message in done.err and not done.out


def test_out_replaces_only_its_own_files(check):
    arguments = "small.yaml", "--gradient", "class/plain.py:grad", "--out", "."
    assert check(*arguments).status == check(*arguments).status == 0
    for name in ("gradients.csv", "gradients.json"):
        Path(name).write_text("[1]")
        done = check(*arguments)
        assert done.status == 2 and name in done.err and Path(name).read_text() == "[1]"


def test_common_slips_get_a_hint(check):
    Path("order.py").write_text(PLAIN.replace("w, X, y", "X, y, w"))
    gradients = "class/plain.py:grad", "class/plain.py:gard", "order.py:grad"
    out = check("small.yaml", "model.l2=0.1", "--gradient", *gradients).out
    assert "model.l2=0 " in out and "Did you mean 'grad'?" in out and "are (X, y, w)" in out
