"""Commands whose standard output or error is a full disk, a closed pipe or closed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gdlab

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
]

STUDY = "data: {path: rows.csv, label: y}\nsteps: 2\nmethods: [{use: gd, learning_rate: 1}]"
FULL = "gdlab: cannot write the output: No space left on device.\n"
PREDICT = "predict out rows.csv"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unwritable")
    (folder / "rows.csv").write_text("x,y\n" + "0,0\n1,0\n1,1\n2,1\n" * 500)
    (folder / "study.yaml").write_text(STUDY)
    gdlab.run(folder / "study.yaml", out=folder / "out", report=False)

    def call(line, before="unset PYTHONUNBUFFERED", stdout=subprocess.PIPE):
        """`line` is what follows `gdlab` in a shell."""
        return subprocess.run(
            ["sh", "-c", f'{before}; exec "$0" -m gdlab {line}', sys.executable],
            cwd=folder,
            text=True,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )

    return call


@pytest.mark.parametrize(
    "line", ["--help", "init", PREDICT, "run study.yaml --out out --no-report"]
)
def test_a_full_disk_gets_a_message(command, line):
    ended = command(f"{line} > /dev/full")
    assert ended.returncode == 2
    assert ended.stderr.endswith(FULL) and "Traceback" not in ended.stderr


def test_unbuffered_output_that_only_partly_fits_is_an_error(command):
    ended = command(f"{PREDICT} > cut.csv", "ulimit -f 2; export PYTHONUNBUFFERED=1")
    assert ended.returncode == 2 and "cannot write the output: File too large" in ended.stderr


@pytest.mark.parametrize("line", ["--help", "init", PREDICT])
def test_a_closed_pipe_ends_the_command_quietly(command, line):
    reading, writing = os.pipe()
    os.close(reading)
    ended = command(line, stdout=writing)
    os.close(writing)
    assert ended.returncode == 1 and "Error" not in ended.stderr


def test_the_status_stands_where_the_message_cannot_be_written(command):
    assert command("run missing.yaml 2> /dev/full").returncode == 2


def test_a_stream_that_was_never_open_takes_nothing_from_the_other(command):
    assert command(f"{PREDICT} 2>&-").stdout.startswith("prediction,")
    ended = command("init >&-")
    assert (ended.returncode, ended.stderr) == (0, "")
