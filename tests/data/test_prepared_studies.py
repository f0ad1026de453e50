"""Whole studies under `data.rows`, `data.transform` and `data.normalize`."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import gdlab
from gdlab.cli import main
from gdlab.config.study import load_study
from gdlab.distributed import parts
from gdlab.errors import InputError
from gdlab.report import model, planes
from gdlab.results.selection import Ranking

RNG = np.random.default_rng(1)
X = RNG.normal(1, [1, 4, 0.5], (90, 3))
Y = (X[:, 0] - X[:, 1] / 4 + RNG.logistic(size=90) > 0.7).astype(int)
NEW = np.vstack([RNG.normal(size=(6, 3)), np.zeros(3)])
RBF = {"use": "sklearn.kernel_approximation:RBFSampler", "n_components": 3, "gamma": 0.1}
TWO_AXES = {"use": "sklearn.decomposition:PCA", "n_components": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, keys, l2, L, minimum",
    [
        # OPTAMI's tests; Gorbunov et al., NeurIPS 2020; Mishchenko et al., ICML 2022.
        ("a9a", {"normalize": True}, 1e-4, None, 0.3361787035767108),
        ("a9a", {"rows": 32_000}, "L/1e4", 1.57221824301112, 0.3249566846906295),
        ("w8a", {"rows": 49_748}, "L/1e4", 0.66115587466618, 0.13741955359683),
    ],
)
def test_published_minima(public_data, name, keys, l2, L, minimum):
    data = {"path": str(public_data(name)), **keys}
    run = gdlab.run({"data": data, "model": {"l2": l2, "intercept": False}}).runs.iloc[0]
    assert [run["objective"], run["optimum"]] == pytest.approx([minimum] * 2, abs=1e-12)
    if L is not None:
        assert run["l2"] * 1e4 == pytest.approx(L, rel=1e-11)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "keys, steps, intercept",
    [
        ({"normalize": True}, [Normalizer()], True),
        ({"standardize": True, "normalize": True}, [StandardScaler(), Normalizer()], True),
        (
            {"standardize": True, "normalize": True},
            [StandardScaler(with_mean=False), Normalizer()],
            False,
        ),
        (
            {"standardize": True, "transform": RBF, "normalize": True},
            [StandardScaler(), RBFSampler(n_components=3, gamma=0.1, random_state=0), Normalizer()],
            False,
        ),
    ],
)
def test_predictions_equal_a_pipelines(keys, steps, intercept):
    config = {"data": {"rows": 80, **keys}, "model": {"l2": 0.01, "intercept": intercept}}
    found = gdlab.run(config, data=(X, Y)).predict(NEW)["probability"]
    fit = LogisticRegression(C=1 / 0.8, fit_intercept=intercept, solver="newton-cg", tol=1e-12)
    expected = make_pipeline(*steps, fit).fit(X[:80], Y[:80]).predict_proba(NEW)[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.slow
def test_predict_refuses_a_run_whose_fit_is_not_stored():
    data = {"use": "logistic", "n": 80, "d": 3, "transform": RBF, "folds": 2}
    results = gdlab.run({"data": data, "model": {"l2": 0.01}, "seeds": [4, 5]})
    runs = results.runs
    assert len(results.predict(NEW)) == len(NEW)
    with pytest.raises(InputError, match="Choose a run without a fold, of seed 4"):
        results.predict(NEW, runs["run_id"][runs["fold"].notna() & (runs["seed"] == 4)].iat[0])
    results = gdlab.run({"data": data | {"folds": None}, "model": {"l2": 0.01}, "seeds": [4, 5]})
    with pytest.raises(InputError, match="of seed 4"):
        results.predict(NEW, results.runs["run_id"].iat[1])


@pytest.mark.slow
def test_the_report_speaks_of_the_prepared_features(tmp_path):
    gdlab.run({"data": {"transform": TWO_AXES}}, data=(X, Y), out=tmp_path, report=False)
    results = gdlab.load(tmp_path)
    axes = PCA(2).fit_transform(X)
    fit = sm.Logit(Y, sm.add_constant(axes)).fit(disp=False)
    assert results.weights["feature"].tolist() == ["(intercept)", "pca0", "pca1"]
    np.testing.assert_allclose(results.weights["weight"], fit.params, rtol=1e-6)
    np.testing.assert_allclose(results.weights["standard_error"], fit.bse, rtol=1e-6)
    np.testing.assert_allclose(results.stored.table("points")[["x", "y"]], axes, atol=1e-12)
    ranking = Ranking(results.stored)
    for picture in (next(model.pictures(ranking)), next(planes.scenes(ranking)).picture):
        assert "transformed by PCA" in picture.caption and "own units" not in picture.caption


@pytest.mark.slow
def test_an_edited_transformer_reuses_no_run(tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    config = tmp_path / "study.yaml"
    config.write_text("data: {path: rows.npz, transform: own.py:shift}\nmodel: {l2: 0.01}")
    counts = []
    for shift in (1, 1, 2):
        (tmp_path / "own.py").write_text(
            "from sklearn.preprocessing import FunctionTransformer\n"
            f"def shift(): return FunctionTransformer(lambda X: X + {shift})"
        )
        gdlab.run(config, out=tmp_path / "out", report=False)
        counts.append(len(gdlab.load(tmp_path / "out").runs))
    assert counts == [1, 1, 2]
    with pytest.raises(SystemExit) as stop:
        main(["predict", str(tmp_path / "out"), str(tmp_path / "rows.npz")])
    assert stop.value.code == 2 and "without a pickle" in capsys.readouterr().err


def test_the_keys_are_swept_and_unset_ones_are_not_written():
    def written(**data):
        settings = load_study({"data": data}).settings
        return [{k: v for k, v in each.written.items() if k[:5] == "data."} for each in settings]

    assert written(normalize=False, rows=None, transform=None) == written()
    transform = [None, TWO_AXES["use"], RBF | {"gamma": {"log": [0.1, 10], "num": 3}}]
    swept = written(rows=[10, "1e2"], normalize=[False, True], transform=transform)
    assert len(swept) == 2 * 2 * 5
    assert {each.get("data.transform.gamma") for each in swept} == {None, 0.1, 1, 10}


@pytest.mark.parametrize("key, value", [("rows", 9), ("normalize", True), ("transform", RBF)])
def test_hosts_do_not_read_prepared_data_in_parts(key, value, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", np.column_stack([X, Y]))
    monkeypatch.setattr(parts.hosts, "processes", lambda: 2)
    data = {"path": str(tmp_path / "rows.npy"), "label": -1, key: value}
    planner = parts.choose_planner(load_study({"data": data, "gap": False}), None, None)
    assert planner.notes[0].endswith(f"all of the data, not a part, because data.{key} is set.")


def test_a_generators_argument_is_not_taken_from_it_silently():
    with pytest.raises(InputError, match="data.rows: gdlab takes `rows` for itself"):
        load_study({"data": {"use": lambda rng, rows=5: (X, Y), "rows": 9}})


@pytest.mark.parametrize(
    "keys, named",
    [
        *(({"rows": bad}, "data.rows") for bad in (0, 2.5, "many", True, [], 570, 3)),
        *(({"normalize": bad}, "data.normalize") for bad in (2, "l2", {"use": "x"})),
        *(
            ({"transform": bad}, "data.transform")
            for bad in (
                "PCA",
                True,
                {"n_components": 2},
                "sklearn.nowhere:PCA",
                "sklearn.linear_model:Ridge",
                "sklearn.manifold:TSNE",
                "builtins.x:dict",
                {"use": [None]},
                TWO_AXES | {"n_components": 31},
                {"use": "sklearn.feature_selection:VarianceThreshold", "threshold": 1e12},
            )
        ),
        ({"transform": {"use": "sklearn.decomposition:PCB"}}, "data.transform.use"),
        ({"transform": RBF | {"gama": 1}}, "data.transform.gama"),
        ({"transform": RBF | {"gamma": -1}}, "data.transform.gamma"),
        ({"transform": RBF | {"n_components": 1e9}}, "data.transform.n_components"),
    ],
    ids=str,
)
def test_a_bad_value_exits_2_and_names_its_key(keys, named, tmp_path, capsys):
    config = tmp_path / "study.yaml"
    config.write_text(json.dumps({"data": {"name": "breast_cancer", **keys}}))
    with pytest.raises(SystemExit) as stop:
        main(["run", str(config), "--out", str(tmp_path / "out")])
    assert stop.value.code == 2 and f" {named}" in capsys.readouterr().err
