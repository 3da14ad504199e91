"""Clustered, autocorrelated and White's covariances."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from panel_sample import fit, frame

import robustmodels as rm


@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [
        *[(f"HC{k}", {}) for k in range(4)],
        ("HAC", {"maxlags": 3}),
        ("hac", {"maxlags": 1, "kernel": "uniform", "use_correction": True}),
        ("cluster", {"groups": frame().firm}),
        ("cluster", {"groups": frame().firm, "use_correction": False}),
        ("cluster", {"groups": frame()[["firm", "year"]].to_numpy()}),
    ],
)
def test_covariances_of_the_ordinary_fit_are_statsmodels(cov_type, keywords):
    theirs = sm.OLS.from_formula("y ~ x", frame()).fit(
        cov_type=cov_type, cov_kwds=keywords, use_t=True
    )
    ours = fit(frame(), "y ~ x", 0, cov_type, **keywords)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-8)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-8)


def test_clustered_errors_are_the_jackknifes_on_the_clean_rows():
    data = frame(outliers=12)
    clean = data[12:]

    def without(firm):
        return sm.OLS.from_formula("y ~ x", clean[clean.firm != firm]).fit().params

    moves = np.array([without(firm) - without(None) for firm in range(24)])
    jackknife = np.sqrt(np.sum(moves**2, axis=0) * 23 / 24)
    assert_allclose(fit(data, "y ~ x", cov_type="cluster", groups="firm").bse, jackknife, rtol=0.02)


def test_groups_follow_the_rows_that_were_kept():
    data = frame(outliers=5)
    data.loc[[7, 90], "x"] = np.nan
    expected = fit(data.dropna(), cov_type="cluster", groups="firm").bse
    names = data.firm.map("firm {}".format)
    for groups in ["firm", ["firm"], data.firm[::-1], names.tolist(), data.dropna().firm.values]:
        assert_allclose(fit(data, cov_type="cluster", groups=groups).bse, expected)
    model = rm.RobustModel(sm.OLS.from_formula("y ~ x + z + g", data))
    assert_allclose(model.fit(cov_type="cluster", cov_kwds={"groups": "firm"}).bse, expected)
    both = [["firm", "year"], (data.firm, data.year), data[["firm", "year"]]]
    first, *others = (fit(data, cov_type="cluster", groups=groups).bse for groups in both)
    assert_allclose(others, [first, first])


@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [("cluster", {"groups": "firm"}), ("HAC", {"maxlags": 2}), ("HC1", {})],
)
def test_frequency_weights_are_copies(cov_type, keywords):
    data = frame(outliers=5)
    counted = fit(data, cov_type=cov_type, declared={"freq_weights": "copies"}, **keywords)
    copied = fit(data.loc[data.index.repeat(data.copies)], cov_type=cov_type, **keywords)
    assert_allclose(counted.bse, copied.bse, rtol=1e-3)


@pytest.mark.parametrize(
    ("cov_type", "keywords", "message"),
    [
        ("cluster", {"groups": np.zeros(240)}, "single cluster"),
        ("cluster", {"groups": np.arange(7)}, "one value per row"),
        ("cluster", {"groups": "plant"}, "'plant'"),
        ("cluster", {"groups": ["a", "b", np.nan] * 80}, "missing at row 2"),
        ("cluster", {"groups": ["firm", "year", "g"]}, "at most 2"),
        ("HAC", {"maxlags": -1}, "maxlags"),
        ("HAC", {"kernel": "parzen"}, "kernel"),
        ("HAC", {"lags": 2}, "maxlags"),
        ("bootstrap", {"reps": 3}, "reps"),
    ],
)
def test_bad_keywords_are_named(cov_type, keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(frame(), cov_type=cov_type, **keywords)
