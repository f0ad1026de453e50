"""What the user's code traces to decides whether a program or a stored run still holds."""

import gc
import os
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Jaxpr
from scipy import sparse

import gdlab
from gdlab.config.study import load_study
from gdlab.engine.devices import numerics
from gdlab.study.identity import user_code
from gdlab.study.planning import Planner
from tests.plain import close, descend, sample, train, weights_of, with_ones

DATA = sample()
HEAD = """
import os, jax, jax.numpy as jnp, numpy as np, optax, gdlab
from typing import NamedTuple

def stepping(move, **promises):
    step = lambda state, turn: gdlab.Step(turn.weights - move(turn))
    return gdlab.Method(lambda weights, problem: None, step, **promises)
"""
SCALED = "def f(learning_rate):\n return stepping(lambda turn: learning_rate * {} * turn.gradient)"


def defined(text):
    namespace = {"__name__": "__main__"}
    exec(HEAD + textwrap.dedent(text), namespace)
    return namespace["f"]


def planned(method, arrays=DATA, **config):
    with numerics():
        return Planner(load_study({"methods": [method]} | config), arrays).runs()


def run_of(function, **settings):
    (run,) = planned({"use": function, "learning_rate": 0.1} | settings)
    return run


def descended(rate, steps=3):
    return descend(with_ones(DATA[0]), DATA[1], rate, steps)[-1]


def test_a_changed_number_gives_new_results_and_a_folder_keeps_both(tmp_path, monkeypatch):
    # JAX would keep the trace of this helper, and with it the first number.
    helper = "helper = jax.jit(lambda g: float(os.environ['FACTOR']) * g)\n"
    function = defined(
        helper + SCALED.format("1").replace("turn.gradient", "helper(turn.gradient)")
    )
    config = {"methods": [{"use": function, "learning_rate": 0.1}], "steps": 3, "gap": False}
    for factor in (1, 2, 1):
        monkeypatch.setenv("FACTOR", str(factor))
        results = gdlab.run(config, DATA, out=tmp_path, report=False)
        close(weights_of(results), descended(0.1 * factor))
    assert len(gdlab.load(tmp_path).runs) == 2


@pytest.mark.parametrize(
    "text",
    [
        SCALED.format("@"),
        SCALED.format("f.k") + "\nf.k = @",
        "import types\nm = types.ModuleType('m')\nm.S = @\n" + SCALED.format("m.S"),
        "A = np.zeros(5000)\nA[2500] = @\n" + SCALED.format("jnp.asarray(A)[turn.t]"),
        "key = jax.random.key(@)\n" + SCALED.format("jax.random.uniform(key)"),
        SCALED.format("jax.lax.cond(turn.t > 9, lambda: @.0, lambda: 0.0)"),
        SCALED.format("jax.lax.fori_loop(0, turn.t, lambda i, x: x + @, 0.0)"),
        SCALED.format("turn.weights ** @"),
        SCALED.format("[turn.batch, turn.problem][@ - 1].value(turn.weights)"),
        SCALED.format("turn.problem.batch(jnp.arange(3), @).gradient(turn.weights)"),
        SCALED.format("turn.problem.prox(turn.weights, @)"),
        SCALED.format("jax.hessian(turn.problem.value)(@ * turn.weights)[0]"),
        "def f(learning_rate): return stepping(lambda turn: 0, random=@ == 1)",
        "def f(learning_rate): return optax.sgd(learning_rate, momentum=1 / @)",
        """
        def f(learning_rate):
            def step(state, turn):
                return gdlab.Step(turn.weights - state[@ - 1], (turn.gradient, state[0]))
            return gdlab.Method(lambda weights, problem: (weights, weights), step)
        """,
    ],
)
def test_the_id_and_the_program_follow_what_a_method_computes(text):
    one, again, two = (run_of(defined(text.replace("@", k))) for k in "112")
    assert one.id == again.id != two.id
    assert one.resolved.template == again.resolved.template != two.resolved.template


def test_names_comments_unused_values_and_jit_rename_nothing():
    edited = """
    def f(learning_rate):
        @jax.jit  # faster?
        def move(slope):
            unused = jnp.sin(slope)
            return learning_rate * 2 * slope
        return stepping(lambda this: move(this.gradient))
    """
    assert run_of(defined(edited)).id == run_of(defined(SCALED.format(2))).id


