import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.config.document import read_document
from gdlab.config.yaml_reader import read_yaml


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, *overrides):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_document(path, overrides).values

    return write_and_read


def test_scalars_follow_yaml_1_2():
    values, _ = read_yaml("[1e-3, 1E3, 010, no, 'true', true, ~, 2020-01-01, 1:30, 1_000]", str)
    assert values == [0.001, 1000.0, 10, "no", "true", True, None, "2020-01-01", "1:30", 1000]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text("a1: #'"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab.", min_size=1), inner),
        max_leaves=10,
    )
)
def test_json_reads_back(value):
    assert read_yaml(json.dumps(value), str)[0] == value


@given(st.text("a1:-[]{},&*!|>'\"#%?<\n \t\\", max_size=25))
def test_any_text_is_read_or_refused_with_its_line(text):
    try:
        read_yaml(text, lambda line: f"line {line}")
    except InputError as error:
        assert str(error).startswith("line ")


def test_a_file_saved_on_windows(read):
    assert read(b"\xef\xbb\xbfsteps: 3\r\nseeds: 2\r\n") == read("steps: 3\nseeds: 2")


def test_an_override_changes_one_use_of_an_alias(read):
    text = "methods:\n- &a {use: sgd, batch_size: 8}\n- *a\n- {<<: *a, use: saga}"
    assert read(text, "methods.1.batch_size=[1,2]")["methods"] == [
        {"use": "sgd", "batch_size": 8},
        {"use": "sgd", "batch_size": [1, 2]},
        {"use": "saga", "batch_size": 8},
    ]


def test_overrides_make_sections_and_displace_rivals(read):
    overrides = "steps=5", "model.l2=1e-2", "data.path=a.csv", "methods.0.name=a=b"
    assert read("epochs: 3\ndata: {name: digits}", *overrides) == {
        "steps": 5,
        "model": {"l2": 0.01},
        "data": {"path": "a.csv"},
        "methods": [{"use": "newton", "name": "a=b"}],
    }


def test_a_dict_may_hold_numpy_values_and_paths_and_is_left_alone():
    config = {"steps": np.int64(3), "model": {"l2": np.array([0.5, 1])}, "a": (Path("x"), range(2))}
    values = read_document(config, ["model.l1=1"]).values
    assert json.dumps([values["steps"], values["model"], values["a"]]) == json.dumps(
        [3, {"l2": [0.5, 1.0], "l1": 1}, ["x", [0, 1]]]
    )
    assert list(config["model"]) == ["l2"]


NESTED_ALIASES = "a0: &a0 [1, 1]\n" + "".join(
    f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 9)}]\n" for k in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1\nseeds: 1\nsteps: 2", r"yaml:3: steps: .* twice, first at .*yaml:1"),
        ("model:\n\tl2: 1", "yaml:2: .* not tabs"),
        ("seeds: [1,\nsteps: 2\ngap: true", "yaml:3: .* starts on line 1"),
        ("steps: !!python/name:os.system x", "yaml:1: a config takes no YAML tags"),
        ("steps: 1\n---\nsteps: 2", "yaml:3: a config is one YAML document"),
        ("a: &a [*a]", "yaml:1: no complete value"),
        ("a: 1\nb: \x01", "yaml:2: not valid YAML"),
        ('a: 1\nb: "\\U99999999"', "yaml:2: not valid YAML"),
        ("", "yaml: expected lines of `key: value`"),
        ("steps: 1".encode("utf-16"), "saved as UTF-8"),
        ("#" * 1_000_001, "at most 1,000,000 bytes"),
        ("a: " + "[" * 5000, "at most 20 levels"),
        ("a: [" + "1," * 100_000 + "]", "at most 20,000 values"),
        (NESTED_ALIASES, "at most 200,000 values"),
    ],
    ids=range(14),
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps", "cannot read the override"),
        ("methods.3.use=gd", "'3' is not a position"),
        ("steps=[1", r"override 'steps=\[1': not valid YAML"),
    ],
)
def test_bad_overrides(read, override, message):
    with pytest.raises(InputError, match=message):
        read("steps: 1", override)


def test_bad_dicts():
    loop = {}
    loop["model"] = loop
    with pytest.raises(InputError, match="at most 20 levels"):
        read_document(loop)
    with pytest.raises(InputError, match="seeds: a config cannot hold a set"):
        read_document({"seeds": {1, 2}})
