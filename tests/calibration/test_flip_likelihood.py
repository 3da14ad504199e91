"""The likelihood of flipped labels against its definition, and the work that its fit avoids."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import ndtr, softmax
from statsmodels.tools.numdiff import approx_fprime

from robustmodels import RobustModel
from robustmodels.calibration.labels import likelihood, rival, scoring
from robustmodels.calibration.labels.candidates import out_of
from robustmodels.calibration.labels.likelihood import Flips
from robustmodels.calibration.labels.scoring import FlipModel
from robustmodels.models.declare import problem_for
from robustmodels.models.multinomial import Multinomial
from robustmodels.sklearn import RobustClassifier


def spy(monkeypatch, owner, name):
    """List the arguments of every call to a method."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


def sample(rng, n, ncols, nclasses, flipped):
    X = rng.normal(size=(n, ncols))
    logits = X @ rng.normal(0, 4 / np.sqrt(ncols), (ncols, nclasses))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X, (y + (rng.random(n) < flipped) * rng.integers(1, nclasses, n)) % nclasses


@pytest.mark.parametrize("banded", [False, True])
@pytest.mark.parametrize("nclasses", [2, 4])
def test_the_derivatives_are_those_of_the_definition(nclasses, banded, rng):
    X, y = sample(rng, 80, 2, nclasses, 0.1)
    labels = problem_for((sm.Probit if nclasses == 2 else sm.MNLogit)(y, X)).classifier()
    bands = [np.arange(80) % 3 == k if banded else None for k in range(2)]
    flips = [Flips(out_of(k, nclasses), rows, 0.0) for k, rows in enumerate(bands)]
    mass, both = rng.uniform(0.5, 2, 80), np.r_[rng.normal(0, 0.5, 2 * nclasses - 2), 0.1, 0.2]

    def labelled(both):
        eta = both[:-2].reshape(-1, 2) @ X.T
        mu = ndtr([-eta[0], eta[0]]) if nclasses == 2 else softmax(np.r_[0 * eta[:1], eta], axis=0)
        moved = [f.matrix @ mu * (f.rows if banded else 1) for f in flips]
        return (mu + np.tensordot(both[-2:], moved, 1)).ravel()

    q, slopes = labelled(both), approx_fprime(both, labelled, centered=True)
    seen = y * 80 + np.arange(80)
    model = FlipModel(labels, mass, flips, None)
    point = model.informed(model.at(both[:-2], both[-2:]))
    assert_allclose(point.value, mass @ np.log(q[seen]))
    gradient = np.r_[labels.gradient(point.derivatives.scores), point.derivatives.rate_gradient]
    assert_allclose(gradient, mass / q[seen] @ slopes[seen], atol=1e-5)

    fisher, found = slopes.T * (np.tile(mass, nclasses) / q) @ slopes, point.information
    assert_allclose(found.root @ found.root.T, np.linalg.inv(fisher[:-2, :-2]), atol=1e-7)
    assert_allclose(found.cross, fisher[-2:, :-2], atol=1e-4)
    assert_allclose(found.profiled, np.linalg.inv(np.linalg.inv(fisher)[-2:, -2:]), atol=1e-2)


def test_large_data_has_its_whole_information_found_once(monkeypatch, rng):
    X = sm.add_constant(rng.normal(size=(300_000, 1)))
    y = (rng.logistic(size=len(X)) < 4 * X[:, 1]) ^ (rng.random(len(X)) < 0.1)
    calls = spy(monkeypatch, likelihood.FlipLikelihood, "_information")
    quick = RobustModel(sm.Logit(1.0 * y, X)).fit()
    assert [call[-1] for call in calls if len(call[0].mass) == len(X)] == [scoring.STRIDE, 1]

    for name in ("LEAST_DRIFT", "SLOW_RATE"):
        monkeypatch.setattr(scoring, name, 0)
    monkeypatch.setattr(scoring, "STRIDE", 1)
    exact = RobustModel(sm.Logit(1.0 * y, X)).fit(tol=1e-5)
    assert_allclose((quick.params - exact.params) / exact.bse, 0, atol=0.03)
    assert_allclose(quick.bse, exact.bse, rtol=0.01)


def test_many_classes_take_few_factors_a_small_rival_and_no_hopeless_cycle(monkeypatch, rng):
    factors, rivals = (spy(monkeypatch, kind, "factor") for kind in (Multinomial, rival.Extended))
    fits = spy(monkeypatch, FlipModel, "fit")
    RobustClassifier().fit(*sample(rng, 1000, 5, 20, 0.1))
    assert len(factors) < 14
    assert 0 < max(len(call[0].ridge) for call in rivals) < 2.5 * rival.MOST_TERMS
    assert max(len(point.rates) for _, point, _ in fits) == 1


def test_flips_that_would_not_rise_from_zero_are_not_fitted(monkeypatch):
    fits = spy(monkeypatch, FlipModel, "fit")
    for seed in range(10):
        X, y = sample(np.random.default_rng(seed), 300, 2, 2, 0)
        RobustModel(sm.Logit(y, X)).fit()
    assert sum(len(point.rates) > 0 and not point.history for _, point, _ in fits) < 10
