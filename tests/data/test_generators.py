import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.svm import SVC

from gdlab import InputError
from gdlab.data.generators import GENERATORS
from gdlab.data.loading import load
from gdlab.data.spec import DataSpec


def draw(name, seed=0, **arguments):
    return load(DataSpec(generator=GENERATORS[name], arguments=arguments), seed=seed).split()


@pytest.mark.parametrize("name", GENERATORS)
def test_training_rows_depend_on_the_seed_but_not_on_n_test(name):
    plain, tested = draw(name, n=20), draw(name, n=20, n_test=7)
    np.testing.assert_array_equal(plain.train.X, tested.train.X)
    assert plain.test is None and len(tested.test.y) == 7
    assert not np.array_equal(plain.train.X, draw(name, 1, n=20).train.X)


def test_logistic_has_its_condition_number_and_one_target():
    split = draw("logistic", n=20_000, d=4, condition=100, signal=1.5, n_test=20_000)
    assert np.linalg.cond(np.cov(split.train.X.T)) == pytest.approx(100, rel=0.1)
    train, test = (sm.Logit(r.y, r.X).fit(disp=False) for r in (split.train, split.test))
    assert (split.train.X @ train.params).std() == pytest.approx(1.5, rel=0.05)
    assert (abs(train.params - test.params) < 5 * train.bse).all()


@pytest.mark.parametrize("d", [1, 5])
def test_separable_has_its_margin(d):
    split = draw("separable", n=60, d=d, margin=0.2, n_test=200)
    widest = SVC(kernel="linear", C=1e6, tol=1e-8).fit(split.train.X, split.train.y)
    assert 1 / np.linalg.norm(widest.coef_) == pytest.approx(0.2, rel=1e-4)
    assert widest.score(split.test.X, split.test.y) == 1
    assert np.linalg.norm(split.train.X, axis=1).max() <= 1


def test_random_line_has_one_class_in_nine_percent_of_small_draws():
    lone = [np.ptp(draw("random_line", seed, n=10).train.y) == 0 for seed in range(2000)]
    assert np.mean(lone) == pytest.approx(0.09, abs=0.02)


@pytest.mark.parametrize(
    ("key", "value"), [("n", 0), ("n", 2.5), ("n", 1e12), ("d", "x"), ("condition", 0.5)]
)
def test_bad_arguments(key, value):
    with pytest.raises(InputError) as caught:
        draw("logistic", **{key: value})
    assert caught.value.key == f"data.{key}"


def test_error_in_the_users_generator_is_left_alone():
    with pytest.raises(ZeroDivisionError):
        load(DataSpec(generator=lambda rng: 1 / 0))
