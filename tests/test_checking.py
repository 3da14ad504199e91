"""The eps path, the summary's checks and the methods paragraph."""

import pickle
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import fisher_exact

import robustmodels as rm
from robustmodels.calibration import residuals
from robustmodels.results.checks.bunching import _likeliest
from robustmodels.results.checks.notes import classical_params

FAMILIES = {"y": None, "count": sm.families.Poisson(), "label": sm.families.Binomial()}


def frame(n=300, share=0.08, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(size=n)})
    data["site"], data["bad"] = rng.choice(list("abcd"), n), rng.random(n) < share
    data["y"] = 1 + data.x + rng.normal(size=n) + 9 * data.bad
    data["count"] = rng.poisson(np.exp(1 + data.x / 2)) + 40 * data.bad
    data["label"] = 1 * ((rng.logistic(size=n) < 4 * data.x) ^ data.bad)
    return data.set_axis([f"row {i}" for i in range(n)])


def fit(
    data, response="y", eps=0.2, terms="x + z + site", weighting="entropy", labels="auto", **options
):
    family = {"family": FAMILIES[response]} if FAMILIES[response] else {}
    formula = f"{response} ~ {terms}"
    return rm.RobustModel.from_formula(
        formula, data, eps, weighting=weighting, labels=labels, **family
    ).fit(**options)


def power(x, exponent):
    return x**exponent


def note(results, word):
    return " ".join(text for text in results.summary().notes if word in text)


@pytest.mark.parametrize("response", FAMILIES)
@pytest.mark.parametrize("n", [300, 6000])
def test_each_row_of_the_path_is_a_separate_fit(response, n):
    data = frame(n)
    path = fit(data, response).eps_path()
    assert path.params.index.tolist() == pytest.approx(np.arange(10) / 20)
    for eps in (0, 0.15, 0.3, 0.45):
        apart = fit(data, response, eps)
        assert ((path.params.loc[eps] - apart.params).abs() < 0.1 * apart.bse).all()
        ends = path.table.loc[eps, ["conf_low", "conf_high"]].to_numpy()
        assert (0.15 * apart.bse.to_numpy() > np.abs(ends - apart.conf_int().to_numpy()).T).all()
        assert len(path.outliers[eps].symmetric_difference(apart.outliers.index)) <= n / 500


@pytest.mark.parametrize("seed", range(4))
def test_path_shows_a_conclusion_that_depends_on_eps(seed):
    data = frame(400, 0, seed)
    # Nearly a third of the rows follow a steep slope in z, and only a wide budget sets them aside.
    second = np.arange(400) < 120
    data["y"] += np.where(second, 4 + 20 * data.z, -data.z)
    path = fit(data, eps=0.4, terms="x + z").eps_path()
    assert path.table.loc[(0.05, "z"), "conf_low"] > 0 > path.table.loc[(0.35, "z"), "conf_low"]
    assert "z" in path.sensitive
    assert "depends on eps" in str(path)


def test_path_marks_a_budget_that_is_exceeded_and_does_not_warn():
    path = fit(frame()).eps_path([0.3, 0.02, 0.3])
    assert path.fits["over_budget"].to_dict() == {0.02: True, 0.3: False}
    assert "at eps = 0.02" in str(path)


def test_path_passes_over_all_the_rows_once_when_the_budget_has_room(monkeypatch):
    results, sizes, calibrate = fit(frame(6000, 0.02)), [], residuals.calibrate
    monkeypatch.setattr(
        residuals, "calibrate", lambda rows, *a: sizes.append(rows.nobs) or calibrate(rows, *a)
    )
    results.eps_path()
    assert sizes.count(6000) == 1 and len(sizes) <= 3


