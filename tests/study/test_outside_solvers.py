import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.special import expit

import gdlab
from gdlab.check.checking import check_study
from gdlab.config.solvers import LIBRARY_SOLVERS
from gdlab.config.study import load_study
from gdlab.engine import hosts
from gdlab.study.outside import of_scipy, resolving
from gdlab.study.preview import dry_run
from tests import plain

SKLEARN, SCIPY = ([f"{key}.{name}" for name in own] for key, own in LIBRARY_SOLVERS.items())
WITH_INTERCEPT = [use for use in SKLEARN + SCIPY if use != "sklearn.liblinear"]

rng = np.random.default_rng(0)
X = rng.normal(1, [0.5, 1, 1, 2], (60, 4)) * (rng.random((60, 4)) < 0.4)
SCORES = X @ [1, -1, 0, 0.5] + rng.logistic(size=60)
Y, THREE = (SCORES > 0).astype(int), np.digitize(SCORES, [-0.5, 1])
WEIGHTS = rng.choice([0, 0.5, 1, 6], 60)
SPARSE = sparse.csr_array(X)


def run(*methods, arrays=(X, Y), row_weights=None, out=None, **config):
    entries = [each if isinstance(each, dict) else {"use": each} for each in methods]
    config = {"model": {"l2": 0.1}, "methods": entries} | config
    return gdlab.run(config, arrays, row_weights=row_weights, out=out, report=False)


def descend(X, y, budget, l2, intercept, learning_rate=1):
    X = np.c_[np.ones((len(y), int(intercept))), X]
    w, pull = np.zeros(X.shape[1]), l2 * (np.arange(X.shape[1]) >= intercept)
    for _ in range(budget):
        w -= learning_rate * (X.T @ (expit(X @ w) - y) / len(y) + pull * w)
    return w


