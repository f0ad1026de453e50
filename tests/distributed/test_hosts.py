"""Two real processes, in a network of their own that has only a loopback interface."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gdlab
from gdlab.distributed import cluster, failures
from tests.commands import HASTY, PATIENCE, assert_same_tables, finish, start, statuses, wait_for
from tests.plain import sample

pytestmark = pytest.mark.slow

ADDRESS = "127.0.0.1:5000"
JOB_FILES = "out/.gdlab/checkpoints/*.*.npz"
RUN = "run", "study.yaml", "--no-report"
# Holds the training at step 300 until there is a file `go`, still calling, saving and agreeing.
HELD = f"""{HASTY}
import os, time
from gdlab.engine import hosts
from gdlab.distributed import cluster
cluster.SECONDS_OF_SILENCE, checkpoints.interruption.GRACE_SECONDS = 4, 100
advance = tile_training.TileTraining.advance

def held(self):
    self.pace = 100
    if self.step < 300 or hosts.gather("go", os.path.exists("go"))[0]:
        return advance(self)
    open("held", "w").close()
    time.sleep(0.02)
tile_training.TileTraining.advance = held
"""
SWEEP = {
    "data": {"use": "logistic", "n": 90, "d": 4},
    "model": {"l2": 0.01},
    "steps": 500,
    "seeds": 3,
    "methods": [{"use": "optax.adam", "batch_size": 8, "learning_rate": [0.003, 0.01, 0.03]}],
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def network():
    """`start`, for a process inside the private network."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "hostname"))):
        pytest.skip("needs unshare, nsenter, ip and hostname, to make a private network")
    setup = "ip link set lo up && hostname localhost && echo ready && exec cat"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", "-r", "-n", "-u", "sh", "-c", setup], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"may not make a private network here: {holder.stderr.read().decode()}")
        inside = ["nsenter", "-t", str(holder.pid), "-U", "-n", "-u", "--preserve-credentials"]
        started = []

        def start_inside(*arguments, **options):
            started.append(start(*arguments, under=inside, JAX_PLATFORMS="cpu", **options))
            return started[-1]

        yield start_inside
        for process in started:
            process.kill()
            process.wait()


def member(number):
    return "--distributed", "--coordinator", ADDRESS, "--processes", 2, "--process-id", number


def pair(network, before=None, second=()):
    """With two devices and one. The second is given a folder of its own, which it must not make."""
    return [
        network(*RUN, *more, "--out", out, *member(i), before=before, JAX_NUM_CPU_DEVICES=2 - i)
        for i, (out, more) in enumerate([("out", ()), ("never", second)])
    ]


def write(config):
    Path("study.yaml").write_text(json.dumps(config))


def alone(out="alone"):
    finish(start(*RUN, "--out", out, JAX_NUM_CPU_DEVICES=1, JAX_PLATFORMS="cpu"))


def test_under_slurm_the_tables_equal_one_devices(network):
    methods = [
        {"use": "sgd", "batch_size": 8, "learning_rate": [0.01, 0.1], "steps": 50},
        {"use": "gd", "learning_rate": ["1/L", 1e4], "tolerance": 1e-4, "steps": 500},
    ]
    data = {"name": "breast_cancer", "standardize": True, "folds": 2, "test": 0.2}
    write({"data": data, "model": {"l2": 0.1}, "seeds": 2, "methods": methods})
    slurm = {"SLURM_JOB_ID": 77, "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": 2}
    processes = [
        network(
            "run",
            "study.yaml",
            "--out",
            "out",
            "--distributed",
            JAX_NUM_CPU_DEVICES=2,
            SLURM_PROCID=i,
            SLURM_LOCALID=i,
            **slurm,
        )
        for i in range(2)
    ]
    first, second = (finish(process)[0] for process in processes)
    assert "4 CPU devices in 2 processes" in first and "best" not in second.lower()
    assert Path("out/report.html").exists() and gdlab.load("out").manifest["device_count"] == 4
    alone()
    assert_same_tables("out", "alone", 1e-9)