def test_path_keeps_the_other_settings():
    data = frame().assign(town=np.arange(300) // 10)
    results = fit(data, cov_type="cluster", cov_kwds={"groups": "town"})
    row = results.eps_path(0.2, alpha=0.1).table.loc[0.2]
    np.testing.assert_allclose(row["conf_high"], results.conf_int(0.1)[1], rtol=1e-3)
    literal = fit(data, calibrate=False, start="classical")
    path = literal.eps_path([0.1, 0.2])
    np.testing.assert_allclose(path.params.loc[0.2], literal.params)
    assert path.bse.isna().all(axis=None) and "interval" not in str(path)


def test_path_from_the_ordinary_covariance_gives_robust_fits_their_own():
    path = fit(frame(), eps=0, cov_type="nonrobust").eps_path([0, 0.2])
    for eps in (0, 0.2):
        np.testing.assert_allclose(path.bse.loc[eps], fit(frame(), eps=eps).bse, rtol=1e-4)


def test_path_of_problems_without_a_response():
    data = frame()[["x", "z", "y"]]
    location, covariance, pca = (
        rm.RobustModel(problem).fit()
        for problem in (rm.Location(data), rm.Covariance(data), rm.PCA(data, 1))
    )
    np.testing.assert_allclose(location.eps_path().params.loc[0.0], data.mean())
    deviations = covariance.eps_path().params["std dev: y"]
    assert deviations[0.0] == pytest.approx(data["y"].std())
    assert deviations[0.3] == pytest.approx(np.sqrt(2), rel=0.1)
    variance = pca.eps_path([0.2]).params.loc[0.2, "variance: PC1"]
    assert variance == pytest.approx(pca.explained_variance.iloc[0], rel=0.01)


def test_path_stops_where_the_rows_run_out_and_refuses_bad_input():
    results = fit(frame(5, 0), eps=0, terms="x + z")
    assert results.eps_path().fits.index.max() == 0.35
    for eps, message in [([0.45], "too few rows"), ([0.7], "eps"), ([], "eps"), ([np.nan], "eps")]:
        with pytest.raises(ValueError, match=message):
            results.eps_path(eps)
    with pytest.raises(ValueError, match="alpha"):
        results.eps_path(alpha=95)


def test_path_survives_pickling_and_escapes_html():
    data = frame().rename(columns={"x": "<b>"})
    path = pickle.loads(pickle.dumps(fit(data, terms="Q('<b>')").eps_path([0.1])))
    assert "&lt;b&gt;" in path._repr_html_() and "<b>" not in path._repr_html_()


def test_disagreement_names_the_terms_that_least_squares_moves():
    data = frame(share=0)
    data.loc[data.index[data.site == "b"][:8], "y"] += 9
    results = fit(data)
    gaps = (sm.OLS.from_formula("y ~ x + z + site", data).fit().params - results.params).abs()
    text = note(results, "disagrees")
    assert "'site'" in text
    for term in ("Intercept", "x", "z"):
        assert (repr(term) in text) == (gaps[term] > results.bse[term])


@pytest.mark.parametrize("response", FAMILIES)
def test_clean_data_gets_no_note(response):
    fits = [fit(frame(share=0, seed=seed), response) for seed in range(15)]
    assert not any(note(results, "disagrees") + note(results, "bunch") for results in fits)


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson, sm.NegativeBinomial])
def test_the_note_compares_with_the_classical_fit(model):
    data = frame(12_000)
    model = model.from_formula("count ~ x + z", data)
    results = rm.RobustModel(model, 0.3).fit()
    gaps = (
        classical_params(results.problem, results.fit_) - results.classical.params
    ) / results.bse
    assert gaps[["Intercept", "x", "z"]].abs().max() < 0.25


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_bunch_in_a_level_is_named_and_counted(dtype):
    data = frame(share=0).astype({"site": dtype})
    data.loc[data.index[data.site == "c"][:15], "y"] += 9
    assert f"site is c: 15 of {(data.site == 'c').sum()} rows" in note(fit(data), "bunch")


def test_missing_bend_shows_as_a_bunch_in_a_range():
    data = frame(400, 0)
    data["y"] += 100 * (data.z - 0.85).clip(0)
    text = note(fit(data), "bunch")
    assert "where z is from 0.8" in text or "where z is from 0.9" in text


def test_one_site_that_flips_its_labels_is_found():
    data = frame(3000, 0)
    data["label"] ^= (data.site == "d") & (data.z < 0.3)
    assert "site is d" in note(fit(data, "label", terms="x + site", labels="noisy"), "bunch")


@pytest.mark.parametrize("response", FAMILIES)
def test_random_outliers_rarely_bunch(response):
    assert sum(bool(note(fit(frame(seed=s), response), "bunch")) for s in range(40)) <= 1


def test_bunch_has_fishers_p_value_times_the_sets_tried():
    values = np.array(list("a" * 8 + "bc" + "a" * 10 + "b" * 40 + "c" * 40), dtype=object)
    bunch = _likeliest("g", values, 10, np.ones(2), True)
    assert bunch.low == "a"
    assert bunch.p_value == pytest.approx(3 * fisher_exact([[8, 2], [10, 80]], "greater").pvalue)


@pytest.mark.parametrize(
    ("sign", "side", "bias"), [(1, "above", "understates"), (-1, "below", "overstates")]
)
def test_rejected_rows_on_one_side_are_described(sign, side, bias):
    data = frame()
    data["y"] = 100 + data.x + np.random.default_rng(1).uniform(-1, 1, 300) + sign * 50 * data.bad
    share = data.y[data.bad].sum() / data.y.sum()
    assert note(fit(data), "one side") == (
        f"The down-weighted rows lie on one side, {side} the fit, and hold {share:.1%} of the "
        f"response's total. If such values are real, the fit {bias} the mean."
    )


def test_share_of_the_total_is_given_for_both_sides_and_never_for_a_signed_response():
    data = frame()
    data["y"] += 100 + data.bad * np.where(data.z < 0.5, -90, 5000)
    share = data.y[data.bad].sum() / data.y.sum()
    assert note(fit(data), "total") == (
        f"The down-weighted rows hold {share:.1%} of the response's total."
    )
    assert not note(fit(data.assign(y=data.y - 100)), "total")


@pytest.mark.parametrize("seed", range(8))
def test_named_rows_are_those_whose_deletion_moves_a_coefficient(seed):
    data = frame(40, 0, seed)
    data.loc["row 0", "x"] = 4.0
    data.loc["row 0", "y"] = 5 + seed / 2
    results = fit(data, terms="x")
    kept = data.drop(results.outliers.index)
    dfbetas = sm.OLS.from_formula("y ~ x", kept).fit().get_influence().dfbetas
    for label, move in zip(kept.index, np.abs(dfbetas).max(axis=1), strict=True):
        # The note's errors are a sandwich's, so a row near the line may fall on either side.
        if not 0.7 < move < 1.4:
            assert (repr(label) in note(results, "alone moves")) == (move > 1)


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
