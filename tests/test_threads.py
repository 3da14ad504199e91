"""A fit shares its rows among threads, within the user's limit, and leaves that limit as it was."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import robustmodels as rm
from robustmodels.threads import row_threads, threaded


def blas_threads():
    return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


def large_model(kind):
    rng = np.random.default_rng(0)
    X, bad = sm.add_constant(rng.standard_t(6, (100_000, 5))), rng.random(100_000) < 0.05
    eta = X[:, 1] / 4
    return {
        "linear": lambda: sm.OLS(eta + rng.normal(size=len(X)) + 10 * bad, X),
        "counts": lambda: sm.Poisson(rng.poisson(np.exp(eta)) + 50 * bad, X),
        "labels": lambda: sm.Logit(1.0 * ((rng.logistic(size=len(X)) < 12 * eta) ^ bad), X),
        "table": lambda: rm.Covariance(X[:, 1:] + 30 * bad[:, None]),
    }[kind]()


@pytest.mark.parametrize("kind", ["linear", "counts", "labels", "table"])
def test_the_fit_is_the_same_at_any_number_of_threads(kind):
    model, found = large_model(kind), []
    for count in (1, 3):
        with threadpool_limits(count):
            results = rm.RobustModel(model).fit()
            spread = results.covariance if kind == "table" else results.bse
            found.append(np.append(results.weights, spread))
    assert_array_equal(*found)


@pytest.mark.parametrize("count", [1, 3])
def test_the_work_has_as_many_threads_as_blas_was_allowed(count):
    together = threading.Barrier(count)

    def work(part):
        together.wait(timeout=60)
        return threading.get_ident()

    with threadpool_limits(count), row_threads():
        assert blas_threads() == 1
        assert len(set(threaded(work, range(4 * count)))) == count


def test_a_blas_without_threads_takes_none_from_the_fit():
    script = """
import scs, threading, threadpoolctl
from robustmodels.threads import row_threads, threaded
with threadpoolctl.threadpool_limits(2), row_threads():
    list(threaded(threading.Barrier(2).wait, [60, 60]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_nested_work_does_not_wait_for_its_own_pool():
    with threadpool_limits(2), row_threads():
        sums = threaded(lambda n: sum(threaded(abs, range(n))), [3, 4, 5, 6])
        assert list(sums) == [3, 6, 10, 15]


def test_the_limit_comes_back_after_an_error():
    with threadpool_limits(3):
        with pytest.raises(ZeroDivisionError), row_threads():
            list(threaded(lambda part: 1 / part, [1, 0]))
        assert blas_threads() == 3


def test_the_limit_comes_back_after_fits_that_overlap():
    first, second = row_threads(), row_threads()
    with threadpool_limits(3), ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == 3


def test_a_users_own_solve_keeps_its_threads():
    values, seen = np.arange(20.0), set()

    class Mean:
        nobs = len(values)

        def loss(self, params):
            return (values - params) ** 2

        def solve(self, weights, start):
            seen.add(blas_threads())
            return np.average(values, weights=weights)

    with threadpool_limits(3):
        rm.RobustModel(Mean()).fit()
    assert seen == {3}
