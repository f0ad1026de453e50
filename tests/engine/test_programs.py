"""The compiled programs that a process keeps."""

import gc
import sys
import threading
from functools import lru_cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Jaxpr, JaxprEqn

import gdlab
from gdlab.engine import programs
from gdlab.engine.programs import Jit


def study(width):
    X = np.random.default_rng(0).normal(size=(20, width))
    config = {"steps": 2, "gap": False, "methods": [{"use": "gd", "learning_rate": 0.1}]}
    gdlab.run(config, (X, X[:, 0] > 0))


def maps_of_machine_code():
    gc.collect()
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    return sum("x" in fields[1] and len(fields) == 5 for fields in lines)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_studies_of_new_shapes_take_the_place_of_the_oldest(monkeypatch):
    monkeypatch.setattr(programs, "_slot", lru_cache(4)(programs._slot.__wrapped__))
    before, counts = maps_of_machine_code(), []
    for width in range(41, 46):
        study(width)
        counts.append(maps_of_machine_code())
    assert counts[-1] - counts[1] < (counts[0] - before) / 2
    monkeypatch.setattr(programs, "load_or_compile", None)
    study(45)


@pytest.mark.slow
def test_traces_do_not_pile_up_and_the_host_programs_own_are_kept(monkeypatch):
    def traces_alive():
        gc.collect()
        return sum(type(each) is Jaxpr for each in gc.get_objects())

    monkeypatch.setattr(programs, "PROGRAMS_BETWEEN_CLEARINGS", 4)
    monkeypatch.setattr(programs, "load_or_compile", lambda *_: None)
    traced = []
    hosts_own = jax.jit(lambda x: traced.append(1) or -x)
    hosts_own(1.0)
    program, counts = Jit(lambda x: jnp.where(x > 0, x * x, -x).sum()), []
    for sizes in (range(1, 5), range(5, 21)):
        for size in sizes:
            program.compiled_for(np.ones(size))
        counts.append(traces_alive())
    assert counts[1] - counts[0] < 8
    hosts_own(1.0)
    assert len(traced) == 1


@pytest.mark.slow
def test_no_trace_of_a_study_outlives_its_programs():
    def operations_alive():
        programs._slot.cache_clear()
        programs.forget_library_traces()
        gc.collect()
        return sum(type(each) is JaxprEqn for each in gc.get_objects())

    counts = []
    for width in range(51, 54):
        study(width)
        counts.append(operations_alive())
    # JAX keeps the condition of each loop. The trace of a loss alone has over fifty operations.
    assert counts[2] - counts[1] < 25


def test_a_program_is_made_for_each_shape_precision_and_static_argument():
    traces = []
    power = Jit(lambda exponent, x: traces.append(1) or x**exponent, static=1)
    for _ in range(2):
        assert power(2, np.array([3.0])).tolist() == [9]
        assert power(3, np.array([3.0])).tolist() == [27]
        assert power(2, np.array([3.0, 4.0])).tolist() == [9, 16]
        with jax.enable_x64(True):
            assert power(2, np.array([1 + 2.0**-40])).tolist() == [1 + 2.0**-39]
    assert len(traces) == 4


def test_traces_of_plain_functions_are_forgotten_but_for_the_host_programs(monkeypatch):
    traced = []

    def condition_in(module):
        def condition(x):
            traced.append(module)
            return x < 3

        condition.__module__ = module
        return condition

    conditions = [condition_in("gdlab.methods"), condition_in("host")]
    monkeypatch.setattr(gdlab.methods.base, "conditions", conditions, raising=False)

    def trace_both():
        for each in conditions:
            jax.make_jaxpr(lambda x, each=each: jax.lax.while_loop(each, lambda x: x + 1, x))(
                np.int32(0)
            )

    trace_both()
    traced.clear()
    programs.forget_library_traces()
    trace_both()
    assert traced == ["gdlab.methods"]


def test_forgetting_traces_leaves_the_tuples_of_other_threads_alone():
    forgetting = threading.Thread(target=programs.forget_library_traces)

    def until_it_ends():
        forgetting.start()
        while forgetting.is_alive():
            yield []

    # Python resizes a growing tuple in place, and raises a SystemError if anyone else holds it.
    assert tuple(until_it_ends())