def listening(process):
    """The addresses of the listening TCP sockets in its network, as the kernel writes them."""
    tables = [Path(f"/proc/{process.pid}/net/{name}") for name in ("tcp", "tcp6")]
    lines = [line.split() for each in tables if each.exists() for line in each.open()]
    return [line[1] for line in lines if line[3] == "0A"]


def test_a_signal_or_a_death_ends_all_and_the_same_command_resumes(network):
    write(SWEEP)

    def held():
        Path("held").unlink(missing_ok=True)
        processes = pair(network, HELD)
        wait_for("held", *processes)
        return processes

    first, second = held()
    sockets = listening(first)
    assert any(each.endswith(":1388") for each in sockets)  # port 5000
    assert all(re.match(r"(0{16}FFFF0000)?0100007F:|0{24}01000000:", each) for each in sockets)
    second.terminate()
    for process in (first, second):
        assert "interrupted" in finish(process, 130)[1]
    assert statuses("out") == {"interrupted"}

    # The coordinator's death closes its sockets, and a frozen process only falls silent.
    for victim, number in [(0, signal.SIGKILL), (1, signal.SIGSTOP)]:
        processes = held()
        processes[victim].send_signal(number)
        processes[1 - victim].wait(PATIENCE)
        if victim == 0 and processes[1].returncode == -signal.SIGABRT:  # JAX 0.10 gets there first
            assert "another task died" in processes[1].communicate()[1]
        else:
            _, said = finish(processes[1 - victim], 3)
            assert said.splitlines()[-1] == f"gdlab: {failures.LOST}"
        processes[victim].kill()
        processes[victim].wait()

    Path("go").touch()
    said = [finish(process)[1] for process in pair(network, HELD)]
    assert "Resuming from step 300 of 500." in said[0] and "Resuming" not in said[1]
    assert not Path("never").exists()
    alone()
    assert_same_tables("out", "alone", 1e-9)


def test_one_processs_bad_input_ends_all_with_its_message(network):
    write(SWEEP)
    Path("out").mkdir()
    Path("out/thesis.tex").touch()
    for process in pair(network):
        assert "out is not a gdlab results folder" in finish(process, 2)[1]


def test_processes_with_different_studies_are_refused(network):
    write(SWEEP)
    for process in pair(network, second=["steps=7"]):
        assert "process 1 has another config, data or code" in finish(process, 2)[1]


# Says how many rows each reading of a file gave.
COUNTING = """
import sys
from gdlab.cli import main
from gdlab.data import loading
extract = loading.extract

def counted(*given):
    found = extract(*given)
    print("read", found.X.shape[0], file=sys.stderr)
    return found
loading.extract = counted
"""
FULL_BATCH = [
    {"use": "gd", "learning_rate": ["1/L", "1/Lmax", "1/Lmean"], "tolerance": 1e-3},
    {"use": "optax.adam", "learning_rate": 0.05},
]


def table(n, seed):
    """Sorted by label, so that one part lacks a class and has other means."""
    X, y = sample(n, 4, seed, classes=3)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(X * [1, 10, 0.1, 1] + [0, 1e4, 0, 0], columns=list("abcd"))
    more = {"same": 14.62, "colour": rng.choice(["red", "blue", "green"], n), "w": rng.random(n)}
    return frame.assign(**more, kind=np.array(["x", "y", "z"])[y]).sort_values("kind")


