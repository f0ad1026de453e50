import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.config.formulas import parse
from gdlab.config.settings import Recording
from gdlab.config.study import load_study
from gdlab.data.generators import GENERATORS

ROOT = Path(__file__).parents[2]


def method(**keys):
    return [s.method for s in load_study({"methods": [{"use": "gd", **keys}]}).settings]


def written(config):
    return [setting.written for setting in load_study(config).settings]


def test_defaults():
    study = load_study({})
    (setting,) = study.settings
    assert (study.seeds, study.gap, study.device, study.select) == ((0,), True, "auto", None)
    assert (setting.method.use, setting.epochs, setting.steps) == ("newton", 100, None)
    assert (setting.record, setting.tolerance) == (Recording("even", 50, False), {})
    assert written(json.loads(json.dumps(study.config))) == [setting.written]


def test_sweeps_are_crossed_everywhere():
    schedule = {
        "use": "optax.cosine_decay_schedule",
        "init_value": [0.1, 2],
        "decay_steps": "steps",
    }
    settings = load_study(
        {
            "data": {"use": "logistic", "n": [10, "10^2"]},
            "model": {"l2": [0, 0.5]},
            "dtype": ["float32", "float64"],
            "methods": [{"use": ["gd", "optax.adam"], "learning_rate": schedule}],
        }
    ).settings
    keys = "data.n", "l2", "dtype", "use", "learning_rate.init_value"
    expected = [10, 100], [0, 0.5], ["float32", "float64"], ["gd", "optax.adam"], [0.1, 2]
    assert [tuple(s.written[key] for key in keys) for s in settings] == list(
        itertools.product(*expected)
    )
    assert len({id(setting.data) for setting in settings}) == 2
    last = settings[-1]
    assert (last.data.generator, last.data.arguments) == (GENERATORS["logistic"], {"n": 100})
    assert last.method.learning_rate.arguments == {"init_value": 2, "decay_steps": parse("steps")}


@given(st.floats(1e-9, 1), st.floats(2, 1e6), st.integers(1, 30))
def test_ranges_agree_with_numpy(first, last, num):
    for scale, space in (("log", np.geomspace), ("linear", np.linspace)):
        rates = [m.learning_rate for m in method(learning_rate={scale: [first, last], "num": num})]
        np.testing.assert_allclose(rates, space(first, last, num), rtol=1e-11)


def test_ranges_give_round_numbers_whole_numbers_and_formulas():
    def points(key, **span):
        return [w[key] for w in written({"methods": {"use": "gd", key: span}})]

    assert points("learning_rate", log=[1e-4, 1], num=5) == [1e-4, 1e-3, 0.01, 0.1, 1]
    assert points("momentum", linear=[0, 0.9], num=4) == [0, 0.3, 0.6, 0.9]
    assert points("batch_size", log=[1, 4], num=9) == [1, 2, 3, 4]
    assert points("learning_rate", log=["0.1/L", "10/L"], num=3) == ["0.1/L", "1/L", "10/L"]
    middle = method(learning_rate={"log": ["1/Lmax", "1/L"], "num": 3})[1].learning_rate
    assert middle.resolve({"L": 1, "Lmax": 16}) == pytest.approx(0.25)


def test_lists_that_are_one_value():
    data = {"name": "digits", "classes": [1, 5], "positive": 5, "features": [["a"], ["a", "b"]]}
    study = load_study({"data": data, "model": {"init": [1, 2]}, "seeds": [7, 3]})
    assert [(s.data.classes, s.data.positive, s.data.features) for s in study.settings] == [
        ((1, 5), (5,), ("a",)),
        ((1, 5), (5,), ("a", "b")),
    ]
    assert (study.settings[0].model.init, study.seeds) == ((1, 2), (7, 3))
    starts = written({"model": {"init": ["zeros", "normal", [1, 2]]}})
    assert [w["init"] for w in starts] == ["zeros", "normal", [1, 2]]


def test_a_methods_other_keys():
    (spec,) = method(a=[[1, 2]], b="armijo", c="1 - 1/n", d="1/4", e=True, f=None, g="optax.sgd")
    arguments = dict(spec.arguments)
    assert arguments.pop("g").name == "optax.sgd"
    assert arguments == {
        "a": (1, 2),
        "b": "armijo",
        "c": parse("1-1/n"),
        "d": 0.25,
        "e": True,
        "f": None,
    }


