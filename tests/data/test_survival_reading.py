"""Reading a Surv formula and a PHReg."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import robustmodels as rm

FORMULA = "Surv(entry, time, event) ~ x + kind + strata(site)"


@pytest.fixture
def frame(rng):
    time = rng.exponential(size=120)
    columns = {"time": time, "entry": time * rng.random(120) / 2, "x": rng.normal(size=120)}
    columns |= {"event": rng.binomial(1, 0.7, 120), "dose": rng.random(120)}
    return pd.DataFrame(
        columns | {"kind": rng.choice(list("abc"), 120), "site": rng.choice(["n", "s"], 120)}
    )


def fit(frame, formula=FORMULA, **options):
    return rm.RobustModel.from_formula(formula, frame, 0, **options).fit()


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(event=f["event"] == 1),
        lambda f: f.assign(event=f["event"] + 1),
        lambda f: f.assign(event=(f["event"] == 1).astype("boolean")),
        lambda f: f.assign(site=f["site"].astype(pd.CategoricalDtype(["w", "s", "n"]))),
        lambda f: f.convert_dtypes(),
        lambda f: f.set_axis(["same"] * len(f)),
        lambda f: f.to_dict("list"),
    ],
)
def test_any_coding_gives_the_same_fit(frame, change):
    assert_allclose(fit(change(frame)).params, fit(frame).params)


def test_expressions_awkward_names_and_the_callers_variables(frame):
    renamed = frame.rename(columns={"time": "days alive"}).assign(
        fate=np.where(frame["event"], "d", "a")
    )
    start = frame["entry"].to_numpy()  # noqa: F841
    formula = "Surv(7 * start, 7 * `days alive`, fate == 'd') ~ strata(site == 'n') + x + kind"
    results = rm.RobustModel.from_formula(formula, renamed, 0).fit()
    assert_allclose(results.params, fit(frame).params)


def test_a_time_alone_has_no_censoring(frame):
    whole = fit(frame.assign(event=1), "Surv(time, event) ~ x")
    assert_allclose(fit(frame, "Surv(time) ~ x").params, whole.params)


@pytest.mark.parametrize("column", ["entry", "time", "event", "x", "site"])
def test_a_missing_value_drops_its_row(frame, column):
    frame["event"], frame.loc[:4, "kind"] = frame["event"] == 1, "only here"
    gappy = frame.assign(**{column: frame[column].mask(frame.index < 5)})
    results = fit(gappy)
    assert_allclose(results.params, fit(frame[5:]).params)
    assert results.weights.index.equals(frame.index[5:])
    with pytest.raises(ValueError, match=f"{column}' is missing at row 0"):
        fit(gappy, missing="raise")


def test_a_formula_and_phreg_agree(frame):
    frame.loc[3, "x"] = np.nan
    options = {"status": "event", "entry": "entry", "strata": "site", "offset": "dose"}
    model = sm.PHReg.from_formula("time ~ x + kind", frame, ties="efron", **options)
    wrapped, direct = rm.RobustModel(model, 0).fit(), fit(frame, offset="dose")
    assert wrapped.params.index.tolist() == model.exog_names
    pd.testing.assert_series_equal(wrapped.params.sort_index(), direct.params.sort_index())
    assert wrapped.wald_test_terms().table["df_constraint"].to_dict() == {"kind": 2, "x": 1}
    new, asked = frame[:6], {"which": "survival", "time": 0.5}
    predicted = wrapped.predict(new, strata="site", offset="dose", **asked)
    pd.testing.assert_series_equal(predicted, direct.predict(new, **asked))


def test_a_subset(frame):
    chosen = frame["dose"] > 0.3
    assert_allclose(fit(frame, subset=chosen).params, fit(frame[chosen]).params)


def test_results_outlast_a_change_to_the_users_arrays(frame):
    time, exog = frame["time"].to_numpy(copy=True), frame[["x", "dose"]].to_numpy(copy=True)
    results = rm.RobustModel(sm.PHReg(time, exog)).fit()
    before = results.predict(which="survival"), results.predict()
    time[:], exog[:] = 1, 0
    assert_allclose((results.predict(which="survival"), results.predict()), before)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("time", -1.0, "the time 'time' is negative at row 7"),
        ("time", np.inf, "infinite at row 7"),
        ("entry", -1.0, "the entry time is negative at row 7"),
        ("entry", 99.0, "the entry time is not before the exit time 'time' at row 7"),
        ("event", 2, "the event 'event' must be 0 or 1.* holds 0.0, 1.0, 2.0; .* event == 1"),
    ],
)
def test_an_impossible_value_is_named(frame, column, value, message):
    frame.loc[7, column] = value
    with pytest.raises(ValueError, match=message):
        fit(frame)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, event > 5) ~ x", {}, "there are no events"),
        ("Surv(time, kind) ~ x", {}, "the event 'kind' must be"),
        ("Surv(kind, event) ~ x", {}, "must hold real numbers"),
        ("Surv(time, time, event) ~ x", {}, "not before the exit"),
        ("Surv(time, died) ~ x", {}, "'died' is not defined"),
        ("Surv(time, event) ~ strata(site)", {}, "at least one covariate"),
        ("Surv(time, event) ~ x * strata(site)", {}, "a term of its own"),
        ("Surv(time, event) ~ strata(site):C(kind)", {}, "a term of its own"),
        ("Surv(time, event) ~ x + cluster(site)", {}, 'cov_type="cluster"'),
        ("Surv(time, event, type='left') ~ x", {}, "without naming"),
        ("Surv() ~ x", {}, "write 'Surv"),
        (FORMULA, {"ties": "exact"}, "ties must be"),
        (FORMULA, {"weights": "dose"}, "weights does not apply"),
        (FORMULA, {"backend": "statsmodels"}, "backend="),
    ],
)
def test_a_mistaken_model_is_named(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, formula, **options)


def test_phreg_refuses_a_status_that_r_reads_the_other_way(frame):
    with pytest.raises(ValueError, match="must be 0 or 1, False or True, but holds 1, 2"):
        rm.RobustModel(sm.PHReg(frame["time"], frame[["x"]], frame["event"] + 1))
