"""Nothing is lost to a signal, a kill, a full disk, a changed study or a second command."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gdlab
from gdlab.engine.tile_training import TileTraining
from gdlab.results import store
from gdlab.study import checkpoints, driving
from gdlab.system.interruption import deferred_interrupts
from tests.commands import HASTY, assert_same_tables, finish, start, statuses, wait_for
from tests.plain import sample

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

DATA = sample()
JOB_FILES = "out/.gdlab/checkpoints/*.*.npz"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(rates=(0.1, 0.5), **more):
    method = {"use": "optax.adam", "batch_size": 8, "learning_rate": list(rates)}
    return {"steps": 400, "model": {"l2": 0.01}, "methods": [method]} | more


def run(config, out="out", data=DATA):
    return gdlab.run(config, data=data, out=out, report=False)


def write(config, name="study.yaml"):
    Path(name).write_text(json.dumps({"data": {"use": "logistic", "n": 60, "d": 4}} | config))
    return "run", name, "--no-report", "--out"


@pytest.fixture
def calls(monkeypatch):
    """Makes calls 50 steps long, lists their first steps and runs, and runs `after[step]`."""
    advance, seen = TileTraining.advance, SimpleNamespace(steps=[], rates=set(), after={})

    def listed(training):
        seen.steps.append(training.step)
        seen.rates |= set(training.tile.numbers.method[..., 0].ravel().tolist())
        training.pace = 50
        advance(training)
        seen.after.pop(training.step, lambda: None)()

    monkeypatch.setattr(TileTraining, "advance", listed)
    return seen


def interrupt(config, calls, step, **options):
    calls.after[step] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run(config, **options)
    calls.steps.clear()


# Forks the command 21 times, which saves importing it as often. Each but the last is killed just
# after a seeded operation on the folder: first among checkpoints, then among the tables' commits.
KILLER = f"""{HASTY}
import os, random, signal, sys, threading
import optax, pyarrow.parquet, gdlab.study.runner
command, advance, rng = main, tile_training.TileTraining.advance, random.Random(0)
checkpoints.SMALLEST_PIECE_BYTES = 2000

def uneven(self):
    self.pace = rng.randint(1, 40)
    advance(self)

def doom(among_checkpoints, left, delay):
    def count(event, arguments):
        path = str(arguments[0]) if event in ("open", "os.rename", "os.remove") else ""
        writes = event != "open" or "w" in str(arguments[1])
        if path.startswith("out") and writes and ("checkpoints" in path) == among_checkpoints:
            left.pop()
            if len(left) == 1 and delay:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            if not left:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)

def main():
    tile_training.TileTraining.advance = uneven
    for attempt in range(21):
        early, delay = attempt < 14 or attempt == 18, rng.choice([0, rng.random() / 500])
        left = [0] * rng.randint(2, 18 if attempt < 14 else 5 if early else 11)
        if not (child := os.fork()):
            if attempt < 20:
                doom(early, left, delay)
            command()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (-9 if attempt < 20 else 0), (attempt, status)
        if not (child := os.fork()):
            gdlab.load("out")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, "the folder does not open"
"""


@pytest.mark.slow
def test_twenty_kills_change_no_bit():
    command = write(
        {
            "data": {"use": "logistic", "n": 90, "d": 4, "folds": 3, "standardize": True},
            "model": {"l2": [0.01, 0.1]},
            "seeds": 2,
            "record": {"every": 7},
            "methods": [
                {"use": "optax.adam", "batch_size": 8, "learning_rate": [0.01, 0.1], "steps": 500},
                {"use": "gd", "learning_rate": [0.2, 1, 1e3], "steps": 400, "tolerance": 1e-6},
            ],
        }
    )
    finish(start(*command, "unbroken"))
    _, said = finish(start(*command, "out", before=KILLER, OPENBLAS_NUM_THREADS=1))
    assert_same_tables("out", "unbroken")
    assert statuses("out") == {"finished", "converged", "diverged"}
    resumed = set(re.findall(r"Resuming from step (\d+) of (\d+)", said))
    assert len(resumed) > 8 and {total for _, total in resumed} == {"400", "500"}
    assert os.listdir("out/.gdlab/checkpoints") == []


# Each of these holds the command up for good in one stage, and says so by making a file.
STUCK = """
import hashlib, pathlib, time, optax

