import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from gdlab import InputError
from gdlab.experiment.fingerprint import fingerprint
from gdlab.experiment.plugins import find_plugin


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
def test_an_edit_changes_the_digest_and_is_loaded(tmp_path, write, reference, files, edited):
    for name, text in files.items():
        write(name, text)
    write(edited, "def f(): return 1")
    first = find_plugin(reference, tmp_path)
    assert first.load()() == 1

    write("unrelated.py", "x = 1")
    same = find_plugin(reference, tmp_path)
    assert same == first
    assert same.load() is first.load()

    write(edited, "def f(): return 2")
    second = find_plugin(reference, tmp_path)
    assert second.source_digest != first.source_digest
    assert second.load()() == 2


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


def defined(text):
    namespace = {"__name__": "__main__"}
    exec(text, namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "template",
    [
        "f = lambda x: x * @",
        "def f(x, k=@): return x * k",
        "K = @\nf = lambda x: x * K",
        "def g(): return @\nf = lambda: [g() for _ in 'a']",
        "f = (lambda k: lambda x: x * k)({'a': [@]})",
        "import numpy\nA = numpy.zeros(5000); A[2500] = @\nf = lambda: A",
        "from scipy import sparse\nA = sparse.csr_array([[@]])\nf = lambda: A",
        "import functools\nf = functools.partial(max, @)",
        "class A:\n def __call__(self): return self.k\nf = A(); f.k = @",
        "class A:\n k = @\n def get(self): return self.k\nf = A().get",
        "import jax\nf = jax.jit(lambda x: x * @)",
        "import jax\nkey = jax.random.key(@)\nf = lambda: key",
        "import jax\nf = jax.custom_jvp(abs); f.defjvp(lambda x, dx: (x, @))",
        "import optax\nf = optax.cosine_decay_schedule(@, 10)",
        "def f(n): return f(n - 1) if n else @",
    ],
)
def test_a_callables_digest_follows_all_that_it_reaches(template):
    one, again, two = (fingerprint(defined(template.replace("@", k))) for k in "112")
    assert one == again != two


def test_a_callable_follows_the_users_modules(tmp_path, write):
    write("main.py", "import aide\ndef f(): return aide.K")
    digests = set()
    for k in (1, 2):
        write("aide.py", f"K = {k}")
        digests.add(fingerprint(find_plugin("main.py:f", tmp_path).load()))
    assert len(digests) == 2


def test_a_callable_may_hold_what_cannot_be_copied(tmp_path):
    function = functools.partial(print, threading.Lock(), file=sys.stderr)
    assert find_plugin(function, tmp_path).load() is function


def test_a_callables_digest_is_the_same_in_every_process():
    code = """
import jax, jax.numpy as jnp, optax
from optax import adam
from jax.nn import softplus
from gdlab.experiment.fingerprint import fingerprint
inner, add = optax.chain(optax.clip(1), optax.sgd(0.1)), jnp.add
@jax.jit
def f(x): return adam, softplus, inner, add, x in {"a", "b", "c"}
print(fingerprint(f))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": k}
        )
        for k in "12"
    )
    assert first == second
