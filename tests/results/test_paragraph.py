"""The methods paragraph."""

from importlib.metadata import version

import numpy as np
import pytest
import statsmodels.api as sm
from checked_sample import fit, frame

import robustmodels as rm


def power(x, exponent):
    return x**exponent


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda d: sm.OLS.from_formula("y ~ x", d), "on the rows free of errors"),
        (lambda d: sm.Logit.from_formula("label ~ x", d), "without recording errors"),
        (lambda d: sm.MNLogit(d.label + (d.z > 0.5), sm.add_constant(d.x)), "recording errors"),
        (lambda d: rm.Location(d[["x", "y"]]), "on the rows free of errors"),
        (lambda d: rm.PCA(d[["x", "y", "z"]], 1), "on the rows free of errors"),
    ],
)
def test_summary_and_paragraph_say_what_each_model_estimates(declare, said):
    results = rm.RobustModel(declare(frame())).fit()
    assert said in results.summary().notes[-1] and said in results.methods_paragraph()


def test_paragraph_reports_the_settings_and_the_findings():
    data = frame()
    results = fit(data, eps=0.25, seed=7)
    text = results.methods_paragraph()
    for fact in [
        "linear regression of y on x + z + site",
        "300 observations",
        "eps = 0.25",
        "seed 7",
        f"{data.bad.sum()} rows had",
        f"{results.contamination:.1%}",
        version("robustmodels"),
        "sandwich",
        "arXiv:1910.01544",
    ]:
        assert fact in text


@pytest.mark.parametrize(
    "options, said, unsaid",
    [
        ({"eps": 0}, "classical method", "Osama"),
        ({"calibrate": False, "start": "classical"}, "from the classical fit", "Standard errors"),
        ({"calibrate": False}, "without calibration", "contamination was"),
        ({"weighting": "quadratic"}, "Vainsencher, D.", "Osama"),
        ({"weighting": "trimmed"}, "trim", "et al."),
        ({"response": "label"}, "label was recorded wrongly", "sandwich"),
        ({"response": "count"}, "Poisson family, log link", "linear"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "site"}}, "4 clusters", "sandwich"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}, "lag 3", "sandwich"),
        ({"cov_type": "bootstrap", "cov_kwds": {"reps": 20}}, "20 refits", "sandwich"),
    ],
)
def test_paragraph_is_true_of_each_kind_of_fit(options, said, unsaid):
    text = fit(frame(), **options).methods_paragraph()
    assert said in text and unsaid not in text


@pytest.mark.parametrize(
    "declare, said",
    [
        (lambda model: rm.Penalized(model, 0.1, 1), "penalty (alpha = 0.1, l1_ratio = 1)"),
        (lambda model: rm.Constrained(model, lambda b: [b["x"] <= 0.5]), "under constraints"),
        (lambda model: rm.Nonlinear(power, model.exog[:, 2] + 1, model.endog, [1]), "nonlinear"),
        (lambda model: sm.MNLogit(np.arange(300) % 3, model.exog), "multinomial"),
    ],
)
def test_other_regressions_are_named_and_have_a_path(declare, said):
    results = rm.RobustModel(declare(sm.OLS.from_formula("y ~ x + z", frame()))).fit()
    assert said in results.methods_paragraph()
    along = results.eps_path([0, 0.2, 0.3]).params.loc[0.2]
    np.testing.assert_allclose(np.sort(along), np.sort(results.params, axis=None), atol=0.02)


def test_paragraph_owns_up_to_trouble():
    with pytest.warns(rm.ConvergenceWarning):
        assert "did not converge" in fit(frame(), maxiter=1, tol=1e-14).methods_paragraph()
    with pytest.warns(rm.BudgetWarning):
        assert "more than eps allows" in fit(frame(share=0.3), eps=0.1).methods_paragraph()


def test_paragraph_of_a_covariance_claims_no_standard_errors():
    text = rm.RobustModel(rm.Covariance(frame()[["x", "y"]])).fit().methods_paragraph()
    assert "mean and covariance" in text and "Standard errors" not in text
