"""Columns far from zero cost no digits."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from mixed_sample import F, frame
from numpy.testing import assert_allclose

import robustmodels as rm


@pytest.mark.parametrize(
    ("declare", "options"),
    [
        (lambda x, d: smf.ols(f"y ~ g + {x}", d), {}),
        (lambda x, d: smf.ols(f"y ~ 0 + g + {x}", d), {"cov_type": "HC3"}),
        (lambda x, d: smf.wls(f"y ~ g + {x}", d, weights=d.t), {"start": np.zeros(4)}),
        (lambda x, d: smf.logit(f"b ~ g + {x}", d), {}),
        (lambda x, d: smf.negativebinomial(f"k ~ g + {x}", d), {}),
        (
            lambda x, d: smf.glm(f"s + u ~ g + {x}", d, family=F.Binomial()),
            {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}},
        ),
    ],
)
def test_a_distant_origin_changes_no_prediction_or_test(declare, options):
    data = frame()
    near, far = (rm.RobustModel(declare(x, data)).fit(**options) for x in ("x", "I(x + 1e9)"))
    assert_allclose(far.get_prediction().se_mean, near.get_prediction().se_mean, rtol=2e-3)
    identity = np.eye(len(near.params))
    ours, theirs = far.f_test(identity[:4]), near.f_test(identity[:4])
    assert ours.df_num == 4
    assert ours.fvalue == pytest.approx(theirs.fvalue, rel=2e-3)
    at_zero = far.t_test(identity[0] + 1e9 * identity[3])
    assert_allclose(at_zero.sd, near.bse.iloc[0], rtol=2e-3)