DESCENT = gdlab.Solver(descend)
NO_INTERCEPT = {"intercept": False}
STANDARD = {"standardize": True}
PROBLEMS = {
    "l2": (WITH_INTERCEPT, {}),
    "no penalty": (WITH_INTERCEPT, {"model": {}}),
    "no intercept": (SKLEARN + SCIPY, {"model": {"l2": 0.1} | NO_INTERCEPT}),
    "weighted mean": (
        SKLEARN + SCIPY,
        {"model": {"l2": 0.1} | NO_INTERCEPT, "row_weights": WEIGHTS},
    ),
    "weighted sum": (
        WITH_INTERCEPT,
        {"model": {"l2": 3, "reduction": "sum"}, "row_weights": WEIGHTS},
    ),
    "softmax": (WITH_INTERCEPT, {"arrays": (X, THREE), "data": STANDARD}),
    "sparse": (SKLEARN + SCIPY, {"model": {"l2": 0.1} | NO_INTERCEPT, "arrays": (SPARSE, Y)}),
    "sparse, centred": (WITH_INTERCEPT, {"arrays": (SPARSE, THREE), "data": STANDARD}),
    "folds": (["sklearn.lbfgs", "scipy.CG"], {"data": STANDARD | {"folds": 2}}),
    "l1": (["sklearn.liblinear", "sklearn.saga"], {"model": {"l1": 0.03} | NO_INTERCEPT}),
    "both": (["sklearn.saga"], {"model": {"l1": 0.03, "l2": 0.1}, "arrays": (X, THREE)}),
    "both, sparse": (["sklearn.saga"], {"model": {"l1": 0.03, "l2": 0.1}, "arrays": (SPARSE, Y)}),
    "a start": (SCIPY, {"model": {"l2": 0.1, "init": "normal"}}),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_solver_reaches_the_certified_optimum(problem):
    solvers, options = PROBLEMS[problem]
    runs = run(*solvers, steps=5000, tolerance={"gap": 1e-11}, **options).runs
    assert set(runs["method"]) == set(solvers)
    missed = runs[~(runs["gap"].abs() < 1e-11) | (runs["status"] != "converged")]
    assert missed[["method", "status", "gap"]].to_numpy().tolist() == []


@settings(max_examples=10)
@given(
    st.sampled_from(["sklearn.newton-cholesky", "scipy.trust-ncg"]),
    st.floats(0.01, 10),
    st.floats(0.01, 100),
    st.sampled_from(["mean", "sum"]),
)
def test_any_strength_and_scale_of_weights_is_translated(use, l2, scale, reduction):
    model = {"l2": l2, "reduction": reduction}
    runs = run(use, model=model, row_weights=scale * WEIGHTS, steps=15).runs
    assert abs(runs["gap"][0]) < 1e-11 * runs["objective"][0]


@pytest.mark.slow
def test_float32_is_solved_to_its_precision():
    runs = run(*WITH_INTERCEPT, dtype="float32").runs
    assert (runs["gap"].abs() < 1e-6).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_scipy_gets_the_true_derivatives(classes):
    targets = THREE[:, None] == (np.arange(3) if classes == 3 else 1)
    objective = of_scipy._Objective(X, targets, WEIGHTS[:, None], 0.3, True)
    w, v = np.random.default_rng(1).normal(size=(2, 5 * targets.shape[1]))
    above, below = (objective.value_and_gradient(w + h * v) for h in (1e-6, -1e-6))
    assert objective.hessian_vector(w, v) == pytest.approx((above[1] - below[1]) / 2e-6, 1e-6)
    assert objective.value_and_gradient(w)[1] @ v == pytest.approx((above[0] - below[0]) / 2e-6)


def test_the_users_function_is_scored_like_the_same_method_inside():
    own = {"use": DESCENT, "learning_rate": "1/L"}
    options = {"steps": 20, "record": {"every": 1}, "measures": ["squared_distance"]}
    results = run("gd", own, arrays=(X, Y, X[:9], Y[:9]), **options)
    inside, outside = (
        results.curves[results.curves["run_id"] == each].set_index("step")
        for each in results.runs["run_id"]
    )
    assert outside.index.tolist() == [0, 1, 2, 3, 4, 5, 7, 9, 12, 15, 19, 20]
    for name in "objective", "gap", "grad_norm", "test_loss", "squared_distance":
        np.testing.assert_allclose(outside[name], inside[name][outside.index], rtol=1e-8)
    assert outside["passes"].isna().all()
    assert (outside["seconds"][1:] > 0).all() and (inside["seconds"][1:] > 0).all()
    assert results.runs["status"].tolist() == ["finished", "finished"]


def test_a_start_and_an_answer_mean_the_same_on_sparse_centred_rows():
    seen = []

    @gdlab.Solver
    def stay(X, y, budget, intercept, start):
        seen.append(X @ start[1:] + start[0])
        return start

    init = [0.5, 1, -2, 3, 0.25]
    results = run(stay, arrays=(SPARSE, Y), data=STANDARD, model={"init": init}, steps=1)
    np.testing.assert_allclose(seen[0], X @ init[1:] + init[0])
    np.testing.assert_allclose(results.weights["weight"], init)


def test_it_stops_once_more_budget_changes_nothing_but_outlasts_a_pause():
    budgets = []

    @gdlab.Solver
    def late(X, y, budget, l2, intercept):
        budgets.append(budget)
        return descend(X, y, 500 * (budget >= 12), l2, intercept)

    runs = run(late, steps=10**6).runs
    assert runs[["status", "step"]].to_numpy().tolist() == [["converged", 12]]
    assert max(budgets) < 60


def test_a_solver_that_gives_up_early_has_stalled():
    lazy = gdlab.Solver(lambda X, y, budget, l2, intercept: descend(X, y, 2, l2, intercept))
    assert run(lazy).runs["status"].tolist() == ["stalled"]
    runs = run(lazy, "lbfgs", tolerance={"gap": 1e-4}).runs
    assert runs["status"].tolist() == ["stalled", "converged"]


@pytest.mark.parametrize("name", ["gap", "grad_norm"])
def test_a_tolerance_stops_it_at_the_first_budget_that_meets_it(name):
    results = run(DESCENT, tolerance={name: 1e-3})
    *earlier, last = results.curves[name]
    assert last < 1e-3 <= min(earlier)
    assert results.runs["status"].tolist() == ["converged"]


def test_passes_are_counted_where_they_are_known_and_end_a_run():
    twice = gdlab.Solver(lambda X, y, b, l2, intercept: (descend(X, y, b, l2, intercept), 2 * b))
    curves = run(twice, passes=10).curves
    assert curves["passes"].tolist() == [0, 2, 4, 6, 8, 10]
    runs = run("sklearn.saga", "sklearn.lbfgs", "scipy.trust-ncg", steps=3).runs
    assert runs["passes"][0] == 3 and np.isnan(runs["passes"][1]) and runs["passes"][2] > 6


def test_an_overflow_is_a_status():
    results = run({"use": DESCENT, "learning_rate": 1e100})
    assert results.runs["status"].tolist() == ["diverged"]


def test_a_solver_cannot_spoil_the_rows_or_the_warning_filters():
    @gdlab.Solver
    def rude(X, y, budget, l2, intercept):
        warnings.warn("not converged", stacklevel=1)
        warnings.simplefilter("always")
        weights = descend(X, y, budget, l2, intercept)
        X[:], y[:] = 0, 0
        return weights

    with warnings.catch_warnings(record=True, action="default") as shown:
        before = list(warnings.filters)
        runs = run(rude, DESCENT, "sklearn.sag", "scipy.CG", steps=3).runs
        assert warnings.filters == before
    assert not shown
    assert runs["objective"][0] == runs["objective"][1]


def test_timed_false_leaves_only_the_solver_with_seconds():
    runs = run("gd", "scipy.CG", steps=3, timed=False).runs
    assert runs["seconds"].notna().tolist() == [False, True]


def test_figures_leave_out_unknown_passes_and_say_so():
    from matplotlib.figure import Figure

    results = run("gd", "sklearn.lbfgs", steps=20)

    def legend(x):
        ax = results.plot(x=x, ax=Figure().subplots())
        return [text.get_text() for text in ax.get_legend().get_texts()]

    assert legend("seconds") == ["gd", "sklearn.lbfgs"]
    assert "sklearn.lbfgs" not in legend("passes")
    assert legend("passes")[-1] == "not drawn, with no passes: sklearn.lbfgs"


@pytest.mark.slow
@pytest.mark.parametrize("select", ["seconds", "passes", None])
def test_a_report_of_solvers_alone(select, tmp_path):
    config = {"model": {"l2": [0.1, 1]}, "seeds": 2, "select": select}
    results = gdlab.run(config | {"methods": [{"use": "sklearn.lbfgs"}]}, (X, Y), out=tmp_path)
    drawn = " ".join(path.name for path in tmp_path.glob("figures/*"))
    assert "convergence_seconds" in drawn and "convergence_passes" not in drawn
    assert set(results.best()["method"]) == {"sklearn.lbfgs"}


def test_a_librarys_runs_are_reused_until_its_version_changes(tmp_path, monkeypatch):
    first = run("scipy.L-BFGS-B", steps=3, out=tmp_path).runs
    again = run("SciPy.l-bfgs-b", steps=3, out=tmp_path).runs
    assert again[["run_id", "seconds"]].equals(first[["run_id", "seconds"]])
    monkeypatch.setattr(resolving, "_version", lambda name: "99")
    assert run("scipy.L-BFGS-B", steps=3, out=tmp_path).runs["run_id"][0] != first["run_id"][0]


def test_an_edit_to_the_users_file_is_never_answered_by_old_runs(tmp_path):
    code = "import gdlab\n@gdlab.Solver\ndef solve(X, y, budget, l2, intercept): return [{}] * 5"
    for value in 1, 2:
        (tmp_path / "mine.py").write_text(code.format(value))
        results = run(f"{tmp_path}/mine.py:solve", steps=1, out=tmp_path / "out")
        assert results.weights["weight"].tolist() == [value] * 5


def test_an_interrupted_run_carries_on_at_its_next_budget(tmp_path, monkeypatch):
    whole, solve, budgets = run("scipy.CG", steps=7).curves, of_scipy.solve, []

    def spy(name, X, y, budget, l2, intercept, start):
        budgets.append(budget)
        if budget == 3:
            signal.raise_signal(signal.SIGINT)
        return solve(name, X, y, budget, l2, intercept, "mean", 2, None, start)

    monkeypatch.setattr(of_scipy, "solve", spy)
    with pytest.raises(KeyboardInterrupt):
        run("scipy.CG", steps=7, out=tmp_path)
    assert gdlab.load(tmp_path).runs["status"].tolist() == ["interrupted"]
    resumed = run("scipy.CG", steps=7, out=tmp_path).curves
    assert budgets == [1, 1, 2, 3, 1, 4, 5, 7]  # each command first warms up
    assert resumed.drop(columns="seconds").equals(whole.drop(columns="seconds"))


def own(function):
    return {"use": gdlab.Solver(function)}


REFUSED = [
    ("sklearn.lbgfs", {}, "Did you mean 'sklearn.lbfgs'"),
    ("sklearn.liblinear", {}, "penalises the intercept"),
    ("sklearn.liblinear", {"model": NO_INTERCEPT}, "needs model.l2 or model.l1"),
    ("sklearn.liblinear", {"model": NO_INTERCEPT, "arrays": (X, THREE)}, "no softmax"),
    ("sklearn.lbfgs", {"model": {"l1": 0.1}}, "cannot take model.l1"),
    ("sklearn.lbfgs", {"model": {"init": "normal"}}, "cannot take model.init"),
    ("sklearn.lbfgs", {"arrays": (X, THREE), "row_weights": 1.0 * (THREE > 0)}, "every class"),
    ("scipy.CG", {"model": {"l1": 0.1}}, "cannot take model.l1"),
    ("scipy.CG", {"model": {"loss": "hinge"}}, "cannot take model.loss = hinge"),
    ("scipy.CG", {"model": {"loss": lambda scores, y: (scores - y) ** 2}}, "your own model.loss"),
    ("scipy.CG", {"model": {"penalty": {"use": "nonconvex", "strength": 1}}}, "model.penalty"),
    ("scipy.CG", {"model": {"objective": lambda w: w @ w, "init": [1]}, "arrays": None}, "object"),
    ("scipy.BFGS", {"arrays": (sparse.eye_array(60, 6000, format="csr"), Y)}, "at most 5,000"),
    ({"use": "scipy.CG", "batch_size": 4}, {}, "methods.0.batch_size"),
    ({"use": "scipy.CG", "learning_rate": "tune"}, {}, "methods.0.learning_rate"),
    ({"use": DESCENT, "l2": 1}, {}, "methods.0.l2"),
    (DESCENT, {"row_weights": WEIGHTS}, "needs a parameter `row_weights`"),
    (DESCENT, {"model": {"reduction": "sum"}}, "needs a parameter `reduction`"),
    (DESCENT, {"arrays": (X, THREE)}, "needs a parameter `classes`"),
    (own(lambda X, y, budget, intercept, **rest: 0), {}, "needs a parameter `l2`"),
    (own(lambda X, y, l2, intercept: 0), {}, r"are \(X, y, budget\)"),
    (own(lambda X, y, budget, l2, intercept: np.zeros(4)), {}, r"\(5,\).* not shape \(4,\)"),
    (own(lambda X, y, budget, l2, intercept: None), {}, "not NoneType"),
]


@pytest.mark.parametrize("method, options, message", REFUSED)
def test_what_a_solver_would_get_wrong_is_refused(method, options, message):
    with pytest.raises(gdlab.InputError, match=message) as refusal:
        run(method, **options)
    assert "methods.0" in str(refusal.value)


def test_several_hosts_are_refused(monkeypatch):
    monkeypatch.setattr(hosts, "processes", lambda: 2)
    with pytest.raises(gdlab.InputError, match="one host"):
        run("scipy.CG")


def test_a_dry_run_of_the_shipped_config():
    study = load_study(Path(__file__).parents[2] / "configs/outside_solvers.yaml")
    assert "scipy.trust-ncg: 4 runs, all rows at growing budgets" in dry_run(study)


@pytest.mark.slow
def test_check_works_on_a_study_of_solvers():
    (section,) = check_study(load_study({"methods": [{"use": "scipy.CG"}]}), (X, Y))
    assert section.checks and all(check.ok for check in section.checks)


@pytest.mark.slow
def test_your_own_solver_is_told_of_a_constraint():
    X, y = plain.sample()

    @gdlab.Solver
    def bounded(X, y, budget, constraint):
        bounds = [(-constraint["radius"], constraint["radius"])] * X.shape[1]
        options = {"maxiter": budget, "ftol": 0, "gtol": 1e-12}
        given = plain.objective, np.zeros(X.shape[1]), (X, y), "L-BFGS-B", plain.gradient
        return optimize.minimize(*given, bounds=bounds, options=options).x

    model = {"intercept": False, "constraint": {"use": "box", "radius": "6/n"}}
    runs = gdlab.run({"model": model, "methods": [{"use": bounded}]}, (X, y)).runs
    assert runs["gap"][0] < 1e-10
    with pytest.raises(gdlab.InputError, match="needs a parameter `constraint`"):
        gdlab.run({"model": model, "methods": ["scipy.L-BFGS-B"]}, (X, y))