def test_an_edit_renames_only_the_settings_that_take_its_branch():
    text = """
    def f(learning_rate, kind, terms):
        factor = sum(range(terms)) * (@ if kind == "b" else 1)
        return stepping(lambda turn: learning_rate * factor * turn.gradient)
    """
    sweep = {"kind": ["a", "b"], "terms": [1, 2], "learning_rate": 0.1}
    before, after = (planned({"use": defined(text.replace("@", k))} | sweep) for k in "12")
    assert [a.id == b.id for a, b in zip(before, after, strict=True)] == [True, True, True, False]


def test_widening_or_reordering_a_sweep_keeps_the_old_ids():
    function = defined("f = lambda learning_rate, b1: optax.adam(learning_rate, b1)")
    (old,) = planned({"use": function, "learning_rate": 0.1, "b1": 0.9})
    wider = {"use": function, "b1": [0.5, 0.9], "learning_rate": [1, 0.1], "batch_size": [8, None]}
    runs = planned(wider, model={"l2": [0.1, 0]}, seeds=[3, 0])
    assert old.id in {run.id for run in runs}
    X, y = sample(d=9)
    runs += planned(wider, (sparse.csr_array(X), y))
    assert {run.labels["source"] for run in runs} == {old.labels["source"]}


def test_a_method_may_read_a_penalty_that_is_0_in_part_of_its_sweep():
    method = {"use": defined(SCALED.format("turn.problem.l2")), "learning_rate": 1}
    first, again = (planned(method, model={"l2": [0, 1]}) for _ in "12")
    assert [run.id for run in first] == [run.id for run in again]
    assert first[0].resolved.template == first[1].resolved.template


def test_a_program_is_not_shared_with_a_function_that_has_changed_since():
    old, new = (defined(SCALED.format("f.k") + "\nf.k = 17") for _ in "12")
    run_of(old)
    old.k = 18
    assert run_of(new).resolved.template.code.functions == (new,)


def test_a_file_is_read_anew_and_shares_its_program_while_it_traces_alike(tmp_path, monkeypatch):
    text = """
    K = float(os.environ["FACTOR"])
    class State(NamedTuple):
        count: int
    def f(learning_rate):
        def step(state, turn):
            return gdlab.Step(turn.weights - K * learning_rate * turn.gradient, State(turn.t))
        return gdlab.Method(lambda weights, problem: State(0), step)
    def g(learning_rate):
        return optax.sgd(learning_rate)
    """
    (tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(text))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACTOR", "1")
    f, g, method = (
        run_of("mine.py:f"),
        run_of("mine.py:g"),
        {"use": "mine.py:f", "learning_rate": 1},
    )
    assert run_of("mine.py:f").resolved.template == f.resolved.template
    # The longer record traces the loop again, but not `init`.
    for steps in (3, 70):
        close(weights_of(train(DATA, method, steps=steps, record=99)), descended(1, steps))
    monkeypatch.setenv("FACTOR", "2")
    assert run_of("mine.py:f").id != f.id
    assert run_of("mine.py:g").id == g.id


def test_a_schedule_is_traced_too():
    def run(factor):
        schedule = defined(f"f = lambda top: lambda t: top / (1 + {factor} * t)")
        return run_of("gd", learning_rate={"use": schedule, "top": 1})

    assert run(1).id == run(1).id != run(2).id
    one, again, two = (run_of("gd", momentum=defined(f"f = lambda t: 0.{k}")) for k in "112")
    assert one.id == again.id != two.id


@pytest.mark.parametrize(
    "text",
    [
        "f = lambda z, y: @ * (z - y) ** 2",
        """
        f = jax.custom_jvp(lambda z, y: z * y)
        f.defjvp(lambda at, along: (f(*at), @ * at[1] * along[0]))
        """,
        """
        f = jax.custom_vjp(lambda z, y: z * y)
        f.defvjp(lambda z, y: (z * y, y), lambda y, back: (@ * y * back, None))
        """,
    ],
)
def test_a_loss_and_its_rules_make_the_problem(text):
    method = {"use": "gd", "learning_rate": 1}
    losses = [defined(text.replace("@", k)) for k in "112"]
    one, again, two = (planned(method, model={"loss": loss})[0] for loss in losses)
    assert one.labels["problem_id"] == again.labels["problem_id"] != two.labels["problem_id"]
    assert one.resolved.form.loss == again.resolved.form.loss != two.resolved.form.loss


