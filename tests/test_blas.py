from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from gdlab.system.blas import one_blas_thread


def threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_nested_holders_leave_the_programs_own_setting():
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            with one_blas_thread():
                assert threads() == {1}
            assert threads() == {1}
        assert threads() == {2}


@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_holders_on_two_threads_leave_it_in_either_order(leaving):
    before, holders = threads(), [one_blas_thread(), one_blas_thread()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        pools = first, second
        for pool, holder in zip(pools, holders, strict=True):
            pool.submit(holder.__enter__).result()
        assert threads() == {1}
        for i in leaving:
            pools[i].submit(holders[i].__exit__, None, None, None).result()
        assert threads() == before
