import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import robustmodels as rm

MODELS = {
    "plain": sm.Logit,
    "constrained": lambda y, X: rm.Constrained(sm.Logit(y, X), lambda b: b[1] >= 0),
    "multinomial": sm.MNLogit,
}
each_model = pytest.mark.parametrize("kind", MODELS)


def labels(kind, n, flipped, seed=0, noise=1):
    rng, nclasses = np.random.default_rng(seed), 2 + (kind == "multinomial")
    X = sm.add_constant(rng.normal(size=(n, 2)))
    logits = X @ [[0, 0, 0], [0, 4, -2], [0, 1, 4]] + noise * rng.gumbel(size=(n, 3))
    y = logits[:, :nclasses].argmax(axis=1)
    return X, (y + (rng.random(n) < flipped) * rng.integers(1, nclasses, n)) % nclasses


@each_model
@pytest.mark.parametrize(
    ("n", "flipped", "eps"), [(400, 0, 0), (400, 0, 0.2), (400, 0.1, 0.2), (8000, 0.1, 0.2)]
)
def test_a_level_that_lacks_a_class_is_named_and_run_out(kind, n, flipped, eps):
    for seed in range(4):
        X, y = labels(kind, n, flipped, seed)
        last, level = y.max(), np.arange(n) < n // 10
        y[level & (y == last)] = 0
        with pytest.warns(rm.EstimabilityWarning, match=r"estimable: (y\[2\]:)?x3\. The data"):
            results = rm.RobustModel(MODELS[kind](y, np.c_[X, level]), eps).fit()
        assert not results.converged
        assert np.flatnonzero(np.isnan(results.bse)).tolist() == [results.bse.size - 1]
        assert results.predict().reshape(n, -1)[level, -1].max() < 1e-4


@each_model
def test_a_reference_level_that_lacks_a_class_leaves_the_other_rows_alone(kind):
    X, y = labels(kind, 400, 0)
    last, level = y.max(), np.arange(400) < 40
    y[level & (y == last)] = 0
    X[:, 2] += 1e3
    model = MODELS[kind](y, np.c_[X, ~level])
    with pytest.warns(rm.EstimabilityWarning, match=r"estimable: \S*const, \S*x3\. "):
        robust, classical = (rm.RobustModel(model, eps).fit().predict() for eps in (0.2, 0))
    assert_allclose(robust, classical, atol=0.05)
    assert robust.reshape(400, -1)[level, -1].max() < 1e-4


@each_model
def test_classes_that_only_the_rejected_rows_joined(kind):
    X, y = labels(kind, 200, 0, noise=0)
    wrong = np.argsort(-X[:, 1])[5:40:6]
    y[wrong] = 0
    with pytest.warns(rm.EstimabilityWarning, match="Down-weighting has left the classes separ"):
        results = rm.RobustModel(MODELS[kind](y, X)).fit()
    assert set(results.outliers.index) == set(wrong)


def test_constraints_decide_whether_a_level_can_run_out():
    level = np.arange(90) % 3
    y = np.random.default_rng(0).poisson(5, 90) * (level > 0)
    model = sm.Poisson(y, np.c_[np.ones(90), np.eye(3)[level]])
    with pytest.warns(rm.EstimabilityWarning, match="no events"):
        results = rm.RobustModel(rm.Constrained(model, lambda b: cp.sum(b[1:]) == 0)).fit()
    assert_allclose(results.predict()[:3], np.bincount(level, y) / 30, atol=0.05)
    assert abs(results.params[1:].sum()) < 1e-9
    bounded = rm.Constrained(model, lambda b: [b[0] == 0, b[1] >= -3])
    assert rm.RobustModel(bounded).fit().params[1] == -3


def test_a_rejected_level_is_not_mistaken_for_separation():
    rng = np.random.default_rng(0)
    x, level = np.append(rng.normal(size=99), -9), np.arange(100) < 2
    y = rng.poisson(np.exp(1 + 1.5 * x))
    x[level], y[level] = 0, [5, 900]
    with pytest.warns(rm.EstimabilityWarning, match="x2. The rows that would determine it"):
        assert rm.RobustModel(sm.Poisson(y, np.c_[np.ones(100), x, level])).fit().converged


def test_the_statsmodels_backend_reports_separation_only_once():
    x = np.linspace(-1, 1, 60)
    model = sm.Logit(1.0 * (x > 0), sm.add_constant(x))
    with pytest.warns(Warning) as raised:
        rm.RobustModel(model, backend="statsmodels").fit()
    assert [warning.category for warning in raised] == [rm.EstimabilityWarning]
