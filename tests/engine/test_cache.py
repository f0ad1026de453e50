"""The programs that are kept on disk."""

import os
import resource
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.stages import Lowered

from gdlab.engine import cache
from gdlab.engine.programs import Jit
from tests.commands import finish, start

x = np.arange(3, dtype="float32")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache._private_folder()


@pytest.fixture
def compiles(folder, monkeypatch):
    """Grows by one for each program that is not found on the disk."""
    compiled, compile_ = [], Lowered.compile
    monkeypatch.setattr(Lowered, "compile", lambda self: compiled.append(1) or compile_(self))
    return compiled


def afresh(function, *arguments):
    """As a new process would call it."""
    return Jit(function)(*arguments)


@pytest.mark.slow
def test_a_second_command_compiles_nothing_and_prints_nothing_of_xlas(tmp_path, folder):
    config = tmp_path / "study.yaml"
    config.write_text("data: {name: breast_cancer}\nmethods: [{use: sgd, learning_rate: 0.1}]")
    command = "run", config, "--no-report", "--out"
    first, _ = finish(start(*command, tmp_path / "a"))
    no_compiler = "import jax\nfrom gdlab.cli import main\njax.stages.Lowered.compile = None"
    second, said = finish(start(*command, tmp_path / "b", before=no_compiler))
    assert said == ""
    assert second.partition("Results:")[0] == first.partition("Results:")[0]


def test_the_loader_still_reports_an_instruction_that_the_processor_lacks(folder, capfd):
    afresh(jnp.sin, x)
    (entry,) = folder.iterdir()
    code = zlib.decompress(entry.read_bytes())
    if b",-xop" not in code:
        pytest.skip("needs an x86 processor without XOP")
    entry.write_bytes(zlib.compress(code.replace(b",-xop", b",+xop")))
    afresh(jnp.sin, x)
    said = capfd.readouterr().err
    assert "feature +xop is not" in said and "feature +prefer-no" not in said


def test_programs_that_differ_in_which_argument_they_use_are_told_apart(compiles):
    for _ in range(2):
        assert afresh(lambda a, b: a + 1, x, 2 * x).tolist() == [1, 2, 3]
        assert afresh(lambda a, b: b + 1, x, 2 * x).tolist() == [1, 3, 5]
    assert len(compiles) == 2


@pytest.mark.parametrize("size", [5, 100_000])
def test_programs_that_differ_in_one_number_of_a_constant_are_told_apart(folder, size):
    for value in (1, 2, 1):
        table = np.where(np.arange(size) == size // 2, value, 0)
        assert afresh(lambda i, table=table: jnp.asarray(table)[i], size // 2) == value


def test_a_loaded_programs_results_have_the_types_of_a_compiled_ones(compiles):
    def several(a):
        return a + 1, jnp.asarray(2.0), jax.random.key(0)

    compiled, loaded = (list(map(jax.typeof, afresh(several, x))) for _ in range(2))
    assert loaded == compiled and len(compiles) == 1


def test_a_program_that_calls_python_calls_todays(folder):
    for factor in (2, 3):
        found = afresh(lambda a, k=factor: jax.pure_callback(lambda b: k * b, x, a), x)
        assert found.tolist() == [0, factor, 2 * factor]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:500], lambda old: old[:500] + bytes(9) + old[509:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_entry_is_written_again(folder, compiles, capfd, damage):
    afresh(jnp.negative, x)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert afresh(jnp.negative, x).tolist() == [0, -1, -2]
    assert len(compiles) == 2 and capfd.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_a_write_that_fails_leaves_nothing(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = afresh(jnp.negative, x)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found.tolist() == [0, -1, -2] and not list(folder.iterdir())


def test_the_entry_that_has_gone_unused_for_longest_makes_room(folder, compiles, monkeypatch):
    for function in (jnp.sin, jnp.cos):
        afresh(function, x)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    monkeypatch.setattr(cache, "MAX_BYTES", 1.3 * sum(f.stat().st_size for f in folder.iterdir()))
    for function in (jnp.sin, jnp.tan, jnp.sin, jnp.tan):
        afresh(function, x)
    assert len(compiles) == 3 and len(list(folder.iterdir())) == 2


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.chmod(0o777)
    afresh(jnp.negative, x)
    assert not list(folder.iterdir())
