"""A penalty, a measure, a sampling and a loss of the user's, in `train` and in a study."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse

import gdlab
from gdlab import methods
from gdlab.check.checking import check_study
from gdlab.config.study import load_study
from gdlab.engine.devices import numerics
from gdlab.engine.measures import MEASURES
from gdlab.errors import GradientMismatch
from gdlab.model.penalties import PENALTIES
from gdlab.study.planning import Planner
from tests import plain
from tests.plain import close

pytestmark = pytest.mark.usefixtures("float64")
X, Y = plain.sample()
A = plain.with_ones(X)
GD = {"use": "gd", "learning_rate": 0.5}


def roughness(weights, strength):
    return strength * jnp.sum(jnp.diff(weights, axis=0) ** 2)


def group_norm(weights, strength):
    return strength * jnp.linalg.norm(weights)


def shrink_together(weights, rate, strength):
    return weights * jnp.maximum(1 - rate * strength / jnp.linalg.norm(weights), 0)


GROUP = gdlab.Penalty(group_norm, shrink_together)


def least(penalty):
    found = optimize.minimize(
        lambda w: plain.objective(w, A, Y, 0.01) + penalty(w[1:]), np.ones(5), tol=1e-12
    )
    return found.fun, found.x


@pytest.mark.parametrize("method", ["newton", "lbfgs", {"use": "svrg", "learning_rate": 0.1}])
@pytest.mark.slow_after_first
def test_a_smooth_penalty_is_swept_and_minimised(method):
    model = {"l2": 0.01, "penalty": {"use": roughness, "strength": [0.02, "6/n"]}}
    results = gdlab.run({"model": model, "methods": [method], "epochs": 60}, (X, Y))
    assert results.runs["model.penalty.strength"].tolist() == [0.02, 0.1]
    assert results.runs["problem_id"].nunique() == 2 and results.runs["gap"].isna().all()
    assert "model.penalty is not known to be convex" in results.summary()
    for run, strength in enumerate([0.02, 0.1]):
        value, weights = least(lambda w, s=strength: s * np.sum(np.diff(w) ** 2))
        close(results.runs["objective"][run], value, 1e-9)
        np.testing.assert_allclose(plain.weights_of(results, run), weights, atol=1e-5)
    assert (results.runs["grad_norm"] < 1e-6).all()


def test_a_proximal_penalty_is_minimised_in_a_study_and_in_train():
    value, weights = least(lambda w: 0.05 * np.linalg.norm(w))
    model = {"l2": 0.01, "penalty": {"use": GROUP, "strength": 0.05}}
    results = plain.train((X, Y), {"use": "gd"}, model=model, steps=600)
    trained = gdlab.train(gdlab.make_problem(X, Y, **model), methods.gd(2), steps=600)
    close([results.runs["objective"][0], trained.curves["objective"][-1]], [value] * 2, 1e-9)
    np.testing.assert_allclose(trained.weights, weights, atol=1e-5)
    assert results.runs["grad_norm"][0] < 1e-9


def test_a_penalty_reaches_every_weight_of_sparse_rows():
    X, y = plain.sample(700, 200, density=0.05)
    penalty = {"use": "nonconvex", "strength": 0.1}
    dense, thin = (
        gdlab.train(gdlab.make_problem(each, y, penalty=penalty), methods.saga(0.02), steps=300)
        for each in (X, sparse.csr_array(X))
    )
    close(thin.weights, dense.weights)
    w = np.asarray(dense.weights)
    penalised = plain.objective(w, plain.with_ones(X), y) + 0.1 * np.sum(
        w[1:] ** 2 / (1 + w[1:] ** 2)
    )
    close(thin.curves["objective"][-1], penalised)


def test_a_new_built_in_takes_one_entry_in_its_table(monkeypatch):
    quartic = gdlab.Penalty(
        lambda w, strength: strength * jnp.sum(w**4), curvature=lambda strength: 7
    )
    monkeypatch.setitem(PENALTIES, "quartic", quartic)
    monkeypatch.setitem(MEASURES, "largest", lambda w, problem: jnp.abs(w).max())
    model = {"penalty": {"use": "quartic", "strength": 0.1}}
    results = plain.train((X, Y), {"use": "gd"}, model=model, steps=5, measures=["largest"])
    w, run = plain.weights_of(results), results.runs.iloc[0]
    close(run["objective"], plain.objective(w, A, Y) + 0.1 * np.sum(w[1:] ** 4))
    close([run["largest"], run["L"]], [abs(w).max(), np.linalg.norm(A, 2) ** 2 / 240 + 7])


def first_slope(weights, problem):
    return problem.gradient(weights)[1]


def test_measures_become_columns_that_can_be_ranked_plotted_and_stored(tmp_path):
    config = {
        "data": {"test": 0.25},
        "model": {"l2": 0.1},
        "methods": [GD | {"learning_rate": [0.5, 0.1]}],
        "steps": 4,
        "measures": [first_slope, "weight_norm", "loss"],
        "select": "weight_norm",
    }
    results = gdlab.run(config, (X, Y), out=tmp_path / "out", report=False)
    close(results.runs["weight_norm"][0], np.linalg.norm(plain.weights_of(results)[1:]))
    assert results.runs["test_accuracy"].between(0.5, 1).all()
    assert results.best()["learning_rate"].tolist() == [0.1]
    assert gdlab.load(tmp_path / "out").plot(y="first_slope").get_lines()

    expected = [plain.gradient(w, A, Y, 0.1)[1] for w in plain.descend(A, Y, 0.5, 4, 0.1)]
    whole = plain.train((X, Y), GD, model={"l2": 0.1}, steps=4, measures=[first_slope])
    close(whole.curves["first_slope"], expected)
    measures = {"slope": first_slope, "path": lambda w, problem: w}
    problem = gdlab.make_problem(X, Y, l2=0.1)
    curves = gdlab.train(problem, methods.gd(0.5), steps=4, measures=measures).curves
    close(curves["slope"], expected)
    close(curves["path"], plain.descend(A, Y, 0.5, 4, 0.1))


def backwards(rng, n, shape):
    return np.broadcast_to(np.arange(n)[::-1], shape)


def test_a_sampling_orders_the_rows():
    batches = np.tile(np.arange(60)[::-1].reshape(6, 10), (2, 1))
    expected = plain.descend(A, Y, 0.5, 12, batches=batches, divisor=10)[-1]
    results = plain.train((X, Y), GD | {"batch_size": 10, "sampling": backwards}, steps=12)
    close(plain.weights_of(results), expected)
    options = {"steps": 12, "batch_size": 10, "sampling": gdlab.Sampling(backwards, random=False)}
    close(gdlab.train(gdlab.make_problem(X, Y), methods.gd(0.5), **options).weights, expected)


def test_a_loss_states_its_curvature():
    loss = gdlab.Loss(lambda z, y: jnp.exp((1 - 2 * y) * z), curvature=3)
    results = plain.train((X, Y), {"use": "gd"}, model={"loss": loss}, steps=1)
    close(results.runs["learning_rate"][0], 60 / (3 * np.linalg.norm(A, 2) ** 2))


def test_an_edit_to_any_joint_renames_its_runs():
    numbers = {"penalty": 1, "measure": 1, "sampling": 1}

    def mine(weights, problem):
        return numbers["measure"] * weights[0]

    def run():
        method = GD | {
            "batch_size": 10,
            "sampling": lambda *a: np.roll(backwards(*a), numbers["sampling"]),
        }
        model = {"penalty": lambda w: numbers["penalty"] * jnp.sum(w**4)}
        return plain.train((X, Y), method, model=model, measures=[mine], steps=3).runs.iloc[0]

    seen = [run()]
    assert run()["run_id"] == seen[0]["run_id"]
    for name in numbers:
        numbers[name] = 2
        seen.append(run())
    assert len({each["run_id"] for each in seen}) == len({each["mine"] for each in seen}) == 4


@jax.custom_jvp
def miswritten(weights):
    return jnp.sum(weights**2)


miswritten.defjvps(lambda tangent, _, weights: -2 * weights @ tangent)


def test_a_penalty_with_a_wrong_slope_stops_a_study_and_fails_the_check():
    config = {"model": {"penalty": miswritten}, "methods": [GD], "steps": 1}
    with pytest.raises(GradientMismatch, match="gives model.penalty a slope of"):
        gdlab.run(config, (X, Y))
    (section,) = check_study(load_study(config), (X, Y))
    assert [each.name for each in section.checks if not each.ok] == ["slope of model.penalty"]


def lasso(weights):
    return jnp.abs(weights).sum() / 10


def test_a_plain_penalty_with_a_kink_is_for_descent_alone():
    problem = gdlab.make_problem(X, Y, penalty=lasso, init=np.ones(5))
    expected = 1 - 0.5 * (plain.gradient(np.ones(5), A, Y) + plain.penalised(np.ones(5)) / 10)
    close(gdlab.train(problem, methods.gd(0.5), steps=1).weights, expected)
    with pytest.raises(gdlab.InputError, match="proximal map"):
        gdlab.train(problem, methods.lbfgs())


@pytest.mark.slow
def test_the_report_draws_the_held_out_loss_against_a_penaltys_strength(tmp_path):
    model = {"penalty": {"use": "nonconvex", "strength": [0.001, 0.01, 0.1]}}
    config = {"data": {"test": 0.25}, "model": model, "methods": [GD], "steps": 5}
    gdlab.run(config, (X, Y), out=tmp_path / "out")
    assert len(list(tmp_path.glob("out/figures/*strength*.png"))) == 1


def test_what_a_penalty_states_of_itself_renames_its_runs():
    stated = [{}, {"curvature": lambda strength: strength}, {"curvature": lambda strength: 9}]
    penalties = [gdlab.Penalty(roughness, **each) for each in [*stated, {"ignores_zeros": True}]]
    models = [{"penalty": {"use": each, "strength": 1}} for each in penalties]
    with numerics():
        runs = [
            Planner(load_study({"model": each, "methods": [GD]}), (X, Y)).runs() for each in models
        ]
    assert len({run.id for (run,) in runs}) == 4


def test_a_measure_sees_the_penalties_of_its_run():
    factor = [1]

    def terms(weights, problem):
        own = problem.proximal_penalty(weights, problem.intercept)
        return factor[0] * own + problem.l2

    model = {"l2": [0, 0.5], "penalty": {"use": GROUP, "strength": 0.01}}
    for factor[0] in 1, 2:
        results = plain.train((X, Y), GD, model=model, measures=[terms], steps=2)
        lengths = np.array([np.linalg.norm(plain.weights_of(results, run)[1:]) for run in (0, 1)])
        close(results.runs["terms"], factor[0] * 0.01 * lengths + [0, 0.5])


def loss(weights, problem):
    return weights[0]


def all_weights(weights, problem):
    return weights


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model": {"penalty": "nonconvx"}}, "model.penalty: .*Did you mean 'nonconvex'"),
        ({"model": {"penalty": {"use": "l1", "strength": 1}}}, "a key of its own"),
        ({"model": {"penalty": {"use": "nonconvex", "strenght": 1}}}, "Did you mean 'strength'"),
        ({"model": {"penalty": jnp.square}}, "returns a scalar"),
        ({"model": {"penalty": {"use": GROUP, "strength": 1}, "l1": 1}}, "cannot go with l1"),
        ({"model": {"penalty": {"use": GROUP, "strength": 1}}, "methods": ["newton"]}, "but l1"),
        ({"model": {"penalty": {"use": GROUP, "strength": 1}}, "methods": ["lbfgs"]}, "proximal"),
        ({"model": {"penalty": jnp.sum}, "methods": ["gd"]}, "curvature is not known"),
        ({"model": {"penalty": lasso}, "methods": ["newton"]}, "needs a smooth penalty"),
        ({"model": {"penalty": lambda w: jnp.linalg.norm(w)}}, "gradient is NaN"),
        ({"model": {"penalty": lambda w: None}}, "a scalar, not None"),
        ({"model": {"penalty": gdlab.Penalty(lasso, lasso)}}, r"takes \(weights, rate\)"),
        ({"measures": [lasso]}, r"takes \(weights, problem\)"),
        ({"methods": [{"use": "sgd", "sampling": lasso}]}, r"takes \(rng, n, shape\)"),
        ({"measures": ["wieght_norm"]}, "measures: .*Did you mean 'weight_norm'"),
        ({"measures": [loss]}, "cannot be named 'loss'"),
        ({"measures": [all_weights]}, "must return one number"),
        ({"select": "weight_norm"}, "select: unknown value"),
        (
            {"methods": [{"use": "sgd", "sampling": lambda rng, n, shape: np.full(shape, n)}]},
            "methods.0.sampling: .*from 0 to 59",
        ),
        ({"methods": [{"use": methods.saga, "learning_rate": 1}]}, "methods.0.batch_size"),
    ],
)
def test_a_bad_value_is_refused_with_its_key(config, words):
    with pytest.raises(gdlab.InputError, match=words):
        gdlab.run({"methods": [GD], "steps": 1} | config, (X, Y))