def test_an_objective_that_reads_a_file_follows_it(tmp_path):
    def objective(w):
        return jnp.sum((w - np.loadtxt(tmp_path / "centre")) ** 2)

    for centre in (1, 2):
        np.savetxt(tmp_path / "centre", [centre])
        model = {"objective": objective, "init": [0]}
        results = train(None, {"use": "gd", "learning_rate": 0.5}, model=model, steps=1)
        close(weights_of(results), centre)


def test_a_generator_counts_by_its_output(monkeypatch):
    def run(text):
        generator = defined(f"f = lambda rng: (rng.normal(size=(4, 1)){text}, [0, 1, 0, 1])")
        return planned("gd", None, data={"use": generator})[0].id

    monkeypatch.setenv("SHIFT", "0")
    first = run("")
    assert run(" + float(os.environ['SHIFT'])") == first
    monkeypatch.setenv("SHIFT", "1")
    assert run(" + float(os.environ['SHIFT'])") != first


def test_code_that_calls_back_into_python_is_never_reused():
    def move(turn):
        return jax.pure_callback(np.sign, turn.gradient, turn.gradient, vmap_method="sequential")

    def method(learning_rate):
        return gdlab.Method(lambda *_: None, lambda _, turn: gdlab.Step(turn.weights - move(turn)))

    assert run_of(method).id != run_of(method).id


def test_a_method_may_hold_a_constant_for_each_of_many_rows():
    def run(last):
        table = f"A = np.ones(5000)\nA[-1] = {last}\n"
        spread = "jnp.zeros_like(turn.problem.rows.shares).at[:5000].set(A).sum()"
        method = {"use": defined(table + SCALED.format(spread)), "learning_rate": 1}
        return planned(method, sample(n=5000))[0].id

    assert run(1) == run(1) != run(2)


@pytest.mark.slow
def test_tracing_afresh_does_not_pile_up_traces(monkeypatch):
    def traces_after(calls):
        for _ in range(calls):
            run_of(function)
        gc.collect()
        return sum(type(each) is Jaxpr for each in gc.get_objects())

    monkeypatch.setattr(user_code, "TRACES_BETWEEN_CLEARINGS", 2)
    function = defined(SCALED.format("jnp.tanh(turn.value)"))
    # Each call traces several functions of JAX's own.
    assert traces_after(2) + 20 > traces_after(20)


@pytest.mark.slow
def test_an_id_is_the_same_in_another_process_with_other_devices():
    coin = "jax.lax.cond(jax.random.bernoulli(turn.key), jnp.sum, jnp.linalg.norm, turn.weights)"
    text = SCALED.format(f"{coin} * jnp.linalg.solve(jnp.eye(5), turn.weights)")
    script = f"from {__name__} import *; print(run_of(defined({text!r})).id)"
    others = {
        "PYTHONHASHSEED": "7",
        "JAX_NUM_CPU_DEVICES": "3",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | others)
    assert printed.decode().strip() == run_of(defined(text)).id


@pytest.mark.parametrize(
    "move",
    [
        "min(turn.problem.padded_rows // (10 * @), 100)",
        "jax.random.normal(turn.key, [4096, turn.problem.padded_rows][@ - 1]).sum()",
        "replace(turn.batch, rows=replace(rows, shares=@ * rows.shares)).gradient(turn.weights)",
        "replace(turn.batch, rows=replace(rows, labels=rows.labels / @)).value(turn.weights)",
    ],
)
def test_an_edit_shows_though_it_acts_through_the_rows(move):
    text = "from dataclasses import replace\n" + SCALED.format(
        f"(lambda rows: {move})(turn.batch.rows)"
    )
    one, again, two = (run_of(defined(text.replace("@", k))) for k in "112")
    assert one.id == again.id != two.id
    assert one.resolved.template == again.resolved.template != two.resolved.template