@pytest.mark.parametrize("kind", ["parquet", "npy"])
def test_each_process_reads_only_its_part(network, kind):
    if kind == "parquet":
        table(13_000, 0).to_parquet("rows.parquet", row_group_size=3000)
        table(300, 1).to_csv("test.csv", index=False)
        data = {"path": "rows.parquet", "label": "kind", "weight": "w", "test": "test.csv"}
        data |= {"standardize": True}
    else:
        X, y = sample(13_000, 410)  # wide enough for L to be found by iteration
        np.save("X.npy", X.astype(np.float32))
        np.save("y.npy", 2 * y - 1)
        data = {"path": "X.npy", "label": "y.npy"}
    write({"data": data, "model": {"l2": 0.1}, "steps": 30, "gap": False, "methods": FULL_BATCH})
    (summary, first), (_, second) = (finish(process) for process in pair(network, COUNTING))
    for said, rows in [(first, "8192"), (second, "4808")]:
        assert re.findall(r"read (\d{4,})", said) == [rows]
    assert "read only its part" in summary
    alone()
    assert_same_tables("out", "alone", 1e-9)
    (parts,), (whole,) = (gdlab.load(name).manifest["data"].values() for name in ("out", "alone"))
    whole.pop("collinear", None)  # a part of the rows cannot tell
    assert parts == whole


def test_parts_that_disagree_are_read_whole_and_the_summary_says_why(network):
    table(13_000, 0).sort_values("colour").to_parquet("rows.parquet")
    data = {"path": "rows.parquet", "label": "kind", "standardize": True}
    write({"data": data, "steps": 5, "gap": False, "methods": FULL_BATCH[1:]})
    summary, _ = (finish(process)[0] for process in pair(network))
    assert "because its parts differ in their columns' levels" in " ".join(summary.split())
    alone()
    assert_same_tables("out", "alone", 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "outside srun, --distributed needs --coordinator, --processes, --process-id"),
        ({"coordinator": "localhost", "processes": 2, "process_id": 0}, "HOST:PORT"),
        ({"coordinator": ADDRESS, "processes": 2, "process_id": 2}, "counts from 0"),
        ({"coordinater": ADDRESS}, "Did you mean 'coordinator'"),
    ],
)
def test_bad_options_are_refused_before_any_socket(options, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(cluster, "_join", None)
    with pytest.raises(gdlab.InputError, match=message):
        gdlab.run(SWEEP, distributed=options)


def test_a_process_that_nobody_joins_gives_up(network):
    write(SWEEP)
    brief = f"{HASTY}\nfrom gdlab.distributed import cluster\ncluster.SECONDS_TO_JOIN = 1"
    _, said = finish(network(*RUN, *member(1), before=brief), 3)
    assert f"did not all meet at {ADDRESS}" in said


@pytest.mark.parametrize(
    ("nodes", "visible", "expected"), [(2, "0,1", [1]), (4, "0,1", None), (2, "1", None)]
)
def test_slurm_tasks_that_see_the_same_gpus_take_one_each(nodes, visible, expected, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", str(nodes))
    monkeypatch.setenv("SLURM_LOCALID", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert cluster._own_gpus(4) == expected


TWO_CALLS_THEN_A_DEATH = f"""{HASTY}
import os, sys, gdlab
from tests.plain import sample
options = {{"coordinator": "{ADDRESS}", "processes": 2, "process_id": int(sys.argv[1])}}
config = {{"methods": [{{"use": "gd"}}], "steps": 5, "gap": False}}
data = sample(20_000, 30)  # its rows are split, so the first waits for the second in a sum

def main():
    for _ in range(2):
        print(">", gdlab.run(config, data, distributed=options).runs["objective"][0], flush=True)
    if options["process_id"]:
        tile_training.TileTraining.advance = lambda _: os.kill(os.getpid(), 9)
    gdlab.run(config, data, distributed=options)
"""


def test_from_python_all_get_the_results_and_a_death_inside_a_step_is_noticed(network):
    root = Path(__file__).parents[2]
    first, second = (network(i, before=TWO_CALLS_THEN_A_DEATH, PYTHONPATH=root) for i in range(2))
    (found, said), (other, _) = finish(first, 3), finish(second, -9)
    assert said.splitlines()[-1] == f"gdlab: {failures.LOST}"
    alone = gdlab.run({"methods": [{"use": "gd"}], "steps": 5, "gap": False}, sample(20_000, 30))
    objectives = np.array(re.findall(r"> (0\.\d+)", found + other), float)
    np.testing.assert_allclose(objectives, [alone.runs["objective"][0]] * 4, rtol=1e-10)
