"""Constraints on the weights."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

import robustmodels as rm


@pytest.mark.parametrize("rule", [rm.Entropy, rm.Quadratic, rm.Trimmed])
def test_side_constraints_hold_in_a_whole_fit(rule):
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(60, 4)))
    y = x @ [1, 2, -1, 0.5, 0] + rng.normal(size=60)
    y[[*range(6), 20]] += 30
    assert rm.RobustModel(sm.OLS(y, x), weighting=rule(eps=0.2)).fit().weights[20] < 0.1
    trusting = rule(eps=0.2, constraints=rm.trust([20]))
    weights = rm.RobustModel(sm.OLS(y, x), weighting=trusting).fit().weights
    assert weights[20] > 1 - 1e-6
    assert weights[:6].max() < 0.1

    groups, counts = np.arange(60) // 30, 1 + np.arange(60) % 3
    sharing = rule(eps=0.3, constraints=rm.keep_shares(groups))
    weights = (
        rm.RobustModel(sm.GLM(y, x, freq_weights=counts), weighting=sharing).fit().fit_.weights
    )
    np.testing.assert_allclose(np.bincount(groups, weights * counts), [60, 60], rtol=1e-6)
    assert weights[:6].max() < 0.1


@pytest.mark.parametrize("side", [rm.trust([7]), rm.trust([True]), rm.keep_shares([0, 1])])
def test_side_constraints_must_match_the_rows(side):
    with pytest.raises(ValueError, match="3 rows in use"):
        rm.Entropy(0.2, constraints=side).weights([1.0, 2.0, 3.0])


def test_a_side_constraint_may_need_a_cone_that_ecos_lacks():
    # The largest eigenvalue of a diagonal matrix is its largest entry.
    semidefinite, linear = (
        rm.Entropy(0.3, constraints=cap).weights([1.0, 2.0, 3.0, 9.0])
        for cap in (lambda w: cp.lambda_max(cp.diag(w)) <= 1.5, lambda w: w <= 1.5)
    )
    np.testing.assert_allclose(semidefinite, linear, atol=1e-4)
