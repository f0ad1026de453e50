import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdlab import InputError
from gdlab.report.advice import notes
from gdlab.report.results import Results
from gdlab.results.prediction import selected_run
from gdlab.results.selection import Ranking
from gdlab.results.store import merge
from tests.report.studies import cross_validation
from tests.synthetic import run, stored


def winners(rows, key="learning_rate", **manifest):
    ranking = Ranking(stored(rows, **manifest))
    return [ranking.written[index][key] for index in ranking.best.index]


@given(st.lists(st.lists(st.integers(1, 99), min_size=3, max_size=3), min_size=1, unique_by=sum))
def test_the_best_mean_over_seeds_wins_and_accuracy_is_maximised(scores):
    rows = [
        run(seed=seed, learning_rate=rate, test_loss=score, test_accuracy=score / 100)
        for rate, of_seeds in enumerate(scores)
        for seed, score in enumerate(of_seeds)
    ]
    assert winners(rows, select="test_loss") == [np.mean(scores, axis=1).argmin()]
    assert winners(rows, select="test_accuracy") == [np.mean(scores, axis=1).argmax()]


@pytest.mark.parametrize("status", ["diverged", "interrupted"])
def test_a_setting_never_wins_by_losing_its_bad_seeds(status):
    rows = [run(final=0.5, seed=seed, learning_rate=1) for seed in range(2)]
    rows += [run(final=1e-9, learning_rate=2), run("gd", 1e-9, 1, status=status, learning_rate=2)]
    assert winners(rows) == [1]


def test_the_refit_is_left_out_of_the_mean_and_is_the_run_to_predict_with():
    scores = {0.1: [0.4, 0.4, 9.0], 1.0: [0.3, 0.6, 0.0]}
    rows = [
        run(fold=fold, l2=l2, test_loss=score)
        for l2 in scores
        for fold, score in zip([0, 1, None], scores[l2], strict=True)
    ]
    assert winners(rows, "l2") == [0.1]
    assert selected_run(stored(rows)) == rows[2]["run_id"]
    with pytest.raises(InputError, match="no finished run on all training rows"):
        selected_run(stored(rows[:2]))


def test_a_setting_that_lacks_a_fold_does_not_win():
    rows = [run(fold=fold, l2=1, test_loss=0.2 + fold) for fold in range(2)]
    assert winners([*rows, run(fold=0, l2=2, test_loss=0.3)], "l2") == [1]


@pytest.mark.parametrize("select", [None, "objective", "gap"])
def test_objectives_of_different_problems_are_not_ranked(select):
    rows = [run(final=l2 / rate, l2=l2, learning_rate=rate) for l2 in (1, 2) for rate in (3, 4)]
    assert winners(rows, "l2", select=select) == [1, 2]
    with pytest.raises(InputError, match=f"--run {rows[3]['run_id']}"):
        selected_run(stored(rows, select=select))


def test_held_out_loss_ranks_features_but_not_other_rows_or_other_losses():
    def sweep(key, values):
        rows = [run(test_loss=1 / (1 + i), **{key: value}) for i, value in enumerate(values)]
        return winners(rows, key.replace("__", "."))

    assert sweep("data__polynomial", [2, 3]) == [3]
    assert sweep("data__n", [10, 100]) == [10, 100]
    assert sweep("loss", ["hinge", "exponential"]) == ["hinge", "exponential"]


def test_changed_data_is_ranked_apart_and_predict_uses_the_new():
    old, new = run(data="old", test_loss=0.1), run(data="new", test_loss=0.9)
    both = merge(stored([old]), stored([new]))
    assert Ranking(both).best["test_loss"].tolist() == [0.1, 0.9]
    assert selected_run(both) == new["run_id"]


def test_changed_code_is_a_method_apart_and_predict_uses_the_new():
    old, new = (run("m.py:f", final, source=s) for final, s in [(1e-9, "aaaaaaaa"), (0.1, "bbbb")])
    both = merge(stored([old]), stored([new | {"setting_id": old["setting_id"]}]))
    assert Ranking(both).best["series"].tolist() == ["m.py:f (earlier code aaaaaa)", "m.py:f"]
    assert selected_run(both) == new["run_id"]


def test_predict_refuses_a_diverged_model():
    with pytest.raises(InputError, match="diverged"):
        selected_run(stored([run(status="diverged")]))


@pytest.mark.parametrize(
    ("finals", "side"),
    [((3, 2, 1), "largest"), ((1, 2, 3), "smallest"), ((2, 1, 3), None), ((2, 1, 1), None)],
)
def test_a_winner_at_the_edge_of_its_grid_gets_a_note(finals, side):
    rates = {"10/L": 5.0, "0.1/L": 0.05, "2/L": 1.0}
    final_of = dict(zip(sorted(rates.values()), finals, strict=True))
    rows = [
        run(final=final_of[rate] * 1e-5, learning_rate=text) | {"learning_rate": rate}
        for text, rate in rates.items()
    ]
    found = notes(Ranking(stored(rows)))
    assert [f"edge of its grid: the {side}" in note for note in found] == [True] * bool(side)


def test_a_penalty_at_the_edge_gets_a_note_even_at_the_optimum():
    assert notes(Ranking(cross_validation())) == []
    (note,) = notes(Ranking(cross_validation((1e-4, 1e-3))))
    assert "best l2 for newton is at the edge" in note


def test_a_best_run_far_from_the_optimum_gets_remedies():
    (note,) = notes(Ranking(stored([run(final=0.2) | {"L": 4e5}])))
    assert "far from the optimum" in note and "standardize" in note and "newton" in note
    (note,) = notes(Ranking(stored([run(final=0.2, data__standardize=True) | {"L": 40.0}])))
    assert "standardize" not in note
    assert notes(Ranking(stored([run(final=0.2), run("newton", 1e-15)]))) == []
    assert notes(Ranking(stored([run(final=0.2, optimum=np.nan)]))) == []
    assert notes(Ranking(stored([run("pocket", 0.2)]))) == []


@pytest.mark.parametrize(
    ("model", "advised"),
    [({}, True), ({"l1": 0.1}, True), ({"loss": "hinge"}, False), ({"loss": "perceptron"}, False)],
)
def test_newton_is_advised_where_it_would_run(model, advised):
    (note,) = [n for n in notes(Ranking(stored([run("gd", 0.5, **model)]))) if "still far" in n]
    assert ("use: newton" in note) == advised


def test_the_best_follows_edits_in_place():
    results = Results(
        stored([run(learning_rate=r, test_loss=r / 10) for r in (1, 2)], select="test_loss")
    )
    assert results.best()["learning_rate"].tolist() == [1]
    results.runs.loc[0, ["test_loss", "objective"]] = 0.3, -1
    assert results.best()["learning_rate"].tolist() == [2]
    results.manifest["select"] = "objective"
    assert results.best()["learning_rate"].tolist() == [1]
