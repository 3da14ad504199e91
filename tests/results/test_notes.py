"""The summary's notes on what the rejected rows change, and the kept ones decide."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from checked_sample import FAMILIES, fit, frame, note

import robustmodels as rm
from robustmodels.results.checks.notes import classical_params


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


def test_share_of_the_total_is_given_for_both_sides_unless_the_signs_cancel():
    data = frame()
    data["y"] += 100 + data.bad * np.where(data.z < 0.5, -90, 5000)
    share = data.y[data.bad].sum() / data.y.sum()
    assert note(fit(data), "total") == (
        f"The down-weighted rows hold {share:.1%} of the response's total."
    )
    assert not note(fit(data.assign(y=data.y - data.y.mean())), "total")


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


@pytest.mark.parametrize("seed", range(3))
def test_a_trusted_label_that_alone_moves_a_multinomial_is_named(seed):
    r = np.random.default_rng(seed)
    X = sm.add_constant(r.uniform(-2, 2, (80, 1)))
    y = (X[:, 1:] * [0, 1, 2] + r.gumbel(size=(80, 3))).argmax(axis=1)
    X[0, 1], y[0] = 3.2, 0
    results = rm.RobustModel(sm.MNLogit(y, X), labels="trusted").fit()
    moved = np.abs(sm.MNLogit(y[1:], X[1:]).fit(disp=0).params - results.params) / results.bse
    assert moved.max() > 1 and re.match("Rows? 0[, ]", note(results, "alone moves"))
