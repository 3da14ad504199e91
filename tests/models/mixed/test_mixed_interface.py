"""Declaring a mixed model, and using its results."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from mixed_samples import CROSSED, INTERCEPT, NESTED, SLOPE, fit, grouped
from numpy.testing import assert_allclose

import robustmodels as rm

FRAME = grouped(SLOPE, 30).assign(
    row=np.arange(180), one=1, name=lambda f: "s" + f["g"].astype(str)
)
FRAME.loc[(FRAME["g"] == 4) | (FRAME.index == 100), "y"] += 20


@pytest.fixture(scope="module")
def results():
    return fit(SLOPE, FRAME)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y ~ x + (1 + x || g)", "y ~ (1 | g) + x + (0 + x | g)"),
        ("y ~ x + (1 | school/g)", "y ~ x + (1 | school) + (1 | g:school)"),
        ("y ~ x + (1 | C(g)) - 1", "y ~ 0 + x + (1|`name`)"),
        ("y ~ (1 | g)", "y ~ 1 + (1 | Q('g'))"),
    ],
)
def test_spellings_agree(first, second):
    first, second = fit(first, FRAME, 0), fit(second, FRAME, 0)
    assert_allclose(first.conf_int(), second.conf_int(), rtol=1e-4)
    assert_allclose(first.cov_re, second.cov_re, rtol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.sample(frac=1, random_state=0),
        lambda f: f.assign(g=f["name"]),
        lambda f: f.assign(g=pd.Categorical(f["g"], range(99, -1, -1))),
        lambda f: f.convert_dtypes().set_axis([0] * len(f)),
        lambda f: pd.concat([f[:3].assign(g=np.nan), f, f[:2].assign(x=np.nan, g=77)]),
        lambda f: {name: column.to_numpy() for name, column in f.items()},
    ],
    ids=["order", "text", "categorical", "nullable", "missing", "dict"],
)
def test_data_as_users_have_it(results, change):
    other = fit(SLOPE, change(FRAME))
    assert_allclose(other.conf_int(), results.conf_int(), atol=1e-3)
    assert (len(other.outliers), len(other.outlying_groups)) == (1, 1)


def test_units_and_origins_do_not_matter(results):
    other = fit(SLOPE, FRAME.assign(y=1e-6 * FRAME["y"], x=1e3 * FRAME["x"] + 1e7))
    assert_allclose(other.fittedvalues, 1e-6 * results.fittedvalues, atol=1e-9)
    assert_allclose(other.pvalues["arm"], results.pvalues["arm"], rtol=1e-2)


def test_rows_that_only_a_random_term_cannot_use_are_dropped():
    formula, frame = "y ~ center(x) + (np.sqrt(z) | g)", FRAME.assign(z=FRAME["row"] % 7 - 1.0)
    assert_allclose(fit(formula, frame, 0).params, fit(formula, frame[frame["z"] >= 0], 0).params)


def test_subset_and_offset():
    labels = list(range(179, 40, -1))
    chosen = fit(SLOPE, FRAME, 0, subset=labels, offset="school")
    direct = fit(SLOPE, FRAME.assign(y=FRAME["y"] - FRAME["school"]).loc[labels], 0)
    assert_allclose(chosen.params, direct.params, atol=1e-6)
    assert_allclose(chosen.predict(FRAME), direct.predict(FRAME) + FRAME["school"], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | row)", {}, "'row' has one row per group"),
        ("y ~ x + (1 | one)", {}, "'one' has a single group"),
        ("y ~ x + (C(row % 6) | g)", {}, "more rows than its 6 random effects"),
        ("y ~ C(g) + (1 | g)", {}, "fixed effects already give each group of 'g'"),
        ("y ~ x + (1 | g) + (1 | name)", {}, "form the same groups"),
        ("y ~ x + (1 | g) + (x | g)", {}, "'Intercept' of 'g' is a combination"),
        ("y ~ x + (1 | subject)", {}, "'subject' must be a column"),
        ("y ~ x + (| g)", {}, r"as \(effects \| group\)"),
        ("x + (1 | g)", {}, "two sides"),
        (INTERCEPT, {"family": sm.families.Poisson()}, "need a linear model"),
        (INTERCEPT, {"freq_weights": "one"}, "freq_weights does not apply"),
        (INTERCEPT, {"backend": "statsmodels"}, "cannot fit a mixed model"),
        ("y ~ x + (1 | gaps)", {"missing": "raise"}, "'gaps' is missing at row 0"),
        ("y ~ x + (1 | empty)", {}, "no rows are left"),
    ],
)
def test_bad_models_are_named(formula, options, message):
    frame = FRAME.assign(gaps=FRAME["g"].mask(FRAME["row"] < 2), empty=np.nan)
    with pytest.raises(ValueError, match=message):
        rm.RobustModel.from_formula(formula, frame, **options)


def test_a_component_of_several_columns_is_refused():
    model = smf.mixedlm("y ~ x", FRAME, groups="g", vc_formula={"both": "0 + x + row"})
    with pytest.raises(ValueError, match="'both' gives a row several effects"):
        rm.RobustModel(model)


@pytest.mark.parametrize("option", [{"calibrate": False}, {"cov_type": "HC1"}])
def test_options_that_do_not_apply(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        rm.RobustModel.from_formula(INTERCEPT, FRAME).fit(**option)


def test_prediction_for_seen_unseen_and_outlying_groups(results):
    new = pd.DataFrame({"x": [2, 2, 2, 2, np.nan], "arm": 1, "g": [7, 99, np.nan, 4, 7]})
    population, own = results.params @ [1, 2, 1], results.random_effects[7] @ [1, 2]
    assert abs(own) > 0.1
    assert_allclose(results.predict(new), population + np.array([own, 0, 0, 0, np.nan]))
    assert_allclose(results.predict(new[["x", "arm"]][:4], conditional=False), population)
    with pytest.raises(ValueError, match="as text"):
        results.predict(new.assign(g="7"))


@pytest.mark.parametrize("formula", [SLOPE, NESTED, CROSSED])
def test_predicting_the_fitted_rows(formula):
    results = fit(formula, FRAME, 0)
    for conditional in (True, False):
        again = results.predict(FRAME, conditional=conditional)
        assert_allclose(again, results.predict(conditional=conditional), atol=1e-6)


def test_a_new_class_of_a_seen_school():
    results = fit(NESTED, grouped(NESTED), 0)
    expected = results.params["Intercept"] + results.random_effects["school", 2]["school"]
    assert_allclose(results.predict({"x": 0, "arm": 0, "school": 2, "g": 99}), expected)


def test_summary(results):
    summary = results.summary()
    coefficients, components, groups, rows = (table.frame for table in summary.tables)
    assert_allclose(coefficients["df"], results.df)
    assert_allclose(components["variance"], [*np.diag(results.cov_re), results.scale])
    assert (groups.index.tolist(), rows.index.tolist()) == ([4], [100])
    assert groups.loc[4, "residual"] == pytest.approx(20, abs=3)
    assert max(map(len, summary.as_text().splitlines())) <= 78
    assert "1 outlying group was left out" in results.methods_paragraph()


def test_path_and_classical(results):
    path = results.eps_path([0, 0.1, 0.3])
    assert_allclose(path.params.loc[0], fit(SLOPE, FRAME, 0).params)
    assert_allclose(path.params.loc[0], results.classical.params)
    assert_allclose(path.params.loc[0.3], results.params, atol=0.02)
    assert results.classical.outlying_groups.empty


def test_results_pickle_and_own_their_data():
    frame = FRAME.copy()
    results = fit(SLOPE, frame)
    pd.testing.assert_frame_equal(frame, FRAME)
    frame.loc[:, ["x", "y", "g"]] = 0
    stored = pickle.loads(pickle.dumps(results))
    assert_allclose(stored.predict(FRAME), results.fittedvalues, atol=1e-6)
    assert stored.outlying_groups.index.tolist() == [4]


def test_plots(results):
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    assert len(results.plot_diagnostics().axes) == 5
    assert [text.get_text() for text in results.plot_groups().axes[0].texts] == ["4"]
    results.classical.plot_qq()
    with pytest.raises(ValueError, match="no grouping 'h'"):
        results.plot_groups(grouping="h")
    plt.close("all")


def test_the_index_may_bear_the_name_of_a_grouping():
    frame = grouped()
    indexed = fit(INTERCEPT, frame.set_index("g", drop=False), 0)
    pd.testing.assert_series_equal(indexed.params, fit(INTERCEPT, frame, 0).params)