def test_a_methods_own_budget_wins_and_is_not_multiplied():
    own = {"use": "sgd", "steps": 7, "tolerance": {"move": 0.1}}
    settings = load_study({"epochs": [1, 2], "tolerance": 1e-6, "methods": ["gd", own]}).settings
    assert [(s.steps, s.epochs, s.tolerance) for s in settings] == [
        (None, 1, {"grad_norm": 1e-6}),
        (None, 2, {"grad_norm": 1e-6}),
        (7, None, {"move": 0.1}),
    ]
    assert "epochs" not in settings[2].written


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (20, Recording("even", 20, False)),
        ({"weights": True}, Recording("even", 50, True)),
        ({"log": 200}, Recording("log", 200, False)),
        ({"every": 1, "weights": True}, Recording("every", 1, True)),
        ({"every": "epoch"}, Recording("epoch", 1, False)),
    ],
)
def test_record(record, expected):
    assert [setting.record for setting in load_study({"record": record}).settings] == [expected]


def test_a_setting_written_twice_is_one_unless_named_apart():
    entry = {"use": "gd", "learning_rate": [1, 1.0, "2/2"]}
    study = load_study(
        {"model": {"l2": [0, None]}, "methods": [entry, entry, entry | {"name": "b"}]}
    )
    assert [setting.method.name for setting in study.settings] == ["gd", "b"]


def test_moving_a_study_keeps_what_identifies_its_runs(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/rows.csv").touch()
    (tmp_path / "a/mine.py").write_text("def f(learning_rate): ...")
    (tmp_path / "a/s.yaml").write_text("data: {path: rows.csv}\nmethods: [mine.py:f]")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (a,), (b,) = (load_study(tmp_path / name / "s.yaml").settings for name in "ab")
    assert a.written == b.written
    assert b.data.path == tmp_path / "b/rows.csv"


def test_files_of_one_name_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path("a/rows.csv"), Path("b/rows.csv")]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    assert [w["data.path"] for w in written({"data": {"path": paths}})] == list(map(str, paths))


def test_a_named_set_may_name_its_test_set():
    (setting,) = load_study({"data": {"name": "a9a", "test": "a9a.t"}}).settings
    assert setting.data.test.name == "a9a.t"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "2: epoch: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("l2: 3", "2: l2: this key belongs under `model`"),
        (
            "model:\n  intercpt: true",
            "3: model.intercpt: unknown key 'intercpt'. Did you mean 'int",
        ),
        ("model:\n  l2: [0, -1]", "3: model.l2: expected a number of at least 0, not -1"),
        ("model: {l2: .nan}", "2: model.l2: expected a number"),
        ("model: {l2: true}", "2: model.l2: expected a number, not true"),
        ("model: {l2: 1/t}", "2: model.l2: expected a number, not '1/t'"),
        ("model: {l2: []}", "2: model.l2: an empty list"),
        ("model: {init: zero}", "2: model.init: unknown value 'zero'. Did you mean 'zeros'?"),
        ("model: {objective: optax.l2_loss}", "2: model.init: with an objective"),
        ("steps: 1.5", "2: steps: expected a whole number"),
        ("steps: [1, null]", "2: steps: expected a number"),
        ("steps: 1\nepochs: 1", "3: epochs: give steps or epochs"),
        ("seeds: [1, 1]", "2: seeds: expected a count, or a list of different seeds"),
        ("device: [cpu, gpu]", "2: device: expected one of"),
        ("name: ../up", "2: name: expected a name that a folder can have"),
        ("tolerance: {gradnorm: 1}", "2: tolerance.gradnorm: unknown key"),
        ("record: {every: epochs}", "2: record.every: unknown value 'epochs'. Did you mean"),
        ("data:\n  path: rows.cvs", "3: data.path: there is no file"),
        ("data:\n  path: rows.cvs", "Did you mean 'rows.csv'?"),
        ("data: {path: rows.csv, name: digits}", "2: data.name: give only one"),
        ("data: {name: digits, standardise: true}", "Did you mean 'standardize'?"),
        ("data: {name: digits, test: 20}", "2: data.test: expected a share between 0 and 1"),
        ("data: {use: logistc}", "2: data.use: unknown generator 'logistc'. Did you mean"),
        ("data: {use: separable, margn: 1}", "2: data.margn: unknown key 'margn'. Did you mean"),
        ("methods:\n- use: gd\n- uses: sgd", "4: methods.1.uses: unknown key 'uses'. Did you mean"),
        ("methods:\n- learning_rate: 1", "3: methods.0: a method needs `use`"),
        ("methods:\n- use: gd\n  learning_rate: -0.1", "4: methods.0.learning_rate: expected a"),
        ("methods:\n- {use: gd, learning_rate: 1/l}", "Did you mean 'L'?"),
        ("methods:\n- {use: gd, momentum: 1/stpes}", "Did you mean 'steps'?"),
        ("methods:\n- {use: gd, sampling: shuffle}", "3: methods.0.sampling: unknown value"),
        ("methods:\n- {use: gd, learning_rate: {log: [0, 1], num: 3}}", "ends above 0"),
        ("methods:\n- {use: gd, learning_rate: {log: [1, 2]}}", "num: count}"),
        ("methods:\n- {use: gd, learning_rate: {log: [1, 2], n: 3}}", "unknown key 'n'"),
        ("methods: [rows.py]", "2: methods.0.use: name the function too"),
        ("methods: [{use: gd, a: {log: [1, 2], num: 1e15}}]", "at most 1,000,000 runs"),
        ("seeds: 1e12", "2: seeds: expected a whole number of at most 1,000,000"),
        ("seeds: 1000\ndata: {name: digits, folds: 1001}", "= 1 x 1,000 x 1,001"),
    ],
)
def test_bad_input_is_cited(tmp_path, text, message):
    (tmp_path / "rows.csv").touch()
    path = tmp_path / "study.yaml"
    path.write_text("gap: false\n" + text)
    with pytest.raises(InputError) as caught:
        load_study(path)
    assert str(caught.value).startswith(str(path))
    assert (f"{path}:{message}" if message[0].isdigit() else message) in str(caught.value)


