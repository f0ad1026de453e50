"""The reference values and bad inputs that concern a whole study."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab
from gdlab.config.study import load_study
from gdlab.errors import GradientMismatch
from gdlab.model import losses
from gdlab.study.preview import dry_run
from tests.plain import close, descend, sample, train, weights_of, with_ones

CONFIGS = Path(__file__).parents[2] / "configs"
DATA = sample()
GD = {"use": "gd", "learning_rate": 4}
BARE = {"intercept": False}


def test_the_worked_example():
    results = gdlab.run(CONFIGS / "fruit.yaml")
    after = [0.229816341877, 0.362591011897, -2.22915998312, 3.29704167186, -0.212886495149]
    close(results.weights["weight"], after)
    close(results.curves["objective"], [0.68323435125, 0.62757780027])
    close(results.curves["test_loss"][0], 0.183900740888)
    assert results.curves["test_accuracy"][0] == 1
    assert results.weights["feature"].tolist() == ["(intercept)", "apple", "ibm", "lemon", "sun"]


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_loads(path):
    assert load_study(path).settings


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), (1, -1), (2, 1), ("yes", "no"), (True, False)], ids=str
)
def test_labels_however_written(yes, no):
    for y in ([yes, yes, yes, no], [no, yes, yes, yes]):
        results = train((np.ones((4, 1)), y), GD, model=BARE)
        close(weights_of(results), np.log(3))
        assert f"positive label is {yes}" in " ".join(results.summary().split())


def test_the_intercept_is_never_penalised():
    results = train((np.zeros((4, 1)), [1, 1, 1, 0]), GD, model={"l2": 1e6})
    close(weights_of(results), [np.log(3), 0])


def test_l1_leaves_a_weight_without_gradient_at_exactly_zero():
    assert weights_of(train((np.zeros((4, 1)), [1, 1, 1, 0]), GD, model={"l1": 1}))[1] == 0


def test_a_constant_column_standardised_has_weight_zero():
    X, y = sample(1000)
    X[:, 1] = 14.62
    config = {"data": {"standardize": True}, "methods": [GD], "gap": False}
    weights = weights_of(gdlab.run(config, data=(X, y)))
    assert weights[2] == 0 and np.isfinite(weights).all()


def test_one_step_on_one_row():
    results = train(([[1.0]], [1]), {"use": "gd", "learning_rate": 1}, model=BARE, steps=1)
    close(results.curves["objective"], [0.693147, 0.474077], 1e-6)


def test_five_rows_in_batches_of_two():
    method = {"use": "sgd", "batch_size": 2, "learning_rate": 1}
    results = train((np.eye(5), np.ones(5, int)), method, model=BARE, epochs=1)
    assert results.runs["step"][0] == 3
    close(weights_of(results), np.full(5, 0.5 * 3 / 5))


def test_init_is_in_the_files_units():
    init = [0.5, -1, 2, 0, 3]
    config = {"data": {"standardize": [True, False]}, "model": {"init": init}, "steps": 0}
    results = gdlab.run(config | {"methods": [GD], "gap": False}, data=DATA)
    close(results.weights["weight"], init * 2)
    close(results.runs["loss"][0], results.runs["loss"][1])


def test_a_users_loss_and_objective():
    def brier(scores, labels):
        return (scores - labels) ** 2

    A, method = with_ones(DATA[0]), {"use": "gd", "learning_rate": "1/L"}
    results = train(DATA, method, model={"loss": brier}, steps=500)
    close(weights_of(results), np.linalg.lstsq(A, DATA[1])[0])
    model = {"objective": lambda w: jnp.sum((w - jnp.array([1, 2])) ** 2), "init": [0, 0]}
    close(weights_of(train(None, {"use": "gd", "learning_rate": 0.3}, model=model)), [1, 2])


def test_folds_equal_training_on_their_rows_and_the_winner_is_refitted():
    from gdlab.data.loading import load
    from gdlab.data.spec import DataSpec

    X, y = sample(61)
    method = {"use": "gd", "learning_rate": 0.5}
    config = {"data": {"folds": 3, "standardize": True}, "model": {"l2": [0.01, 1]}, "steps": 20}
    results = gdlab.run(config | {"methods": [method], "gap": False}, data=(X, y))
    dataset = load(DataSpec(folds=3), (X, y))
    assert results.runs["fold"].isna().tolist() == [False] * 6 + [True]
    assert results.runs["l2"][6] == 0.01
    for i, run in results.runs.iterrows():
        rows = dataset.split(None if i == 6 else run["fold"]).train
        A = with_ones((rows.X - rows.X.mean(0)) / rows.X.std(0))
        expected = A @ descend(A, rows.y, 0.5, 20, run["l2"])[-1]
        close(with_ones(rows.X) @ weights_of(results, i), expected)


def test_a_broken_loss_stops_the_run(monkeypatch, tmp_path):
    def kinked(z, y):
        return jnp.maximum(z, 0) * 1.0001 - y * z + jnp.log1p(jnp.exp(-jnp.abs(z)))

    monkeypatch.setitem(losses.LOSSES, "cross_entropy", losses.Loss(kinked, 0.25))
    with pytest.raises(GradientMismatch):
        gdlab.run({"methods": [GD]}, data=DATA, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("use: sdg", r":3: methods.0.use: .*Did you mean 'sgd'"),
        ("{use: gd, learning_rat: 1}", r":3: methods.0.learning_rat: .*'learning_rate'"),
        ("{use: gd, learning_rate: -1/L}", r":3: methods.0.learning_rate: .*not negative"),
        ("{use: gd, learning_rate: 1/t}", r"inf at t = 0"),
        (
            "{use: gd, learning_rate: {use: optax.constant_schedule, value: -1}}",
            r":3: methods.0.learning_rate.value: -1 is negative",
        ),
        ("use: Adam", r"written optax.adam"),
        ("{use: gd, lr: 1}", r"The step size is `learning_rate`"),
        ("use: optax.adam", r"needs `learning_rate`"),
        ("{use: optax.adam, learning_rate: 1, b1: high}", r":3: methods.0: optax.adam cannot"),
        ("{use: gd, steps: 1e12}", r"at most 2,000,000,000 steps"),
        ("{use: gd, steps: 1e9}\nrecord: {every: 1}", r"at most 100,000,000 rows"),
        ("{use: optax.adam, learning_rate: 1}\nmodel: {l1: 1}", r"cannot take an l1"),
        ("use: gd\nmodel: {init: [1, 2]}", r":4: model.init: expected 31 weights"),
        ("use: gd\nmodel: {loss: cross_entropi}", r"Did you mean 'cross_entropy'"),
    ],
)
def test_bad_input_is_refused_before_any_result_is_touched(method, message, tmp_path):
    config = tmp_path / "study.yaml"
    config.write_text(f"data: {{name: breast_cancer}}\nmethods:\n  - {method}\n")
    with pytest.raises(gdlab.InputError, match=message):
        gdlab.run(config, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_exception_in_the_users_method_is_left_as_it_is():
    def broken(learning_rate):
        raise TypeError("my own mistake")

    with pytest.raises(TypeError, match="my own mistake"):
        train(DATA, {"use": broken, "learning_rate": 1})


def test_gpu_is_refused_where_there_is_none():
    train(DATA, GD)
    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    with pytest.raises(gdlab.InputError, match="no GPU"):
        train(DATA, GD, device="gpu")


def test_a_study_leaves_jax_in_single_precision():
    train(DATA, GD)
    assert jnp.zeros(1).dtype == jnp.float32


def test_dry_run_counts_runs_and_groups():
    methods = [{"use": "gd", "learning_rate": [1, 2]}, {"use": "sgd", "batch_size": [4, 8]}]
    config = {"data": {"name": "breast_cancer"}, "seeds": 3, "methods": methods}
    assert "12 runs in 3 compiled groups" in dry_run(load_study(config))


def test_l1_may_use_mu_while_its_smoothness_leaves_the_penalty_out():
    model = {"l2": 0.5, "l1": ["mu/10", "L/10"]}
    runs = train(DATA, {"use": "gd", "learning_rate": "1/L"}, model=model).runs
    A = with_ones(DATA[0])
    smoothness = np.linalg.eigvalsh(A.T @ A / len(A))[-1] / 4
    close(runs["l1"], [0.05, smoothness / 10])
    close(runs["learning_rate"], 1 / (smoothness + 0.5))


def test_a_methods_argument_does_not_hide_the_models_key_of_that_name():
    def decaying(learning_rate, l2):
        return optax.chain(optax.add_decayed_weights(l2), optax.sgd(learning_rate))

    method = {"use": decaying, "learning_rate": 0.1, "l2": [0, "6/n"]}
    runs = train(DATA, method, model={"l2": [0.01, 1]}).runs
    assert runs["run_id"].nunique() == runs["objective"].nunique() == 4
    assert runs["problem_id"].nunique() == 2
    assert runs["l2"].tolist() == [0.01, 0.01, 1, 1] and runs["method.l2"].tolist() == [0, 0.1] * 2


@pytest.mark.slow
def test_folds_rank_a_sweep_over_features_together_in_a_folder(tmp_path):
    config = {"data": {"folds": 2, "standardize": [True, False], "test": 0.2}, "gap": False}
    results = gdlab.run(config | {"methods": [GD]}, data=DATA, out=tmp_path, report=False)
    for each in (results, gdlab.load(tmp_path)):
        assert len(each.best()) == 1
        assert len(each.predict(DATA[0])) == len(DATA[1])


def test_code_that_is_changed_back_is_the_one_to_predict_with(tmp_path):
    def scaled(factor):
        return lambda learning_rate: optax.sgd(factor * learning_rate)

    def predictions(factor):
        config = {"methods": [{"use": scaled(factor), "learning_rate": 0.01}], "gap": False}
        gdlab.run(config, data=DATA, out=tmp_path, report=False)
        return gdlab.load(tmp_path).predict(DATA[0])

    first, second, again = map(predictions, (1, 2, 1))
    assert again.equals(first) and not again.equals(second)


@pytest.mark.parametrize(
    "config",
    [
        {"data": {"use": "logistic", "n": 4, "d": 2}},
        {"model": {"objective": lambda w: w @ w, "init": [1, 2]}},
    ],
)
def test_row_weights_need_fixed_rows(config):
    with pytest.raises(gdlab.InputError, match="row_weights"):
        gdlab.run(config | {"steps": 0, "methods": [{"use": "gd"}]}, row_weights=np.ones(4))
