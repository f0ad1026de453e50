import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from gdlab.engine.sampling import Sampler

ORDERS = st.sampled_from(["reshuffle", "shuffle_once", "cyclic"])


@given(st.integers(1, 300), st.integers(1, 40), ORDERS, st.integers(0, 9))
def test_an_epoch_uses_each_row_once(n, batch_size, sampling, seed):
    steps = -(-n // batch_size)
    rows = Sampler(n, batch_size, sampling, seed).batches(2 * steps, 3 * steps).ravel()
    assert sorted(rows[:n]) == list(range(n))
    assert (rows[n:] == n).all()


@given(st.sampled_from([7, 5000, 9000]), st.integers(1, 4999), ORDERS | st.just("replacement"))
def test_batches_do_not_depend_on_where_a_call_starts(n, cut, sampling):
    whole = Sampler(n, 3, sampling, 1).batches(0, 5000)
    assert (Sampler(n, 3, sampling, 1).batches(cut, 5000) == whole[cut:]).all()


def test_the_samplings_differ_as_named():
    epochs = {
        sampling: Sampler(50, 1, sampling, 0).batches(0, 50 * 400).reshape(400, 50)
        for sampling in ("reshuffle", "shuffle_once", "cyclic", "replacement")
    }
    assert len(np.unique(epochs["reshuffle"], axis=0)) == 400
    assert len(np.unique(epochs["shuffle_once"], axis=0)) == 1
    assert (epochs["cyclic"] == np.arange(50)).all()
    assert (epochs["shuffle_once"] != epochs["cyclic"]).any()
    assert len(set(epochs["replacement"][0])) < 50
    assert chisquare(np.bincount(epochs["replacement"].ravel())).pvalue > 0.001
