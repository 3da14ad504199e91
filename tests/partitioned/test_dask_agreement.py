"""A fit on Dask is the fit in memory, whatever the family, the formula and the partitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from partitioned_samples import ROWS, Counted, both, linear
from scipy.special import expit

import robustmodels as rm

F = sm.families
FAMILIES = {
    "Poisson": (F.Poisson(), lambda mean, rng: rng.poisson(mean)),
    "negative binomial": (
        F.NegativeBinomial(alpha=0.5),
        lambda mean, rng: rng.negative_binomial(2, 2 / (2 + mean)),
    ),
    "Gamma": (F.Gamma(F.links.Log()), lambda mean, rng: rng.gamma(4, mean / 4)),
    "inverse Gaussian": (F.InverseGaussian(F.links.Log()), lambda mean, rng: rng.wald(mean, 30)),
    "Tweedie": (F.Tweedie(var_power=1.5), lambda mean, rng: rng.gamma(rng.poisson(mean / 4), 4)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_families_with_exposure(name):
    (frame, rng), (family, draw) = linear(), FAMILIES[name]
    frame["years"] = rng.uniform(0.5, 2, ROWS)
    frame["y"] = draw(np.exp(frame.eta) * frame.years, rng) * np.where(frame.bad, 30, 1)
    memory, lazy = both("y ~ a + b", frame, family=family, exposure="years")
    assert lazy.rsquared == pytest.approx(memory.rsquared, abs=1e-3)
    assert lazy.scale * lazy.dispersion == pytest.approx(memory.scale * memory.dispersion, rel=1e-3)


@pytest.mark.parametrize("flips", ["none", "even", "surest"])
def test_labels(flips):
    frame, rng = linear()
    wrong = {"none": False, "even": frame.bad, "surest": frame.eta > frame.eta.quantile(0.97)}
    events = (rng.random(ROWS) < expit(7 * (frame.eta - 1))) ^ wrong[flips]
    frame["y"] = np.where(events, "yes", "no")
    memory, lazy = both("y ~ a + b", frame, family=F.Binomial())
    assert (memory.contamination > 0.02) == (flips != "none")
    np.testing.assert_allclose(lazy.weights.compute(), memory.weights, atol=0.02)


def test_trials_where_a_partition_holds_only_zeros_and_ones():
    frame, rng = linear()
    trials = np.where(np.arange(ROWS) < ROWS // 3, 1, rng.integers(0, 30, ROWS))
    frame["won"] = np.where(frame.bad, trials, rng.binomial(trials, expit(frame.eta - 2)))
    frame["lost"] = trials - frame.won
    both("won + lost ~ a + b", frame, family=F.Binomial())


@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset"])
def test_options_for_each_row(option):
    frame, rng = linear()
    frame["w"] = rng.integers(0, 4, ROWS)
    both("y ~ a + b", frame, **{option: "w"})


def test_the_partitions_do_not_matter():
    frame = linear()[0].sort_values("y")  # The last partition holds the errors.
    cuts = [0, 1, 1, 7, *range(5000, 55_000, 7000), 57_500, ROWS]
    first = both("y ~ a + b", frame, cuts)[1]
    second = rm.RobustModel.from_formula("y ~ a + b", Counted(frame, []).frame).fit()
    np.testing.assert_allclose(first.params, second.params, rtol=1e-8)


def test_levels_that_one_partition_holds():
    frame, rng = linear()
    frame["g"] = rng.choice(["m", "n"], ROWS)
    frame.loc[ROWS - 6 :, ["g", "y"]] = "a rare one", 50.0
    frame.loc[ROWS - 6 :, "y"] += frame.eta[-6:] + [0.3, -0.8, 1.0, 0.1, -0.4, 40]
    frame.loc[100, "g"] = "single"
    memory, lazy = both("y ~ a + b + C(g, Treatment('m'))", frame)
    weights = lazy.weights.compute()
    assert list(weights.iloc[-6:]) == [1, 1, 1, 1, 1, 0]
    np.testing.assert_allclose(weights, memory.weights, atol=0.02)


def test_centres_and_knots_come_from_all_the_rows():
    frame, rng = linear()
    frame["age"], frame["c"] = rng.integers(18, 90, ROWS), rng.lognormal(size=ROWS)
    frame["y"] += np.sin(frame.a) + frame.age / 30
    formula = "y ~ bs(a, df=5) + bs(age, df=4) + center(b) + standardize(np.log(c), ddof=1)"
    memory, lazy = both(formula, frame.sort_values("a"))
    np.testing.assert_allclose(lazy.predict(frame[:50]), memory.predict(frame[:50]), atol=1e-3)


def test_gaps_and_dtypes():
    frame, rng = linear()
    frame["g"] = pd.Categorical(rng.choice(["low", "high"], ROWS), ["unused", "low", "high"])
    frame["k"] = pd.array(rng.integers(0, 5, ROWS), "Int64")
    frame.loc[: ROWS // 3 - 1, "b"] = np.nan  # A whole partition.
    frame.loc[::50, "k"] = pd.NA
    frame.index = [f"row {number % 50_000}" for number in range(ROWS)]
    memory, lazy = both("y ~ np.log(a + 3) + b + g + k", frame)
    assert lazy.summary().facts["Rows dropped"] == memory.summary().facts["Rows dropped"]
    assert list(lazy.resid.compute().index) == list(memory.resid.index)


def test_gross_covariates_that_the_pilot_misses():
    frame = linear()[0]
    frame.loc[[11, 40_001], "a"] = 9999
    lazy = both("y ~ a + b", frame)[1]
    assert lazy.params["a"] == pytest.approx(0.4, abs=0.02)


def test_the_ordinary_fit_is_statsmodels():
    frame = linear()[0]
    lazy = rm.RobustModel.from_formula("y ~ a + b", Counted(frame).frame).fit().classical
    expected = smf.ols("y ~ a + b", frame).fit()
    assert np.abs((lazy.params - expected.params) / expected.bse).max() < 0.01
    np.testing.assert_allclose(lazy.bse, expected.bse, rtol=1e-3)


def test_warnings_are_those_of_memory():
    frame = linear()[0].assign(twice=lambda rows: 2 * rows.a)
    with pytest.warns(rm.EstimabilityWarning, match="twice") as caught:
        both("y ~ a + twice", frame)
    assert len(caught) == 2


def test_a_long_first_step_needs_no_further_pass_unless_for_clusters(monkeypatch):
    monkeypatch.setattr("robustmodels.partitioned.passes.NEAR", 0.5)  # As if the rows were many.
    frame = linear()[0].assign(firm=np.arange(ROWS) % 4)
    assert both("y ~ a + b", frame)[1].passes == 4
    fit = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    assert both("y ~ a + b", frame, fit=fit)[1].passes == 5


def test_ties_and_a_ceiling():
    frame, rng = linear()
    frame["y"] = np.where(rng.random(ROWS) < 0.3, 0, frame.y.clip(upper=6.5))
    memory, lazy = both("y ~ a + b", frame)
    assert memory.contamination > 0.01
    assert np.abs(lazy.weights.compute() - memory.weights).mean() < 1e-3


def test_a_sample_too_small_to_converge_says_so(monkeypatch):
    monkeypatch.setattr("robustmodels.partitioned.sample.LEAST_SUPPORT", 0)
    monkeypatch.setattr("robustmodels.partitioned.sample.SAMPLE_ROWS", 300)
    frame, rng = linear()
    frame["g"] = rng.integers(0, 30, ROWS)
    with pytest.warns(rm.ConvergenceWarning, match="passes"):
        lazy = rm.RobustModel.from_formula("y ~ a + C(g)", Counted(frame).frame).fit()
    assert not lazy.converged


@pytest.mark.parametrize(
    "groups, options",
    [("firm", {}), (["pair", "year"], {}), ("year", {"use_correction": False})],
)
def test_clustered_errors(groups, options):
    frame, rng = linear()
    frame["firm"] = rng.choice(40, ROWS, p=(sizes := 0.8 ** np.arange(40)) / sizes.sum())
    frame["pair"], frame["year"] = np.arange(ROWS) % 29_000, rng.choice(list("abcdefgh"), ROWS)
    frame["y"] += rng.normal(0, 0.3, 40)[frame.firm]
    fit = {"cov_type": "cluster", "cov_kwds": {"groups": groups, **options}}
    memory, lazy = both("y ~ a + b", frame, fit=fit)
    assert lazy.settings.covariance.nclusters == memory.settings.covariance.nclusters
    widths = [np.diff(each.conf_int()) for each in (lazy, memory)]
    np.testing.assert_allclose(*widths, rtol=0.02)


def test_clustered_errors_of_labels_and_of_the_ordinary_fit():
    frame, rng = linear()
    frame["firm"], frame["count"] = rng.integers(0, 300, ROWS), rng.integers(1, 4, ROWS)
    frame["y"] = 1 * ((rng.random(ROWS) < expit(7 * (frame.eta - 1))) ^ frame.bad)
    fit = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    for eps in (0.2, 0):
        both("y ~ a + b", frame, fit=fit, family=F.Binomial(), freq_weights="count", eps=eps)


def test_small_data_is_fitted_exactly():
    frame = sm.datasets.statecrime.load_pandas().data.assign(half=np.arange(51) // 2)
    fit = {"cov_type": "cluster", "cov_kwds": {"groups": "half"}}
    memory, lazy = both("murder ~ center(poverty) + single", frame, fit=fit)
    np.testing.assert_allclose(lazy.cov_params(), memory.cov_params())
    np.testing.assert_allclose(lazy.weights.compute(), memory.weights)
    assert lazy.summary().notes == memory.summary().notes
