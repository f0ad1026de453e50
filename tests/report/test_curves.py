import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.optimize import minimize

from gdlab import InputError, Results
from gdlab.report import style
from gdlab.report.bands import Bands
from gdlab.report.theory import gd_bound
from tests.report.studies import objective, sweep
from tests.synthetic import run, stored


def band(rows, y="gap"):
    tables = stored(rows).tables
    return Bands(tables["curves"], tables["runs"], "passes", y).band(np.arange(len(rows)))


def plot(results, **options):
    return Results(results).plot(ax=Figure().subplots(), **options)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@given(st.lists(st.floats(1e-9, 1), min_size=1, max_size=12))
def test_a_band_is_the_median_and_the_10_and_90_percent_points(finals):
    found = band([run(final=final, seed=seed) for seed, final in enumerate(finals)])
    gaps = np.array(finals)[:, None] ** (np.arange(11) / 10)
    expected = np.percentile(gaps, [10, 50, 90], axis=0)
    np.testing.assert_allclose([found.low, found.median, found.high], expected)
    np.testing.assert_array_equal(found.x, np.arange(11) / 2)


def test_a_run_that_stops_early_stays_in_the_band():
    others = [run(final=0.1, seed=1), run(final=0.2, seed=2)]
    assert band([run(final=1e-9, status="converged", last_step=2), *others]).median[-1] == 0.1
    lost = [run(final=1e-9, status="diverged", last_step=2), *others]
    assert band(lost).median[-1] == 0.2
    assert band(lost).high[1] < 1 < 1e200 < band(lost).high[2]
    assert band(lost, "accuracy").low[-1] < 0
    assert band([run(status="interrupted", last_step=4), *others]).x[-1] == 2


def test_plot_draws_each_methods_best_or_every_setting():
    rows = [run(m, 0.1 / r, learning_rate=r) for m in ("a", "b") for r in (5, 10)]
    ax = plot(stored(rows), x="step")
    assert legend(ax) == ["a: learning_rate=10", "b: learning_rate=10"]
    assert ax.get_yscale() == "log"
    assert ax.lines[0].get_xydata()[-1].tolist() == pytest.approx([10, 0.01])
    assert len(plot(stored(rows), best=False).lines) == 4
    crowded = plot(sweep(rates=20, seeds=1), best=False)
    assert (len(crowded.lines), legend(crowded)) == (60, ["gd", "sgd"])


def test_plot_counts_diverged_seeds_in_the_legend():
    rows = [run("sgd", seed=0), run("sgd", seed=1, status="diverged", last_step=3)]
    assert legend(plot(stored(rows))) == ["sgd (1 of 2 diverged)"]


def test_plot_falls_back_to_the_gradient_norm_and_names_what_it_lacks():
    results = stored([run(optimum=np.nan)])
    assert plot(results).get_ylabel() == "gradient norm"
    for options, message in [
        ({"x": "seconds"}, "timed: true"),
        ({"y": "test_loss"}, "data.test"),
        ({"y": "objectiv"}, "Did you mean 'objective'"),
    ]:
        with pytest.raises(InputError, match=message):
            plot(results, **options)


def test_a_gap_at_or_below_zero_is_drawn_at_the_optimums_error():
    results = stored([run("newton")])
    results.tables["curves"].loc[9:, "gap"] = [0, -1e-17]
    assert plot(results).lines[0].get_ydata()[-2:].tolist() == [1e-16, 1e-16]


def test_names_stay_text_in_a_legend():
    name = r"_a $\not{math$"
    ax = plot(stored([run(name)]))
    ax.figure.draw_without_rendering()
    assert legend(ax) == [name]


@given(st.floats(-300, 300), st.floats(1e-3, 8))
def test_a_log_axis_gets_a_few_distinct_labels(power, decades):
    ticks, texts = style.log_ticks(10**power, 10 ** (power + decades))
    assert 2 <= len(set(texts)) == len(ticks) <= 10


@given(st.integers(0, 99), st.floats(0.05, 1.95), st.sampled_from([1e-3, 0.3]))
def test_gradient_descent_stays_under_the_bound(seed, rate_times_l, l2):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 3)) * [1, 3, 0.3], rng.integers(2, size=30)
    smoothness = np.linalg.norm(X, 2) ** 2 / 120 + l2

    def value(w):
        return objective(X, y, w[None])[0] + l2 / 2 * w @ w

    def gradient(w):
        return X.T @ (1 / (1 + np.exp(-X @ w)) - y) / 30 + l2 * w

    best, w, gaps = minimize(value, np.zeros(3), jac=gradient, tol=1e-12), np.zeros(3), []
    for _ in range(50):
        gaps.append(value(w) - best.fun)
        w = w - rate_times_l / smoothness * gradient(w)
    constants = {"learning_rate": rate_times_l / smoothness, "L": smoothness, "mu": l2}
    runs = pd.DataFrame([constants | {"optimum_distance": np.linalg.norm(best.x)}])
    bound = gd_bound({"use": "gd", "intercept": False}, runs, gaps[0], np.arange(50))
    assert (gaps <= bound + 1e-12).all()
    assert bound[0] == pytest.approx(gaps[0]) and bound[-1] < bound[0]


@pytest.mark.parametrize(
    "change", [{"momentum": 0.9}, {"batch_size": 8}, {"loss": "hinge"}, {"learning_rate": 1.0}]
)
def test_the_bound_is_drawn_only_where_it_applies(change):
    assert "theory's bound for gd" in legend(plot(stored([run(learning_rate=0.5)])))
    assert legend(plot(stored([run(**{"learning_rate": 0.5} | change)]))) == ["gd"]