def in_python():
    pathlib.Path("stuck").touch()
    time.sleep(1000)

def in_c():
    pathlib.Path("stuck").touch()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

def reading(rng):
    in_python()

def compiling(learning_rate):
    def update(gradient, state, weights):
        if pathlib.Path("out").exists():
            in_c()
        return gradient, state
    return optax.GradientTransformation(lambda weights: (), update)
"""
IN_THE_REPORT = """
import mine, gdlab.report.page
from gdlab.cli import main
gdlab.report.page.write_report = lambda *_: mine.in_python()
"""
GD = {"use": "gd", "learning_rate": 1}


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("importing", signal.SIGINT),
        ("reading", signal.SIGTERM),
        ("compiling", signal.SIGINT),
        ("reporting", signal.SIGTERM),
    ],
)
@pytest.mark.slow
def test_a_signal_ends_the_command_in_any_stage(stage, number):
    Path("mine.py").write_text(STUCK)
    Path("slow.py").write_text(
        "import pathlib, time\npathlib.Path('stuck').touch()\ntime.sleep(999)"
    )
    config = {
        "importing": {"data": {"use": "slow.py:rows"}},
        "reading": {"data": {"use": "mine.py:reading"}},
        "compiling": {"methods": [GD, {"use": "mine.py:compiling", "learning_rate": 1}]},
        "reporting": {"methods": [GD]},
    }
    write(config[stage])
    before = IN_THE_REPORT if stage == "reporting" else None
    process = start("run", "study.yaml", "--out", "out", before=before)
    wait_for("stuck", process)
    process.send_signal(number)
    _, said = finish(process, 130)
    assert said == "gdlab: interrupted. The same command carries on from what is saved.\n"
    if stage == "compiling":
        assert len(list(Path().glob(JOB_FILES))) == 1  # gd's
    if stage == "reporting":
        assert statuses("out") == {"finished"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_in_training_saves_the_step_that_the_next_command_names(number):
    command = write(study(steps=2_000_000_000))
    # A slow machine must not have its save cut short.
    patient = f"{HASTY}\ncheckpoints.interruption.GRACE_SECONDS = 100"
    process = start(*command, "out", before=patient)
    wait_for(JOB_FILES, process)
    process.send_signal(number)
    process.send_signal(number)  # as `timeout` does
    finish(process, 130)
    assert statuses("out") == {"interrupted"}
    step = int(np.load(next(Path().glob(JOB_FILES)))["at"][0])
    process = start(*command, "out")
    assert process.stderr.readline() == f"Resuming from step {step:,} of 2,000,000,000.\n" and step
    process.kill()
    finish(process, -9)


def test_a_later_signal_does_not_wait_for_the_save(monkeypatch):
    monkeypatch.setattr("gdlab.system.interruption.ECHO_SECONDS", 0)
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), deferred_interrupts() as stop:
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        signal.raise_signal(signal.SIGINT)
    assert stop.is_set() and signal.getsignal(signal.SIGINT) is before


def test_a_study_runs_outside_the_main_thread():
    thread = threading.Thread(target=run, args=[study()])
    thread.start()
    thread.join()
    assert statuses("out") == {"finished"}


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize("seconds_a_call", [0.25, 1.5, 3.0])
def test_five_seconds_are_lost_at_most(calls, monkeypatch, seconds_a_call):
    clock = SimpleNamespace(monotonic=lambda: seconds_a_call * len(calls.steps))
    monkeypatch.setattr(checkpoints, "time", clock)
    monkeypatch.setattr(driving, "time", clock)
    saves, save = [0.0], checkpoints.Checkpoints.save

    def listed(self, job, training, in_background):
        saves.append(clock.monotonic())
        save(self, job, training, in_background)
        self.wait()

    monkeypatch.setattr(checkpoints.Checkpoints, "save", listed)
    run(study(steps=2000))
    assert 2.5 <= np.median(np.diff(saves)) <= np.diff(saves).max() < 5


@pytest.mark.slow
def test_a_long_curve_is_written_once_and_read_back_whole(calls, monkeypatch):
    config = study(steps=2000, record={"every": 1, "weights": True})
    run(config, "unbroken")
    monkeypatch.setattr(checkpoints, "SMALLEST_PIECE_BYTES", 1)
    monkeypatch.setattr(checkpoints.Checkpoints, "due", lambda *_: True)
    monkeypatch.setattr("gdlab.engine.measurer._width", lambda *_: 16)
    run(config, "unbroken in small calls")
    rows, save = [], store.Folder.save_checkpoint

    def counted(folder, key, arrays):
        rows.append(arrays["step"].shape[1] if "step" in arrays else 0)
        save(folder, key, arrays)

    monkeypatch.setattr(store.Folder, "save_checkpoint", counted)
    calls.after[1500] = kill
    with pytest.raises(Killed):
        run(config)
    calls.steps.clear()
    run(config)
    assert calls.steps[0] == 1450 and 2000 < sum(rows) < 4000
    assert_same_tables("out", "unbroken in small calls")
    assert_same_tables("out", "unbroken", 1e-12)


def test_a_damaged_checkpoint_costs_only_its_work(calls, capsys):
    run(study(), "unbroken")
    interrupt(study(), calls, 200)
    (file,) = Path().glob(JOB_FILES)
    file.write_bytes(file.read_bytes()[:-300])
    run(study())
    assert "Resuming from step 0 of 400." in capsys.readouterr().err
    assert_same_tables("out", "unbroken")


@pytest.mark.slow
def test_a_random_key_in_a_methods_state_is_resumed(calls):
    config = study()
    config["methods"][0] |= {"use": "optax.noisy_sgd", "key": 0}
    run(config, "unbroken")
    interrupt(config, calls, 100)
    run(config)
    assert calls.steps[0] == 100
    assert_same_tables("out", "unbroken")


def test_added_step_sizes_are_all_that_is_trained(calls):
    first = run(study([0.1, 0.5]))
    calls.rates.clear()
    second = run(study([0.05, 0.1, 0.2, 0.5]))
    assert calls.rates == {0.05, 0.2}
    assert second.runs["learning_rate"].tolist() == [0.05, 0.1, 0.2, 0.5]
    kept = second.curves[second.curves["run_id"].isin(first.runs["run_id"])]
    pd.testing.assert_frame_equal(kept.reset_index(drop=True), first.curves, check_exact=True)
    calls.steps.clear()
    assert len(run(study([0.2])).runs) == 1 and len(gdlab.load("out").runs) == 4
    assert not calls.steps


def test_step_sizes_added_to_an_interrupted_study_leave_it_its_progress(calls, capsys):
    interrupt(study([0.1, 0.5]), calls, 300)
    run(study([0.05, 0.1, 0.2, 0.5]))
    assert calls.steps == [300, 350, 400, *range(0, 401, 50)]
    assert "Resuming from step 300 of 400." in capsys.readouterr().err


def test_an_interrupted_copy_never_replaces_a_finished_run(calls):
    interrupt(study([0.1, 0.5]), calls, 100)
    run(study([0.1]))
    interrupt(study([0.1, 0.5]), calls, 200)
    runs = gdlab.load("out").runs.sort_values("learning_rate")
    assert runs["status"].tolist() == ["finished", "interrupted"]


@pytest.mark.parametrize("changed", ["data", "code"])
@pytest.mark.slow_after_first
def test_changed_data_or_code_is_never_reused_discarded_or_pooled(changed, calls):
    source = "import optax\ndef mine(learning_rate):\n    return optax.sgd(learning_rate, {})\n"
    Path("mine.py").write_text(source.format(0.5))
    config, X = study([0.1]), DATA[0].copy()
    config["methods"][0]["use"] = "mine.py:mine"
    old = run(config)
    interrupt(config | {"seeds": 2}, calls, 200)
    if changed == "data":
        X[17, 2] += 1e-9
    else:
        Path("mine.py").write_text(source.format(0.25))
    new = run(config | {"seeds": 2}, data=(X, DATA[1]))
    assert calls.steps[0] == 0 and len(new.runs) == 2
    everything = gdlab.load("out")
    assert len(everything.runs) == 4 and len(everything.best()) == 2
    pd.testing.assert_frame_equal(everything.curves[: len(old.curves)], old.curves)
    Path("mine.py").write_text(source.format(0.5))
    calls.steps.clear()
    run(config | {"seeds": 2})
    assert calls.steps[0] == 200


@pytest.mark.slow
def test_a_full_disk_loses_nothing():
    """On a real file system of 1 MB, which only this test's own process sees."""
    Path("disk").mkdir()
    mounted = ["unshare", "-r", "-m", "sh", "-c", 'mount -t tmpfs -o size=1m x disk && "$@"', "-"]
    if not shutil.which("unshare"):
        pytest.skip("needs `unshare`, to mount a small disk")
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("may not mount a small disk here")
    script = f"""{HASTY}
import os, shutil, sys, gdlab
command, advance, save = main, tile_training.TileTraining.advance, checkpoints.Checkpoints.save
checkpoints.Checkpoints.save = lambda self, *a, **k: (save(self, *a, **k), self.wait())

def status(*arguments):
    try:
        command(["run", "study.yaml", "--no-report", "--out", *arguments])
    except SystemExit as end:
        return end.code

def fill():
    try:
        with open("disk/filler", "wb", 0) as file:
            while True:
                file.write(bytes(4096))
    except OSError:
        pass

def filling(self):
    self.pace = 100
    advance(self)
    if self.step == 300:
        fill()

def main():
    for out in ("unbroken", "disk/out"):
        assert status(out, "seeds=1") == 0
    assert status("unbroken") == 0
    tile_training.TileTraining.advance = filling
    assert status("disk/out") == 2 and len(gdlab.load("disk/out").runs) == 2
    tile_training.TileTraining.advance = advance
    os.remove("disk/filler")
    commit = gdlab.results.store.Folder._commit
    gdlab.results.store.Folder._commit = lambda *all_: (fill(), commit(*all_))
    assert status("disk/out") == 2 and len(gdlab.load("disk/out").runs) == 2
    gdlab.results.store.Folder._commit = commit
    os.remove("disk/filler")
    assert status("disk/out") == 0
    shutil.copytree("disk/out", "out")
"""
    write(study(seeds=2))
    _, said = finish(start(before=script, under=mounted))
    assert said.count("No space left on device") == 2 and "Traceback" not in said
    assert re.findall(r"Resuming from step (\d+)", said) == ["200", "400"]
    assert_same_tables("out", "unbroken")


@pytest.mark.slow
def test_two_commands_on_one_folder_take_turns():
    commands = [write(study(rates), f"{rates[0]}.yaml") for rates in ([1, 2], [2, 3])]
    with store.Folder("out"):
        processes = [start(*command, "out") for command in commands]
        for process in processes:
            assert process.stderr.readline().startswith("Waiting for another command")
    said = [finish(process)[1] for process in processes]
    assert sorted(said) == ["", "1 of 2 runs are done already.\n"]
    results = gdlab.load("out")
    assert sorted(results.runs["learning_rate"]) == [1, 2, 3] and len(results.curves) == 3 * 51
