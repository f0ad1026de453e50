import errno
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gdlab import InputError
from gdlab.results import store
from tests.synthetic import run, stored

ROOT = Path(__file__).parents[2]
WRITER = """
import itertools, sys
from gdlab.results import store
from tests.synthetic import run, stored
seeds = itertools.count(int(sys.argv[2])) if len(sys.argv) < 4 else range(*map(int, sys.argv[2:]))
print(flush=True)
for seed in seeds:
    with store.Folder(sys.argv[1]) as folder:
        folder.add(stored([run(seed=seed), run("again", seed=0, last_step=1 + seed % 7)]))
"""


def writer(*arguments):
    command = [sys.executable, "-c", WRITER, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def add(path, *rows, **manifest):
    with store.Folder(path) as folder:
        folder.add(stored(rows, **manifest))


def last_steps(path):
    """Each run's last step, having checked that all the tables agree on it."""
    found = store.read(path)
    steps = found.table("runs").set_index("run_id")["step"].to_dict()
    assert found.table("curves").groupby("run_id")["step"].max().to_dict() == steps
    assert set(found.table("weights")["run_id"]) == set(steps)
    return steps


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_tables_are_plain_parquet_under_their_names(tmp_path):
    written = stored([run(seed=0), run(seed=1, fold=2)])
    with store.Folder(tmp_path / "a" / "b") as folder:
        folder.add(written)
    for name, table in written.tables.items():
        pd.testing.assert_frame_equal(pd.read_parquet(folder.path / f"{name}.parquet"), table)
    assert json.loads((folder.path / "manifest.json").read_text())["format_version"] == 1


def test_adding_keeps_old_runs_and_replaces_interrupted_ones(tmp_path):
    first, cut, second = run(seed=0), run(seed=1, status="interrupted", last_step=3), run(seed=1)
    add(tmp_path, first, cut)
    with store.Folder(tmp_path) as folder:
        assert folder.done() == {first["run_id"]}
        folder.add(stored([second]))
        assert folder.done() == {first["run_id"], second["run_id"]}
    assert last_steps(tmp_path) == {first["run_id"]: 10, second["run_id"]: 10}


def test_a_setting_may_be_a_number_in_one_run_and_a_word_in_another(tmp_path):
    add(tmp_path, run(momentum=0.9))
    add(tmp_path, run(seed=1) | {"momentum": "nesterov"})
    assert store.read(tmp_path).tables["runs"]["momentum"].tolist() == ["0.9", "nesterov"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("first_commit", [True, False])
@pytest.mark.parametrize("fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.slow_after_first
def test_a_fault_at_any_file_operation_leaves_all_of_a_commit_or_none(
    tmp_path, monkeypatch, fault, first_commit
):
    new = [run(seed=0), run(seed=1)]
    after, outcomes = dict.fromkeys((row["run_id"] for row in new), 10), set()
    for allowed in range(100):
        path, calls = tmp_path / str(allowed), []
        path.mkdir()
        if not first_commit:
            add(path, run(seed=0, status="interrupted", last_step=3))
        before = last_steps(path)

        def failing(real, calls=calls, allowed=allowed):
            def call(*arguments, **options):
                calls.append(real)
                if len(calls) > allowed:
                    raise fault
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("mkdir", "fsync", "replace", "rmdir"):
                patch.setattr(os, name, failing(getattr(os, name)))
            if isinstance(fault, Killed):
                patch.setattr("shutil.rmtree", lambda *_, **__: None)  # the dead do not tidy up
            try:
                add(path, *new)
                break
            except Killed:
                pass
            except InputError as error:
                assert "No space left" in str(error)
        assert last_steps(path) in (before, after)
        outcomes.add(last_steps(path) == after)
        add(path, *new)
        assert last_steps(path) == after
    assert outcomes == {False, True}


def test_a_write_that_the_system_cuts_short_loses_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    add(tmp_path, run())
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with store.Folder(tmp_path) as folder:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            with pytest.raises(InputError, match="File too large"):
                folder.add(stored([run(seed=1)]))
            with pytest.raises(InputError, match="File too large"):
                folder.save_checkpoint("key", {"w": np.ones(1000)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_readers_and_kill_9_never_meet_a_mixed_folder(tmp_path):
    saved = set()
    for round_, delay in enumerate(np.random.default_rng(0).uniform(0.2, 0.5, 3)):
        with writer(tmp_path, 1000 * round_) as process:
            try:
                process.stdout.readline()
                deadline = time.monotonic() + delay
                while time.monotonic() < deadline or len(last_steps(tmp_path)) <= len(saved):
                    assert process.poll() is None
                    assert saved <= set(last_steps(tmp_path))
            finally:
                process.kill()
        assert saved < set(last_steps(tmp_path))
        saved = set(last_steps(tmp_path))


@pytest.mark.slow
def test_two_processes_writing_at_once_lose_nothing(tmp_path):
    with writer(tmp_path, 0, 12) as one, writer(tmp_path, 12, 24) as other:
        assert (one.wait(60), other.wait(60)) == (0, 0)
    assert len(last_steps(tmp_path)) == 25


def test_a_second_writer_waits_and_says_so(tmp_path, capsys):
    second = threading.Thread(target=add, args=(tmp_path, run(seed=1)))
    with store.Folder(tmp_path) as folder:
        second.start()
        while "Waiting" not in capsys.readouterr().err:
            assert second.is_alive()
            time.sleep(0.01)
        folder.add(stored([run(seed=0)]))
    second.join()
    assert store.read(tmp_path).tables["runs"]["seed"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("thesis.tex", "mine"),
        ("runs.parquet", "mine"),
        ("manifest.json", '{"format_version": 1}'),
        ("manifest.json", "[1]"),
        ("manifest.json", "not JSON"),
    ],
)
def test_a_foreign_folder_is_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for action in (lambda: add(tmp_path, run()), lambda: store.read(tmp_path)):
        with pytest.raises(InputError, match=r"not a gdlab results folder|cannot read"):
            action()
    assert os.listdir(tmp_path) == [name]
    assert (tmp_path / name).read_text() == text
    with pytest.raises(InputError, match="not a gdlab results folder"):
        add(tmp_path / name, run())


def test_a_newer_format_is_refused_by_name(tmp_path):
    add(tmp_path, run())
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 7}))
    before = contents(tmp_path)
    for action in (lambda: add(tmp_path, run(seed=1)), lambda: store.read(tmp_path)):
        with pytest.raises(InputError, match="format version 7"):
            action()
    assert contents(tmp_path) == before


def test_a_damaged_table_is_named_and_not_written_over(tmp_path):
    add(tmp_path, run())
    (tmp_path / "curves.parquet").write_bytes(b"PAR1 cut off")
    with pytest.raises(InputError, match="curves.parquet"):
        add(tmp_path, run(seed=1))
    assert (tmp_path / "curves.parquet").read_bytes() == b"PAR1 cut off"


def test_checkpoints_come_back_exactly_and_never_unpickle(tmp_path):
    arrays = {"file": np.float32([0.1, np.inf]), "state/0": np.array(3), "ids": np.array(["a"])}
    with store.Folder(tmp_path) as folder:
        folder.save_checkpoint("../a.b", arrays)
    with store.Folder(tmp_path) as folder:
        assert folder.checkpoint_keys() == ["../a.b"]
        np.testing.assert_equal(folder.load_checkpoint("../a.b"), arrays)
        (file,) = tmp_path.rglob("*.npz")
        np.savez(file, w=np.array([{}], dtype=object))
        assert folder.load_checkpoint("../a.b") is None
        for damaged in (pickle.dumps(arrays), b"", file.read_bytes()[:40]):
            file.write_bytes(damaged)
            assert folder.load_checkpoint("../a.b") is None
        folder.drop_checkpoints(["../a.b", "absent"])
        assert folder.checkpoint_keys() == []


def test_pooling_counts_a_run_once_and_prefers_its_finished_copy(tmp_path):
    add(tmp_path / "a", run(seed=0), run(seed=1))
    add(tmp_path / "b", run(seed=1, status="interrupted", last_step=3), run(seed=2))
    for order in ("ab", "ba"):
        runs = store.pool([tmp_path / name for name in order]).tables["runs"]
        assert sorted(runs["seed"]) == [0, 1, 2]
        assert set(runs["status"]) == {"finished"}
