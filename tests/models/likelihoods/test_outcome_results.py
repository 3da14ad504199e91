"""What a fit of ratings, shares or counts predicts and reports."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from outcome_samples import MODELS, VARIANTS, ZIP, fit, main, second, spoiled, table
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime

import robustmodels as rm


@pytest.mark.parametrize("name", VARIANTS)
def test_every_prediction_is_that_of_statsmodels(name):
    results, model = fit(name, table(), 0), VARIANTS[name](table())
    if "hurdle" in name:  # Its own fit would count each part's dispersion, for `predict`.
        model.k_extra1, model.k_extra2 = int("zeros" in name), int(name == "hurdle")
    for which in results.problem.model.predictions:
        if which == "prob" and results.problem.data.log_exposure is not None:
            continue  # statsmodels mistakes the exposure here.
        theirs = model.predict(results.params.to_numpy(), which=which)
        assert_allclose(results.predict(which=which), theirs, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "which"), [("ordered logit", "prob"), ("beta", "precision"), ("zinb", "prob-zero")]
)
def test_predictions_have_the_errors_of_the_delta_method(name, which):
    results, model = fit(name, table()), MODELS[name](table())
    slopes = approx_fprime(
        results.params.to_numpy(), lambda b: model.predict(b, which=which).ravel(), centered=True
    )
    frame = results.get_prediction(which=which).summary_frame()
    expected = np.sqrt(np.vecdot(slopes @ results.cov_params().to_numpy(), slopes))
    assert_allclose(frame.se, expected, rtol=1e-4)
    assert_allclose(frame.predicted, np.ravel(results.predict(which=which)))
    assert ((frame.ci_lower > 0) & (frame.ci_lower < frame.predicted)).all()


def test_new_rows_bring_their_exposure_and_second_design():
    d = table()
    results, new = fit("zip", d), d[:5]
    expected = results.predict()[:5]
    assert_allclose(results.predict(new, exposure="years"), expected)
    arrays = {"exposure": new.years.to_numpy(), "exog_infl": second(new).to_numpy()}
    assert_allclose(results.predict(main(new).to_numpy(), **arrays), expected)
    table_ = results.predict(new, exposure=2, which="prob", y_values=range(200))
    assert_allclose(table_ @ table_.columns, results.predict(new, exposure=2))
    assert results.predict(new.assign(b=np.nan), exposure=1).isna().all()
    for exog, options, message in [
        (new, {}, "need one: pass exposure="),
        (main(new), {"exposure": 1}, "need exog_infl="),
        (new, {"exposure": 1, "exog_infl": second(new.assign(a=0))}, "'a' is in both"),
        (new, {"exposure": 1, "exog_infl": second(d)}, "400 rows, but exog has 5"),
        (new, {"exog_precision": new}, "exog_precision does not apply"),
        (None, {"offset": 1}, "offset describes new rows"),
        (None, {"which": "precision"}, "which must be one of"),
        (None, {"y_values": [1]}, "y_values applies only"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.predict(exog, **options)


def survey():
    d = spoiled(table(), 12, a=999).assign(site=np.resize(["n", "s", "w"], 400))
    words = ["bad", "poor", "fair", "good", "great"]
    d["view"] = pd.Categorical.from_codes(d.rating - 1, words, ordered=True)
    d.loc["r50", "b"] = np.nan
    return d


FORMULAS = {
    "ordered": lambda d: OrderedModel.from_formula("view ~ a + center(b) + site", d.dropna()),
    "numbered": lambda d: OrderedModel.from_formula("rating ~ a + b + site", d, offset=d["shift"]),
    "beta": lambda d: BetaModel.from_formula("share ~ a + b + site", d.dropna(), "~ site"),
    "zip": lambda d: ZIP.from_formula("events ~ a + b + site", d.dropna()),
    "hurdle": lambda d: HurdleCountModel.from_formula("events ~ a + b + site", d),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_encodes_new_rows_and_survives_pickling(name):
    d, extra = survey(), {"offset": "shift"} if name == "numbered" else {}
    results = pickle.loads(pickle.dumps(rm.RobustModel(FORMULAS[name](d)).fit()))
    assert results.nobs == 399 and set(d.index[:12]) <= set(results.outliers.index)
    assert_allclose(results.predict(d[20:22], **extra), results.predict()[20:22])
    assert results.wald_test_terms().table.df_constraint["site"] == 2
    weights = results.weights_for(d, **extra)
    assert np.isnan(weights["r50"]) and (weights[:12] == 0).all() and weights[12:].mean() > 0.98


def test_ratings_are_reported_by_their_labels():
    d = survey()
    results = rm.RobustModel(FORMULAS["ordered"](d)).fit()
    assert list(results.predict(d[20:22])) == list(d.view.cat.categories)
    assert (results.outliers.observed == d.view[results.outliers.index]).all()
    frame = results.get_prediction(d[20:22]).summary_frame()
    assert frame.predicted["r21", "good"] == pytest.approx(results.predict().good["r21"])
    assert "An unlikely rating is not" in str(results.summary())
    assert "tails" not in str(results.summary()) + results.methods_paragraph()


def test_a_new_count_is_weighed():
    d = table()
    results, new = fit("hurdle", d), main(d)[:2]
    assert results.weights_for(new, [2, 5000]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="zero or positive; got -1"):
        results.weights_for(new, [2, -1])


@pytest.mark.parametrize("name", MODELS)
def test_results_report_as_any_other(name):
    d = spoiled(table(), 16, a=999)
    results = fit(name, d, cov_type="cluster", cov_kwds={"groups": np.arange(400) % 40})
    text = " ".join(str(results.summary()).split())
    assert f"Model: {type(MODELS[name](d)).__name__}" in text and "disagrees" in text
    assert_allclose(results.bse, fit(name, d).bse, rtol=0.45)
    assert_allclose(results.eps_path([0.1]).params.loc[0.1], results.params, atol=0.02)
    assert (results.classical.weights == 1).all() and results.raw.bse.isna().all()
    assert results.resid[16:].mean() == pytest.approx(0, abs=0.2)


def test_the_bootstrap_agrees_with_the_sandwich():
    d = spoiled(table(), 16, a=999)
    resampled = fit("ordered logit", d, cov_type="bootstrap", cov_kwds={"reps": 30})
    assert_allclose(resampled.bse, fit("ordered logit", d).bse, rtol=0.45)


def test_the_users_data_is_neither_changed_nor_needed():
    d = table()
    y, X = d.share.to_numpy(copy=True), np.asfortranarray(main(d)).copy()
    model = BetaModel(y, X)
    results = rm.RobustModel(model).fit()
    assert (y == d.share).all() and (main(d) == X).all(axis=None)
    before, residuals = results.predict(), y - results.predict()
    X[:], y[:] = 0, 0.5
    assert_allclose([results.predict(), results.resid], [before, residuals])


@pytest.mark.parametrize(("name", "panels"), [("ordered logit", 4), ("zip", 5)])
def test_diagnostics_are_drawn(name, panels):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")
    figure = fit(name, spoiled(table(), 16, a=999)).plot_diagnostics()
    assert len(figure.axes) == panels
    assert sum(len(points.get_offsets()) for points in figure.axes[1].collections) == 400
    plt.close(figure)
