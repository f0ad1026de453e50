import functools
import importlib
import os
import sys
import threading

import numpy as np
import pytest

from gdlab import InputError
from gdlab.config.importing import one_study
from gdlab.config.plugins import find_plugin


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1, 1))  # so that no edit can be noticed by its time

    return write_file


def test_optax(tmp_path):
    import optax

    assert find_plugin("optax.adam", tmp_path).load() is optax.adam
    assert find_plugin("optax.contrib.prodigy", tmp_path).load() is optax.contrib.prodigy
    with pytest.raises(InputError, match="Did you mean 'adam'") as caught:
        find_plugin("optax.adamm_", tmp_path, "methods.0.use").load()
    assert caught.value.key == "methods.0.use"


def test_installed_modules_are_not_loaded_again(tmp_path):
    assert find_plugin("numpy.linalg:norm", tmp_path).load() is np.linalg.norm


@pytest.mark.parametrize(
    ("reference", "files", "edited"),
    [
        ("main.py:f", {}, "main.py"),
        ("main.py:f", {"main.py": "from aide import f"}, "aide.py"),
        ("main.py:f", {"main.py": "def f():\n import aide\n return aide.f()"}, "aide.py"),
        ("main.py:f", {"main.py": "from one import f", "one.py": "from two import f"}, "two.py"),
        ("main.py:f", {"main.py": "from bare.deep import end\nf = end.f"}, "bare/deep/end.py"),
        ("kit.a:f", {"kit/__init__.py": "", "kit/a.py": "from .b import f"}, "kit/b.py"),
        ("kit:f", {"kit/__init__.py": "from . import b\nf = b.f"}, "kit/b.py"),
        (
            "main.py:f",
            {"main.py": "import sys\nsys.path.append(__file__[:-7] + 'lib')\nfrom far import f"},
            "lib/far.py",
        ),
    ],
)
def test_an_edit_is_loaded(tmp_path, write, reference, files, edited):
    for name, text in files.items():
        write(name, text)
    write(edited, "def f(): return 1")
    assert find_plugin(reference, tmp_path).load()() == 1
    write(edited, "def f(): return 2")
    assert find_plugin(reference, tmp_path).load()() == 2


def test_two_folders_keep_their_own_modules(tmp_path, write):
    for name in "ab":
        write(f"{name}/main.py", "from aide import f")
        write(f"{name}/aide.py", f"def f(): return {name!r}")
    plugins = [find_plugin("main.py:f", tmp_path / name) for name in "aba"]
    assert [plugin.load()() for plugin in plugins] == ["a", "b", "a"]


def test_a_file_shadows_no_module_and_may_hold_dataclasses(tmp_path, write):
    text = (
        "import random, dataclasses\n@dataclasses.dataclass\nclass A:\n x: 'int'\nf = random.seed"
    )
    write("random.py", text)
    assert find_plugin("random.py:f", tmp_path).load() == sys.modules["random"].seed


@pytest.mark.parametrize(
    ("text", "error"),
    [("1/0", ZeroDivisionError), ("import no_such_module", ImportError), ("def", SyntaxError)],
)
def test_the_users_own_errors_pass_through(tmp_path, write, text, error):
    write("main.py", text)
    plugin = find_plugin("main.py:f", tmp_path)
    with pytest.raises(error):
        plugin.load()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("mian.py:descent", "Did you mean 'main.py'"),
        ("main.py:decsent", "Did you mean 'descent'"),
        ("main.py:rate", "not a function"),
        ("no_such.module:f", "there is no module"),
        (3, "expected optax.NAME"),
    ],
)
def test_refusals(tmp_path, write, reference, message):
    write("main.py", "rate = 1\ndef descent(): ...")
    with pytest.raises(InputError, match=message):
        find_plugin(reference, tmp_path).load()


def test_a_callable_may_hold_what_cannot_be_copied(tmp_path):
    function = functools.partial(print, threading.Lock(), file=sys.stderr)
    assert find_plugin(function, tmp_path).load() is function


def test_loading_leaves_the_hosts_imports_alone(tmp_path, write):
    write("main.py", "from neighbour import f")
    write("neighbour.py", "def f(): return 1")
    before = list(sys.meta_path), list(sys.path)
    assert find_plugin("main.py:f", tmp_path).load()() == 1
    assert (sys.meta_path, sys.path) == before
    assert "neighbour" not in sys.modules


def test_the_functions_of_one_study_share_their_modules(tmp_path, write):
    write("main.py", "from aide import calls\ndef f(): return calls")
    write("aide.py", "calls = []\ndef g(): return calls")
    with one_study():
        f, g = (find_plugin(name, tmp_path) for name in ("main.py:f", "aide.py:g"))
    assert f.load()() is g.load()()


def test_a_module_that_the_host_imported_counts_until_it_is_edited(tmp_path, write):
    write("main.py", "import knobs\ndef f(): return knobs.S")
    write("knobs.py", "S = 1")
    sys.path.append(str(tmp_path))
    knobs = importlib.import_module("knobs")
    try:
        knobs.S = 2
        assert find_plugin("main.py:f", tmp_path).load()() == 2
        write("knobs.py", "S = 3")
        assert find_plugin("main.py:f", tmp_path).load()() == 3
        assert sys.modules["knobs"] is knobs
    finally:
        del sys.modules["knobs"]
