import numpy as np
import pytest
from scipy.special import expit, softmax

from experiments import planted_mistakes as planted
from gdlab.model.design import Design
from gdlab.verify.exercise import Exercise

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(80, 4)), rng.integers(2, size=80)


def judge(gradient, strict=False, l2=planted.L2, dtype="float64", design=None):
    exercise = Exercise(design or Design(X, Y), ["age", "b", "c", "d"], l2, dtype)
    inputs = exercise.inputs()
    with np.errstate(all="ignore"):
        answers = {
            k: [gradient(w, inputs["X"], inputs[f"y{k}"]) for w in inputs["points"]] for k in (0, 1)
        }
    return exercise.judge(answers, strict)


def test_there_are_over_twenty_planted_mistakes():
    assert len(planted.PLANTED) > 20


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("gradient", planted.PLANTED, ids=lambda f: f.__name__)
def test_a_planted_mistake_is_caught_and_named(gradient, strict):
    verdict = judge(gradient, strict)
    assert not verdict.ok
    assert verdict.kinds == (planted.PLANTED[gradient],), verdict.diagnosis


BELOW_FLOAT32 = (
    planted.one_part_in_a_million,
    planted.computed_in_float32,
    planted.probabilities_clipped,
)


@pytest.mark.parametrize("gradient", planted.PLANTED, ids=lambda f: f.__name__)
def test_in_float32_too_unless_it_is_below_rounding(gradient):
    expected = () if gradient in BELOW_FLOAT32 else (planted.PLANTED[gradient],)
    assert judge(gradient, dtype="float32").kinds == expected


@pytest.mark.parametrize(
    ("gradient", "words"),
    [
        (planted.times_n, "n = 80"),
        (planted.divided_by_n_twice, "1/n = 1/80"),
        (planted.times_two, "factor of 2."),
        (planted.one_part_in_a_million, "factor of 1.000001"),
        (planted.two_coordinates_swapped, "wrong: w[1] (age), w[2] (b)."),
        (planted.column_vector, "The values are right"),
        (planted.signs_in_the_01_formula, "(σ(z) − y)·x with labels ±1"),
    ],
)
def test_the_words(gradient, words):
    assert words in judge(gradient).diagnosis


def test_several_mistakes_at_once_are_all_named():
    assert judge(lambda *a: -2 * planted.no_penalty(*a)).kinds == (
        "sign",
        "factor",
        "missing penalty",
    )
    assert judge(lambda *a: -planted.exp_overflows(*a)).kinds == ("sign", "overflow")
    assert judge(lambda *a: -planted.computed_in_float32(*a)).kinds == ("sign", "float32")


def signed_sum(w, X, y):
    return -X.T @ (y * expit(-y * (X @ w)))


def test_any_convention_passes_and_is_named_unless_strict():
    assert judge(signed_sum, l2=0).convention == "labels ±1, sum"
    assert judge(planted.right, strict=True).convention == "labels 0/1, mean"
    verdict = judge(signed_sum, strict=True, l2=0)
    assert not verdict.ok and "would pass, for labels ±1, sum" in verdict.diagnosis
    summed = Design(X, Y, reduction="sum")
    assert judge(planted.no_penalty, True, l2=0, design=summed).kinds == ("factor",)


def test_a_mistake_is_named_in_the_convention_that_it_was_made_in():
    assert judge(lambda *a: -signed_sum(*a), l2=0).kinds == ("sign",)


def test_softmax_takes_class_numbers_or_one_hot_labels():
    design = Design(X, np.arange(80) % 3, classes=3)

    def one_hot(w, X, y):
        return X.T @ (softmax(X @ w, axis=1) - (y if y.ndim == 2 else 0)) / len(y)

    assert judge(one_hot, l2=0, design=design).convention == "labels one-hot, mean"
    assert judge(one_hot, l2=1, design=design).kinds == ("missing penalty",)
