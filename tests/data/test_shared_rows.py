"""The parts of a panel or mixed formula are read on the same rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import robustmodels as rm


def fit(formula, data, **options):
    return rm.RobustModel.from_formula(formula, data, 0, **options).fit()


@pytest.mark.parametrize("formula", ["y ~ center(x) | g", "y ~ center(x) + (1 | g)"])
def test_a_subset_keeps_its_order_repeats_and_weights_when_other_rows_go(df, formula):
    df.loc["r3", "g"], df.loc["r4", "g"] = np.nan, "alone"
    labels = [*df.index[40::-1], "r7", "r7"]
    chosen = df.loc[labels]
    results = fit(formula, df, subset=labels, weights=chosen.t.to_numpy())
    expected = fit(formula, chosen, weights="t")
    assert list(results.weights.index) == list(expected.weights.index)
    assert_allclose(results.params, expected.params)


def test_a_comparison_does_not_hide_a_gap_in_an_absorbed_effect(df):
    df.loc["r3", "z"] = np.nan
    results = fit("y ~ x | I(z > 0)", df)
    assert_allclose(results.params, fit("y ~ x | I(z > 0)", df.dropna()).params)
    assert results.predict(df).isna().tolist() == df.z.isna().tolist()
    assert fit("y ~ x | I(z.fillna(1) > 0)", df).nobs == len(df)


def test_groups_labelled_by_both_text_and_numbers_are_predicted(df):
    df["g"] = ["a", 1, 2] * 20
    df["y"] += [0, 3, 6] * 20
    results = fit("y ~ x + (1 | g)", df)
    assert_allclose(results.predict(df), results.fittedvalues, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + g + np.exp(z) + k"])
def test_the_variables_outlast_a_change_to_the_users_arrays(df, formula):
    columns = {name: df[name].to_numpy(copy=True) for name in "yxzgk"}
    results = fit(formula, columns)
    for name in "xzk":
        columns[name][:] = 0
    assert_allclose(results.effects().estimate, fit(formula, df).effects().estimate)


def test_a_statistic_in_an_absorbed_effect_keeps_its_training_value(df):
    results, high = fit("y ~ x | I(z > z.median())", df), df.nlargest(6, "z")
    assert_allclose(results.predict(high), results.fittedvalues[high.index])
