"""`get_influence` of a robust fit."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from labelled_sample import F, fit, frame
from numpy.testing import assert_allclose

import robustmodels as rm


def test_kept_rows_have_the_influence_that_they_have_among_the_clean_ones():
    ours = fit().get_influence().summary_frame()
    clean = smf.ols("y ~ x", frame()[5:]).fit()
    theirs = clean.get_influence().summary_frame()
    columns = ["cooks_d", "standard_resid", "hat_diag", "student_resid", "dffits"]
    assert_allclose(ours[5:][columns], theirs[columns], rtol=1e-3)
    assert_allclose(ours[5:].dfb_x * fit().bse["x"], theirs.dfb_x * clean.bse["x"], rtol=1e-3)


def test_a_rejected_row_has_no_influence_and_the_residual_of_a_new_row():
    ours = fit().get_influence().summary_frame()[:5]
    new = smf.ols("y ~ x", frame()[5:]).fit().get_prediction(frame()[:5])
    assert_allclose(ours.standard_resid, (frame().y[:5] - new.predicted_mean) / new.se_obs, 1e-3)
    assert_allclose(ours[["dfb_x", "cooks_d", "hat_diag", "dffits"]], 0, atol=1e-9)


@pytest.mark.parametrize(
    "declare",
    [
        lambda d: sm.GLM.from_formula("k ~ x", d, family=F.Poisson(), exposure=d.t),
        lambda d: smf.negativebinomial("k ~ x", d),
        lambda d: smf.logit("I(1 * (k > 3)) ~ x", d),
        lambda d: rm.Nonlinear(lambda x, a, b: a * np.exp(b * x / 9), d.x, d.y.clip(0, 6), [1, 1]),
    ],
)
def test_dfbeta_is_near_the_move_on_refitting(declare):
    data = frame(300)
    results = rm.RobustModel(declare(data), 0).fit()
    for row in (10, 20, 30):
        without = rm.RobustModel(declare(data.drop(data.index[row])), 0).fit()
        moved = (results.params - without.params) / results.bse
        assert_allclose(results.get_influence().dfbetas[row], moved, rtol=0.2, atol=0.01)


def test_a_fit_without_errors_has_no_measures_and_no_overall_test():
    for results in (fit().raw, rm.RobustModel(rm.Penalized(smf.ols("y ~ x", frame()), 0.1)).fit()):
        assert np.isnan([results.fvalue, results.f_pvalue]).all()
        with pytest.raises(ValueError, match="influence measures"):
            results.get_influence()
