"""Sever."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import scipy.special
import statsmodels.api as sm
from baseline_samples import Mean, data_matrix, decay, decaying, line, three_classes
from numpy.testing import assert_allclose

import robustmodels as rm
from robustmodels.baselines import classical, sever


def differenced(loss, params):
    moves = 1e-6 * np.eye(params.size).reshape(-1, *params.shape)
    return np.array([loss(params + move) - loss(params - move) for move in moves]).T / 2e-6


def plain_sever(fit, gradient, groups, eps):
    """Sever as its paper states it, with each fit made on the remaining rows alone."""
    kept = np.ones(len(groups), bool)
    for _ in range(3):
        gradients = gradient(fit(kept))
        for group in np.unique(groups):
            rows = np.flatnonzero(kept & (groups == group))
            centred = gradients[rows] - gradients[rows].mean(axis=0)
            scores = (centred @ np.linalg.svd(centred)[2][0]) ** 2
            kept[rows[np.argsort(-scores)[: round(eps / 2 * len(rows))]]] = False
    return kept, fit(kept)


def sever_cases():
    """Map a name to a model of chosen rows, and its loss on all rows, written independently."""
    (y, exog), z, (labels, features), (x, heights) = (
        line(),
        data_matrix(),
        three_classes(),
        decaying(),
    )
    counts, event, slopes = np.round(np.abs(y)), 1.0 * (labels == 1), cp.Variable(4)

    def orthogonal(params):
        offsets = z - params[0]
        return np.sum((offsets - offsets @ np.linalg.pinv(params[1:]) @ params[1:]) ** 2, axis=1)

    return {
        "linear": (lambda k: sm.OLS(y[k], exog[k]), lambda b: (y - exog @ b) ** 2),
        "ridge": (
            lambda k: rm.Penalized(sm.OLS(y[k], exog[k]), 0.3),
            lambda b: (y - exog @ b) ** 2 + 0.3 * b[1:] @ b[1:],
        ),
        "poisson": (lambda k: sm.Poisson(counts[k], exog[k]), sm.Poisson(counts, exog).loglikeobs),
        "negative binomial": (
            lambda k: sm.NegativeBinomial(counts[k] ** 2, exog[k]),
            lambda b: sm.NegativeBinomialP(counts**2, exog).loglikeobs(b),
        ),
        "probit": (
            lambda k: sm.Probit(event[k], features[k]),
            sm.Probit(event, features).loglikeobs,
        ),
        "curve": (
            lambda k: rm.Nonlinear(decay, x[k], heights[k], [1, 1]),
            lambda b: (heights - decay(x, *b)) ** 2,
        ),
        "location": (lambda k: rm.Location(z[k]), Mean(z).loss),
        "convex": (
            lambda k: rm.Convex(cp.huber(y[k] - exog[k] @ slopes, 3), slopes),
            lambda b: scipy.special.huber(3, y - exog @ b),
        ),
        "own": (lambda k: Mean(z[k]), Mean(z).loss),
        "pca": (lambda k: rm.PCA(z[k], 2), orthogonal),
    }


@pytest.mark.parametrize("name", sever_cases())
def test_sever_follows_its_definition(name):
    model_of, loss = sever_cases()[name]
    results = sever(model_of(slice(None)), 0.1, by_class=False)
    one_group = np.zeros(len(results.weights))
    kept, params = plain_sever(
        lambda k: classical(model_of(k)).params, partial(differenced, loss), one_group, 0.1
    )
    assert_allclose(results.weights, kept)
    assert_allclose(results.params, params, atol=1e-5)


def test_sever_differentiates_a_covariance_in_its_natural_parameters():
    points = data_matrix()

    def gradient(fit):
        offsets = points - fit[0]

        def loss(natural):
            shift, precision = natural[0], natural[1:]
            shared = shift @ np.linalg.solve(precision, shift) - np.linalg.slogdet(precision)[1]
            return np.vecdot(offsets @ precision - 2 * shift, offsets) + shared

        return differenced(loss, np.vstack([np.zeros(3), np.linalg.inv(fit[1:])]))

    kept, params = plain_sever(
        lambda k: np.vstack([points[k].mean(axis=0), np.cov(points[k].T)]),
        gradient,
        np.zeros(80),
        0.1,
    )
    results = sever(rm.Covariance(points), 0.1)
    assert_allclose(results.weights, kept)
    assert_allclose(results.params, params)


@pytest.mark.parametrize("nclasses", [2, 3])
def test_sever_filters_each_class_apart(nclasses):
    labels, exog = three_classes()
    labels = labels % nclasses
    kept, _ = plain_sever(
        lambda k: np.c_[np.zeros(3), sm.MNLogit(labels[k], exog[k]).fit(disp=0).params],
        partial(differenced, lambda b: scipy.special.log_softmax(exog @ b, 1)[range(150), labels]),
        labels,
        0.1,
    )
    model = sm.Logit(labels, exog) if nclasses == 2 else sm.MNLogit(labels, exog)
    assert_allclose(sever(model, 0.1).weights, kept)
