"""Each case needs one of the rules by which flips are proposed, believed or doubted."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import f1_score

from robustmodels import RobustModel
from robustmodels.sklearn import RobustClassifier

pytestmark = pytest.mark.filterwarnings(
    "ignore::robustmodels.BudgetWarning", "ignore::robustmodels.EstimabilityWarning"
)


def samples(count, n, truth):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        X = sm.add_constant(rng.normal(size=(n, len(truth) - 1)))
        yield rng, X, X @ truth, rng.logistic(size=n) < X @ truth


def fit(y, X, **options):
    return RobustModel(sm.Logit(1.0 * y, X), **options).fit()


def test_the_prior_does_not_hide_a_sharp_boundary():
    slopes = [
        fit(y ^ (rng.random(len(y)) < 0.05), X).params[1]
        for rng, X, _, y in samples(5, 3000, [0, 40])
    ]
    assert np.median(slopes) > 30


def test_a_lone_label_is_doubted_without_a_second_plateau():
    weights = []
    for _, X, eta, y in samples(10, 150, [-6, 5]):
        y[eta.argmin()] = True
        weights.append(fit(y, X).weights[eta.argmin()])
    assert np.mean(weights) < 0.2


def test_a_ceiling_alone_is_not_taken_for_flips():
    """Rare events, with a baseline risk that no covariate explains."""
    for rng, X, _, y in samples(5, 2000, [-5, 2.5]):
        assert fit(y | (rng.random(len(y)) < 0.05), X).contamination < 0.01


def test_the_search_finds_bands_that_have_flattened_the_plain_fit():
    errors = []
    for _, X, eta, y in samples(8, 1000, [0, 1.5, 1.5, 1.5]):
        results = fit(y ^ (np.abs(eta) > np.quantile(np.abs(eta), 0.86)), X)
        errors.append(np.linalg.norm(results.params[1:] - 1.5))
    assert np.median(errors) < 0.8


def test_a_band_need_not_be_wholly_flipped():
    errors = []
    for rng, X, eta, y in samples(6, 2000, [0, 2, 2, 1]):
        y ^= (eta > np.quantile(eta, 0.92)) & (rng.random(len(y)) < 0.36)
        errors.append(np.linalg.norm(fit(y, X).params - [0, 2, 2, 1]))
    assert np.median(errors) < 0.4


def test_each_of_many_classes_is_mistaken_for_the_next(rng):
    y = rng.integers(8, size=800)
    X, flipped = 4 * np.eye(8)[y] + rng.normal(size=(800, 8)), rng.random(800) < 0.15
    model = RobustClassifier().fit(X, (y + flipped) % 8)
    assert f1_score(flipped, ~model.inlier_mask_) > 0.92


def test_a_class_too_small_to_learn_keeps_its_rows(rng):
    y = rng.integers(2, size=300)
    X = 5 * np.eye(2)[y] + rng.normal(size=(300, 2))
    y ^= rng.random(300) < 0.1
    y[:2] = 2
    assert RobustClassifier(labels="noisy").fit(X, y).inlier_mask_[:2].all()


def test_small_classes_pay_little_for_their_flips():
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        y = rng.integers(10, size=500)
        X, flipped = 5 * np.eye(10)[y] + rng.normal(size=(500, 10)), rng.random(500) < 0.15
        model = RobustClassifier().fit(X, (y + flipped) % 10)
        found.append(f1_score(flipped, ~model.inlier_mask_))
    assert np.mean(found) > 0.9


def test_a_weak_signal_is_not_read_as_a_strong_one_with_many_flips():
    shares = [fit(y, X, labels="noisy").contamination for _, X, _, y in samples(20, 500, [0, 0.7])]
    assert np.mean(shares) < 0.01


def test_a_thin_scatter_among_the_surest_rows_needs_noisy_labels():
    for rng, X, eta, y in samples(3, 10_000, [0, 3]):
        y ^= (eta > np.quantile(eta, 0.92)) & (rng.random(len(y)) < 0.15)
        assert fit(y, X).contamination < 0.003 < fit(y, X, labels="noisy").contamination


def test_a_few_gross_labels_are_not_lost_to_the_rival():
    weights = []
    for _, X, eta, y in samples(30, 600, [0, 1.5, 1.5, 1.5]):
        gross = np.argsort(eta)[-6:]
        y[gross] = False
        weights.append(fit(y, X).weights[gross].mean())
    assert np.mean(weights) < 0.125
