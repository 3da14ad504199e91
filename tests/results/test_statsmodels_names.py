"""At eps=0, whatever shares a name with statsmodels has its value, or is listed in the docs."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from mixed_sample import F, frame
from numpy.testing import assert_allclose

import robustmodels as rm

LOG = F.links.Log()
MODELS = {
    "OLS": lambda d: smf.ols("y ~ x + g", d),
    "OLS, no intercept": lambda d: smf.ols("y ~ 0 + g + x", d),
    "WLS": lambda d: smf.wls("y ~ x + g", d, weights=d.t),
    "GLM": lambda d: smf.glm("y ~ x + g", d),
    "GLM, Poisson": lambda d: smf.glm("k ~ x + g", d, family=F.Poisson(), exposure=d.t),
    "GLM, copies": lambda d: smf.glm("k ~ x + g", d, family=F.Poisson(), freq_weights=d.s + 1),
    "GLM, binary": lambda d: smf.glm("b ~ x + g", d, family=F.Binomial()),
    "GLM, trials": lambda d: smf.glm("s + u ~ x + g", d, family=F.Binomial()),
    "GLM, Gamma": lambda d: smf.glm("t ~ x + g", d, family=F.Gamma(LOG), var_weights=d.s + 1),
    "Logit": lambda d: smf.logit("b ~ x + g", d),
    "Probit": lambda d: smf.probit("b ~ x + g", d),
    "Poisson": lambda d: smf.poisson("k ~ x + g", d, offset=np.log(d.t)),
    "NegativeBinomial": lambda d: smf.negativebinomial("k ~ x + g", d),
    "MNLogit": lambda d: smf.mnlogit("I(k % 3) ~ x + g", d),
}
COVARIANCES = {
    "default": {},
    "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": frame().unit}, "use_t": True},
    "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}, "use_t": False},
    "HC0": {"cov_type": "HC0", "use_t": False},
}
LIKELIHOODS = ["Logit", "Probit", "Poisson", "NegativeBinomial"]
GLMS = [name for name in MODELS if name.startswith("GLM")]
ERRORS = "bse|cov_params|conf_int|[tp]values|.*_test.*|get_(margeff|prediction|influence).*"
# Each row of the docs' table, by its first cell: the attributes that it excuses, and where.
DIFFERENCES = {
    "`fittedvalues`": ("fittedvalues", LIKELIHOODS),
    "`resid_response`": ("resid_response", ["GLM, trials"]),
    "`bse`, and all that follows from it": (ERRORS, ["Probit", "NegativeBinomial", "GLM, Gamma"]),
    "`freq_weights`": (f"nobs|{ERRORS}", ["GLM, copies"]),
    "An offset or exposure": (
        r"get_(margeff|prediction|influence)\..*",
        ["GLM, Poisson", "Poisson"],
    ),
    "`get_prediction()`": (r"get_prediction\.(linpred|df|summary_frame)", GLMS + LIKELIHOODS),
    "`get_margeff().summary_frame()`": (r"get_margeff\.summary_frame", [*MODELS]),
    "`model`": (r"model\.(endog|exog)_names", ["GLM, trials", "MNLogit"]),
}
# Those that take an argument which the comparison of names does not try.
TESTED_APART = [
    "`get_margeff(count=True)`",
    '`get_margeff(method="eyex")`, `"dyex"`',
    '`"HC1"` to `"HC3"`',
    "`use_t`",
    "Under a `cov_type`",
]
UNDER_COV_TYPE = (
    r"get_influence\.(dfbetas|cooks_distance|summary_frame)|get_margeff\.(conf_int|pvalues)"
    r"|get_prediction\.(df|conf_int|summary_frame)"
)
# A summary has its own layout, a family is statsmodels' own object, and nesting takes two fits.
NOT_VALUES = {"summary", "family", "compare_f_test"}


def fits(name, **options):
    """Return our fit at eps=0, and theirs, run to convergence."""
    model, tight = MODELS[name](frame()), {"disp": 0}
    if name in GLMS or "LS" in name:
        tight = {"tol": 1e-13}
    elif name == "NegativeBinomial":
        tight |= {"method": "newton", "start_params": model.fit(disp=0).params}
    return rm.RobustModel(model, 0).fit(**options), model.fit(**tight, **options)


def value(owner, name):
    found = getattr(owner, name)
    if name in ("t_test", "f_test", "wald_test"):
        return found(np.eye(np.size(owner.params))[1:3])
    if name == "t_test_pairwise":
        return found("g").result_frame
    return found() if callable(found) and name != "dist" else found


def shared_values(ours, theirs, prefix=""):
    """Yield the path and both values of each shared name, and of those of what it returns."""
    # In this order statsmodels' fvalue comes before the f_pvalue that it sets.
    for name in sorted(set(dir(ours)) & set(dir(theirs)) - NOT_VALUES, reverse=True):
        if name.startswith("_"):
            continue
        try:
            expected = value(theirs, name)
        except Exception:  # statsmodels has the name, but no value for this model.
            continue
        found = value(ours, name)
        is_data = isinstance(found, pd.DataFrame | pd.Series | np.ndarray | tuple | np.number)
        if is_data or isinstance(found, str | int | float) or prefix:
            yield prefix + name, found, expected
        else:
            yield from shared_values(found, expected, f"{name}.")


def agree(found, expected):
    if isinstance(found, tuple):
        return all(map(agree, found, expected))
    if isinstance(found, pd.DataFrame | pd.Series) and isinstance(expected, type(found)):
        if not found.index.equals(expected.index):
            return False
        if found.ndim == 2:  # Ours may have further columns.
            return all(name in found and agree(found[name], expected[name]) for name in expected)
    try:
        found, expected = (np.squeeze(np.asarray(each, float)) for each in (found, expected))
    except (TypeError, ValueError):
        return np.array_equal(found, expected)
    known = ~np.isnan(expected)
    return found.shape == expected.shape and np.allclose(found[known], expected[known], 1e-4, 1e-6)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("name", MODELS)
def test_a_shared_name_has_the_same_value_or_a_row_in_the_docs(name, covariance):
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = fits(name, **COVARIANCES[covariance])
        compared = {path: agree(*values) for path, *values in shared_values(ours, theirs)}
    differing = {path for path, same in compared.items() if not same}
    for pattern, models in DIFFERENCES.values():
        differing -= {path for path in differing if name in models and re.fullmatch(pattern, path)}
    if covariance != "default":
        differing = {path for path in differing if not re.fullmatch(UNDER_COV_TYPE, path)}
    assert len(compared) > 40 and not differing


def test_the_docs_list_exactly_these_differences():
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
    table = page.partition("## Where a name differs from statsmodels'")[2]
    assert set(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[2:]) == {
        *DIFFERENCES,
        *TESTED_APART,
    }


def test_the_differences_are_as_the_docs_state_them():
    data = frame()
    ours, theirs = fits("Logit")
    assert_allclose(ours.predict(which="linear"), theirs.fittedvalues, atol=1e-6)
    ours, theirs = fits("GLM, trials")
    assert_allclose(10 * ours.resid_response, theirs.resid_response, atol=1e-6)

    probit = F.Binomial(F.links.Probit())
    expected = smf.glm("b ~ x + g", data, family=probit).fit(tol=1e-13)
    assert_allclose(fits("Probit")[0].bse, expected.bse, rtol=1e-5)
    ours, theirs = fits("GLM, Gamma")
    assert_allclose(ours.bse, theirs.bse, rtol=1e-5)
    moves = theirs.model.score_obs(theirs.params) @ theirs.cov_params().to_numpy()
    assert_allclose(fits("GLM, Gamma", cov_type="HC0")[0].cov_params(), moves.T @ moves, rtol=1e-4)
    expected = theirs.get_hat_matrix_diag(observed=False)
    assert_allclose(ours.get_influence().hat_matrix_diag, expected, rtol=1e-4)
    ours, theirs = fits("NegativeBinomial")
    assert_allclose(ours.bse, theirs.bse, rtol=0.1)

    (white, theirs), (hc3, _) = (fits("Logit", cov_type=kind) for kind in ("HC0", "HC3"))
    assert (hc3.bse > white.bse).all() and white.use_t and not theirs.use_t

    ours, theirs = fits("GLM, Poisson")
    expected = theirs.get_prediction(data, exposure=data.t.to_numpy()).summary_frame()
    assert_allclose(ours.get_prediction().summary_frame().iloc[:, :4], expected, rtol=1e-5)
    assert ours.get_margeff().margeff[-1] == pytest.approx(ours.params["x"] * data.k.mean())

    copies = data.loc[data.index.repeat(data.s + 1)]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": copies.unit}}
    expected = smf.glm("k ~ x + g", copies, family=F.Poisson()).fit(**options)
    ours = rm.RobustModel(MODELS["GLM, copies"](data), 0).fit(**COVARIANCES["cluster"])
    assert ours.nobs == expected.nobs
    assert_allclose(ours.bse, expected.bse, rtol=1e-5)


@pytest.mark.parametrize("which", ["mean", "linear"])
@pytest.mark.parametrize("name", ["Logit", "GLM, binary", "GLM, trials"])
def test_a_prediction_of_one_thing_is_that_of_statsmodels(name, which):
    ours, theirs = (each.get_prediction(frame()[:9], which=which) for each in fits(name))
    pd.testing.assert_frame_equal(ours.summary_frame(0.1), theirs.summary_frame(0.1), rtol=1e-4)
    assert_allclose([ours.predicted, ours.se], [theirs.predicted, theirs.se], rtol=1e-4)
