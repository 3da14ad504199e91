"""The short cuts that large data takes must give the answers of a full computation."""

import tracemalloc
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from robustmodels import BudgetWarning, RobustModel
from robustmodels.backends.design import Design

ROWS = 150_000


def design(rng, n=ROWS, p=5):
    return sm.add_constant(rng.normal(size=(n, p - 1)))


def regression(kind, rng, n=ROWS, p=5):
    X, bad = design(rng, n, p), rng.random(n) < 0.1
    eta = 0.5 + X[:, 1:].sum(axis=1) / np.sqrt(p - 1)
    labels = rng.random(n) < expit(3 * eta)
    return {
        "linear": lambda: sm.OLS(eta + rng.normal(size=n) + 10 * bad, X),
        "clean linear": lambda: sm.OLS(eta + rng.normal(size=n), X),
        "heavy-tailed noise": lambda: sm.OLS(eta + rng.standard_t(3, n), X),
        "counts": lambda: sm.Poisson(rng.poisson(np.exp(eta / 2)) + 30 * bad, X),
        "flipped labels": lambda: sm.Logit(1.0 * (labels ^ bad), X),
        "labels flipped one way": lambda: sm.Logit(1.0 * (labels & ~bad), X),
        "clean labels": lambda: sm.Logit(1.0 * labels, X),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    ["linear", "clean linear", "heavy-tailed noise", "counts"]
    + ["flipped labels", "labels flipped one way", "clean labels"],
)
def test_the_default_tolerance_stops_near_the_settled_fit(kind, rng):
    model = RobustModel(regression(kind, rng))
    quick, settled = model.fit(), model.fit(tol=1e-6)
    assert np.abs((quick.params - settled.params) / settled.bse).max() < 0.05
    assert_allclose(quick.bse, settled.bse, rtol=0.01)
    assert np.abs(quick.weights - settled.weights).mean() < 1e-3
    assert_allclose(quick.fittedvalues, quick.predict(model.problem.design.exog))


@pytest.mark.parametrize("kind", ["linear", "counts", "flipped labels"])
def test_a_fit_needs_less_memory_than_its_design(kind, rng):
    model = regression(kind, rng, 500_000, 20)
    tracemalloc.start()
    RobustModel(model).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.exog.nbytes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-45, 0), (1e45, 0), (1, 2e3), (1, 1.7e9)])
def test_leverages_hold_in_any_units(unit, origin, order, rng):
    X = np.asarray(design(rng, 30_000), order=order)
    X[:, 1] = origin + unit * X[:, 1]
    expected = np.sum(np.linalg.qr(X - [0, origin, 0, 0, 0])[0] ** 2, axis=1)
    with np.errstate(all="ignore"):
        norms = Design(X).squared_norms(Design(X).root(np.ones(len(X))))
    assert_allclose(norms, expected, rtol=1e-3)


def test_a_rare_level_is_estimated_beside_a_long_tailed_column(rng):
    X = design(rng)
    X[:, 1], X[:, 2] = rng.standard_t(2, ROWS), np.arange(ROWS) % 7500 == 1
    y = X[:, 1] + 20 * X[:, 2] + rng.normal(size=ROWS) + 10 * (np.arange(ROWS) % 10 == 0)
    results, clean = RobustModel(sm.OLS(y, X)).fit(), np.arange(ROWS) % 10 != 0
    oracle = sm.OLS(y[clean], X[clean]).fit()
    assert np.abs((results.params - oracle.params) / oracle.bse).max() < 0.3


def test_two_codes_in_a_covariate_are_found_though_a_sample_would_miss_them(rng):
    X = design(rng, p=3)
    y = 1.0 * (rng.random(ROWS) < expit(X @ [0, 1, 1]))
    X[[7, 9], 1], y[[7, 9]] = 99_999, 1
    assert RobustModel(sm.Logit(y, X)).fit().outliers.index.sort_values().tolist() == [7, 9]


def test_a_band_of_flips_is_carried_from_the_pilot_to_all_the_rows(rng):
    X, truth = design(rng, 60_000, 3), np.array([0, 1.5, -1])
    band = X @ truth >= np.quantile(X @ truth, 0.97)
    y = (rng.random(len(X)) < expit(X @ truth)) & ~band
    results = RobustModel(sm.Logit(1.0 * y, X)).fit()
    assert_allclose(results.params, truth, atol=0.06)
    assert results.weights[band].mean() < 0.1


def test_flips_among_the_surest_rows_are_found_under_a_weak_signal():
    """With few distinct rows, a model that flips a quarter of all labels fits nearly as well."""
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = sm.add_constant(1.0 * (rng.random((30_000, 5)) < 0.35))
        truth = np.r_[0, rng.normal(0, 0.6, 5)]
        eta = X @ truth
        y = rng.random(len(X)) < expit(eta)
        y ^= (eta >= np.quantile(eta, 0.9)) & (rng.random(len(X)) < 0.25)
        with warnings.catch_warnings(action="ignore", category=BudgetWarning):
            errors.append(RobustModel(sm.Logit(1.0 * y, X), labels="noisy").fit().params - truth)
    assert np.sqrt(np.mean(np.square(errors))) < 0.5


def test_most_of_a_rare_class_is_not_taken_to_be_mislabelled(rng):
    X, truth = design(rng, 30_000, 4), np.array([-4, 0.5, -0.5, 0.3])
    eta = X @ truth
    y = rng.random(len(X)) < expit(eta)
    y ^= (eta >= np.quantile(eta, 0.9)) & (rng.random(len(X)) < 0.25)
    with pytest.warns(BudgetWarning, match="of one class had been mislabelled"):
        results = RobustModel(sm.Logit(1.0 * y, X), labels="noisy").fit()
    assert np.abs(results.params - truth).max() < 1


def test_a_rate_bound_for_zero_does_not_widen_the_intervals():
    """Clean classes, one of them rare, whose flips would be all but unidentified."""
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = design(rng, 8000, 3)
        logits = np.c_[np.zeros(len(X)), X @ [-4, 0.3, 0], 0.3 * X[:, 2]]
        model = sm.MNLogit((logits + rng.gumbel(size=logits.shape)).argmax(axis=1), X)
        ratios.append(np.max(RobustModel(model).fit().bse / model.fit(disp=False).bse))
    assert np.median(ratios) < 1.05