KEYS = "data model methods steps seeds record tolerance use name l2 init test log num learning_rate"
LEAVES = [None, True, -1, 0, 2, 0.5, 10**400, float("nan"), "", "gd", "1/L", "logistic", "optax.x"]
PLACES = """data data.test data.folds data.label data.positive model.init model.l2 model.loss
methods methods.0.use methods.0.learning_rate methods.0.batch_size methods.0.a steps seeds record
tolerance dtype select name"""


@given(
    st.sampled_from(PLACES.split()),
    st.recursive(
        st.sampled_from(LEAVES),
        lambda v: st.lists(v, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), v),
        max_leaves=5,
    ),
)
def test_any_value_is_taken_or_refused(key, value):
    try:
        study = load_study({}, [f"{key}={json.dumps(value).replace('NaN', '.nan')}"])
    except InputError as error:
        assert error.key is None  # it has been cited
    else:
        assert json.dumps([study.config, *(s.written for s in study.settings)], allow_nan=False)


def test_later_errors_are_cited_at_the_nearest_line_or_override(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("steps: 1\nmethods:\n- use: gd\n")
    study = load_study(path, ["steps=2"])
    for key, place in (("methods.0.batch_size", f"{path}:3"), ("steps", "override 'steps=2'")):
        with pytest.raises(InputError) as caught, study.in_use(), study.in_use():
            raise InputError("wrong.", key)
        assert str(caught.value) == f"{place}: {key}: wrong."


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_load(path):
    assert load_study(path).settings


def test_the_manuals_examples_load(tmp_path):
    manual = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    (tmp_path / "admissions.csv").touch()
    (tmp_path / "my_methods.py").touch()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "study.yaml").write_text(example, encoding="utf-8")
        stated = re.search(r"# (\d+) settings", example)
        assert len(load_study(tmp_path / "study.yaml").settings) == int(stated[1])


def test_loading_imports_no_jax():
    code = (
        "import sys; from gdlab.config.study import load_study;"
        "load_study('configs/quickstart.yaml'); print({'jax', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_an_empty_entry_among_data_sets_is_refused():
    with pytest.raises(InputError, match=r"data\.1: expected a section"):
        load_study({"data": [{"name": "digits"}, None]})
