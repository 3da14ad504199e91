"""Small inputs of the kinds that break robust software, each with its right answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import robustmodels as rm
from robustmodels.fitting.estimation import budget_warnings

F = sm.families
N = 100
ROW = np.arange(N)


@pytest.fixture
def line(rng):
    x, noise = rng.normal(size=N), rng.normal(size=N)
    return x, 1 + 2 * x + noise


def model(y, *columns, **options):
    return sm.GLM(y, np.column_stack([np.ones(len(y)), *columns]), **options)


def fit(y, *columns, eps=0.2, **options):
    return rm.RobustModel(model(y, *columns, **options), eps).fit()


def formula(text, family=None, **columns):
    return rm.RobustModel.from_formula(text, pd.DataFrame(columns), family=family).fit()


def rejected(results):
    return sorted(results.outliers.index)


@pytest.mark.parametrize("level", [7.25, 0.0, -1e12])
def test_constant_response(line, level):
    results = fit(np.full(N, level), line[0])
    assert_allclose(results.params, [level, 0], atol=1e-12 * max(abs(level), 1))
    assert results.scale == 0
    assert rejected(results) == []
    assert np.isnan(results.pvalues).all()
    assert "Exact fit" in str(results.summary())


@pytest.mark.parametrize("family", [F.Gaussian(), F.Gamma(F.links.Log())])
def test_exact_fit_with_outliers(line, family):
    x = line[0]
    results = fit(family.fitted(1 + 2 * x) + 50 * (ROW < 10), x, family=family)
    assert_allclose(results.params, [1, 2], rtol=1e-9)
    assert rejected(results) == list(range(10))


def test_mostly_tied_response_does_not_collapse(line, rng):
    y = np.where(ROW < 65, 0, rng.exponential(5, N))
    with pytest.warns(rm.EstimabilityWarning, match="65% of the responses are tied at 0"):
        results = fit(y, line[0])
    assert results.params[0] == pytest.approx(y.mean(), rel=0.25)


@pytest.mark.parametrize("kind", ["indicator", "rating"])
def test_coarse_response_keeps_its_rarer_values(line, kind):
    x, y = line
    y = 1.0 * (y > 4) if kind == "indicator" else np.round(3 + (y - 1) / 5)
    with pytest.warns(rm.EstimabilityWarning, match="tied"):
        results = fit(y, x)
    assert_allclose(results.params, model(y, x).fit().params, atol=0.02)


def test_tiny_sample():
    results = fit(np.array([3.1, 4.9, 7.2, 8.8, 40]), np.arange(5.0))
    assert_allclose(results.params, [3.09, 1.94], atol=0.01)
    assert rejected(results) == [4]


@pytest.mark.parametrize(
    ("y_unit", "x_unit", "x_origin"),
    [(1e12, 1, 0), (1e-12, 1, 0), (1, 1e12, 0), (1, 1e-12, 0), (1, 1, 1e9)],
)
def test_units_and_origins(line, y_unit, x_unit, x_origin):
    x, y = line[0], line[1] + 30 * (ROW < 15)
    plain, moved = fit(y, x), fit(y * y_unit, x * x_unit + x_origin)
    slope = plain.params[1] * y_unit / x_unit
    assert_allclose(moved.params, [plain.params[0] * y_unit - slope * x_origin, slope], rtol=1e-5)
    assert moved.bse[1] == pytest.approx(plain.bse[1] * y_unit / x_unit, rel=1e-5)
    assert_allclose(moved.weights, plain.weights, atol=1e-4)


@pytest.mark.parametrize("code", [-999.0, 999999999.0, 1e30, 1e200])
@pytest.mark.parametrize("column", ["x", "y"])
def test_missing_value_codes(line, code, column):
    x, y = (values.copy() for values in line)
    (x if column == "x" else y)[:3] = code
    results = fit(y, x)
    assert rejected(results) == [0, 1, 2]
    assert_allclose(results.params, model(y[3:], x[3:]).fit().params, atol=0.02)


def test_cluster_at_the_bound(line):
    x, y = line
    noise = y - 1 - 2 * x
    results = fit(np.where(ROW < 20, noise - 20, y), np.where(ROW < 20, 10 + 0.1 * noise, x))
    assert results.params[1] == pytest.approx(2, abs=0.2)
    assert rejected(results) == list(range(20))


@pytest.mark.parametrize(
    ("columns", "distance", "share"), [(5, 5, 0.1), (5, 6, 0.18), (20, 7, 0.15)]
)
def test_cluster_of_ordinary_distance(rng, columns, distance, share):
    X, bad = rng.normal(size=(1000, columns)), np.arange(1000) < 1000 * share
    X[bad] = 0.3 * X[bad] + distance / np.sqrt(columns)
    y = X.sum(axis=1) + np.where(bad, 1.5 * distance, rng.normal(size=1000))
    assert set(np.flatnonzero(bad)) <= set(rejected(fit(y, X)))


@pytest.mark.parametrize(("miss", "kept"), [(0, 1), (2.5, 0)])
def test_remote_cluster_is_judged_as_a_whole(rng, miss, kept):
    remote = np.arange(2000) < 150
    x = np.where(remote, 8, 0) + rng.normal(size=2000) * np.where(remote, 0.3, 1)
    results = fit(x + miss * remote + rng.normal(size=2000), x)
    assert results.weights[remote].mean() == pytest.approx(kept, abs=0.15)
    assert results.params[1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("size", "effect"), [(15, 3), (3, 3e5), (1, 50)])
def test_minority_group_is_kept(line, size, effect):
    x, y = line
    y = y + effect * (size > ROW)
    results = fit(y, x, size > ROW)
    assert_allclose(results.params, model(y, x, size > ROW).fit().params, atol=0.05)
    assert rejected(results) == []


@pytest.mark.parametrize("seed", range(10))
def test_rare_level_sides_with_its_majority(line, seed):
    x, y = line
    y = y + 20 * (ROW < 3)
    results = rm.RobustModel(model(y, x, ROW < 8)).fit(seed=seed)
    assert rejected(results) == [0, 1, 2]


def test_rare_levels_survive_subsampling(rng):
    level = np.r_[np.repeat(np.arange(1, 6), 5), np.zeros(30_000, int)]
    x = rng.normal(size=len(level))
    y = x + 100 * level + rng.normal(size=len(level))
    y[0:25:5] += 40
    results = formula("y ~ x + C(level)", x=x, y=y, level=level)
    assert set(range(0, 25, 5)) == {row for row in rejected(results) if row < 25}
    assert_allclose(results.params.filter(like="level"), 100 * np.arange(1, 6), atol=1.5)


@pytest.mark.parametrize("gaps", [(30, -30), (0, 30)])
def test_two_row_level_that_disagrees(line, gaps):
    x, y = line[0], line[1] + np.r_[gaps, np.zeros(N - 2)]
    with pytest.warns(rm.EstimabilityWarning, match=r"site\[T.remote\]"):
        results = formula("y ~ x + site", x=x, y=y, site=np.where(ROW < 2, "remote", "main"))
    assert results.params["x"] == pytest.approx(2, abs=0.2)
    assert np.isnan(results.bse["site[T.remote]"])


def test_aliased_column(line):
    x, y = line
    with pytest.warns(rm.EstimabilityWarning, match="triple"):
        results = formula("y ~ x + triple", x=x, y=y, triple=3 * x)
    alone = formula("y ~ x", x=x, y=y)
    assert_allclose(results.params[:2], alone.params, atol=1e-3)
    assert_allclose(results.bse[:2], alone.bse, atol=1e-3)
    assert_allclose(results.fittedvalues, alone.fittedvalues, atol=1e-3)


def test_nested_factors_name_their_aliased_levels(rng):
    town = rng.integers(0, 60, 1200)
    y = town // 3 + rng.normal(size=1200) + 25 * (np.arange(1200) < 60)
    with pytest.warns(rm.EstimabilityWarning, match="town.*and 13 more"):
        results = formula("y ~ C(region) + C(town)", y=y, town=town, region=town // 3)
    assert set(range(60)) <= set(rejected(results))
    assert np.abs(results.fittedvalues - town // 3).max() < 1


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 5,000 columns.*Penalized"):
        rm.RobustModel(sm.OLS(np.arange(3.0), np.eye(3, 5001), hasconst=False)).fit()


def test_missing_values_keep_the_labels(line):
    frame = pd.DataFrame({"x": line[0], "y": line[1]})
    frame.loc[3, "x"] = np.nan
    frame.loc[50, "y"] += 40
    results = rm.RobustModel.from_formula("y ~ x", frame).fit()
    assert results.nobs == 99
    assert rejected(results) == [50]
    assert results.predict(frame).index.equals(frame.index)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "labels"])
def test_frequency_weights_are_copies(line, rng, name):
    x, y = line
    y, family = {
        "gaussian": (y + 30 * (ROW < 10), F.Gaussian()),
        "poisson": (rng.poisson(np.exp(1 + x / 2)) + 30 * (ROW < 10), F.Poisson()),
        "labels": (1.0 * ((y > 1) ^ (ROW < 8)), F.Binomial()),
    }[name]
    counts = rng.integers(0, 4, N)
    weighted = fit(y, x, family=family, freq_weights=counts)
    copied = fit(y.repeat(counts), x.repeat(counts), family=family)
    assert_allclose((weighted.params - copied.params) / copied.bse, 0, atol=0.01)
    assert_allclose(weighted.bse, copied.bse, rtol=0.01)
    assert weighted.contamination == pytest.approx(copied.contamination, abs=1e-3)


def test_variance_weights_scale_the_residual(line, rng):
    x, precision = line[0], np.where(ROW < 15, 1e-4, 1)
    y = 1 + 2 * x + rng.normal(size=N) / np.sqrt(precision)
    y[20] += 10
    glm = model(y, x, var_weights=precision)
    results = rm.RobustModel(glm).fit()
    assert rejected(results) == [20]
    assert_allclose(rm.RobustModel(sm.WLS(y, glm.exog, precision)).fit().params, results.params)


def test_separation_in_the_data(line):
    x = line[0]
    with pytest.warns(rm.EstimabilityWarning, match="data itself shows separation"):
        results = fit(1.0 * (x > 0), x, family=F.Binomial())
    assert not results.converged
    assert_allclose(results.predict([[1, -1], [1, 1]]), [0, 1], atol=1e-6)


def test_separation_by_down_weighting(line):
    x = line[0]
    with pytest.warns(rm.EstimabilityWarning, match="Down-weighting.*separat"):
        results = fit(1.0 * ((x > 0) & (x < x.max())), x, family=F.Binomial())
    assert rejected(results) == [x.argmax()]
    assert results.params[1] < 50
    assert_allclose(results.predict([[1, -1], [1, 1]]), [0, 1], atol=1e-3)


def test_level_with_no_events(line, rng):
    x = line[0]
    y = rng.poisson(np.exp(1 + x / 2)) * (ROW >= 10)
    with pytest.warns(rm.EstimabilityWarning, match=r"Not estimable: ward\[T.b\]\."):
        results = formula("y ~ x + ward", F.Poisson(), x=x, y=y, ward=np.where(ROW < 10, "b", "a"))
    rest = model(y[10:], x[10:], family=F.Poisson()).fit()
    assert_allclose(results.params[["Intercept", "x"]], rest.params, atol=0.04)
    assert np.isnan(results.bse["ward[T.b]"])


@pytest.mark.parametrize("family", [F.Poisson(), F.Binomial()])
def test_level_with_no_events_in_large_data(rng, family):
    x, closed = rng.normal(size=100_000), np.arange(100_000) % 500 == 0
    y = 1.0 * (rng.random(len(x)) < expit(x - 1)) * ~closed
    with pytest.warns(rm.EstimabilityWarning, match=r"Not estimable: closed\S*\. "):
        assert not formula("y ~ x + closed", family, x=x, y=y, closed=closed).converged


def test_rare_events_are_not_outliers(rng):
    x = rng.normal(size=1000)
    y = 1.0 * (rng.random(1000) < expit(x - 4))
    results = fit(y, x, family=F.Binomial())
    assert_allclose(results.params, model(y, x, family=F.Binomial()).fit().params, atol=0.05)
    assert rejected(results) == []


def test_exposure_is_a_log_offset(line, rng):
    x, time = line[0], 10 ** rng.uniform(0, 3, N)
    y = rng.poisson(time * np.exp(-1 + x / 2))
    results = fit(y, x, family=F.Poisson(), exposure=time)
    assert_allclose(results.params, [-1, 0.5], atol=0.04)
    assert_allclose(fit(y, x, family=F.Poisson(), offset=np.log(time)).params, results.params)
    assert_allclose(results.predict([[1, 0]], exposure=[100]), 100 * np.exp(results.params[0]))


@pytest.mark.parametrize("eps", [0, 0.2])
@pytest.mark.parametrize("as_shares", [False, True])
def test_a_two_by_two_table_of_trials_gets_its_odds_ratio(eps, as_shares):
    table, exog = np.array([[45, 256], [78, 223]]), [[1.0, 0], [1, 1]]
    options = {"var_weights": table.sum(axis=1)} if as_shares else {}
    endog = table[:, 0] / table.sum(axis=1) if as_shares else table
    model = rm.RobustModel(sm.GLM(endog, exog, F.Binomial(), **options), eps)
    results = model.fit()
    # Woolf's interval.
    estimate, error = np.log(78 * 256 / (45 * 223)), np.sqrt(np.sum(1 / table))
    assert_allclose(results.conf_int()[1], estimate + np.array([-1, 1]) * 1.959964 * error, 1e-6)
    assert ("ordinary fit" in str(results.summary())) == (eps > 0)
    assert "no down-weighting" in results.methods_paragraph()
    assert_allclose(results.eps_path([0, 0.1]).params.iloc[:, 1], estimate)
    with pytest.raises(ValueError, match="too few rows for cov_type"):
        model.fit(cov_type="HC0")


@pytest.mark.parametrize(
    ("rejected_share", "contamination", "text"),
    [(0.192, 0.25, "25.0%"), (0.2002, 0.2002, "20.02%"), (0.192, 0.192, None)],
)
def test_a_budget_warning_gives_a_share_above_eps(rejected_share, contamination, text):
    problem, weights = rm.Location(np.arange(5000.0)), np.arange(5000) >= 5000 * rejected_share
    found = replace(
        problem.classical(),
        weights=1.0 * weights,
        rejected_share=rejected_share,
        contamination=contamination,
    )
    shares = [str(warning).split()[0] for warning in budget_warnings(problem, found, 0.2)]
    assert shares == ([text] if text else [])


def test_a_cluster_with_ordinary_distances_does_not_capture_the_search():
    """It lies five deviations out in ten columns, and so shows only along its own direction."""
    errors, bad = [], np.arange(500) < 60
    for rng in map(np.random.default_rng, range(10)):
        x = rng.normal(size=(500, 10))
        x[bad] = 0.3 * x[bad] + 5 / np.sqrt(10)
        errors.append(fit(x.sum(axis=1) + rng.normal(size=500) - 8 * bad, x).params[1:] - 1)
    assert np.sqrt(np.mean(np.square(errors))) < 0.07


def test_a_vast_predicted_count_does_not_clear_a_small_one():
    errors = []
    for rng in map(np.random.default_rng, range(30)):
        x = rng.normal(size=(100, 6))
        y = rng.poisson(np.exp(0.5 + 0.3 * x.sum(axis=1)))
        x[:3] = 4 + 0.3 * x[:3]
        errors.append(fit(y, x, family=F.Poisson()).params[1:] - 0.3)
    assert np.sqrt(np.mean(np.square(errors))) < 0.11


def test_more_outliers_than_the_budget(line):
    x, y = line
    with pytest.warns(rm.BudgetWarning, match="33.0%"):
        results = fit(y + 12 * (ROW < 33), x)
    assert rejected(results) == list(range(33))


@pytest.mark.parametrize(
    ("declare", "error", "cause"),
    [
        (lambda x, y: rm.RobustModel(model(y, x), eps=20), ValueError, "eps=0.2"),
        (lambda x, y: rm.RobustModel(model(y, x), eps=-0.1), ValueError, "eps"),
        (lambda x, y: rm.RobustModel(model(y, x), eps="0.2"), TypeError, "eps"),
        (
            lambda x, y: rm.RobustModel(model(y, x), 0.2, weighting=rm.Entropy(0.3)),
            ValueError,
            "eps",
        ),
        (lambda x, y: rm.RobustModel(model(y, x), weighting="huber"), ValueError, "weighting"),
        (lambda x, y: rm.RobustModel(model(y, x), backend="r"), ValueError, "backend"),
        (lambda x, y: rm.RobustModel(model(y, x).fit()), TypeError, "fitted"),
        (lambda x, y: rm.RobustModel(sm.QuantReg(y, x)), TypeError, "QuantReg"),
        (lambda x, y: rm.RobustModel(sm.OLS(np.r_[np.inf, y[1:]], x)), ValueError, "infinite"),
        (lambda x, y: rm.RobustModel(model(y, x, family=F.Poisson())), ValueError, "positive"),
        (lambda x, y: rm.RobustModel(model(y, x, family=F.Binomial())), ValueError, "0 and 1"),
        (lambda x, y: rm.RobustModel(model(y[:2], x[:2])), ValueError, "n = 2.*eps = 0.2.*p = 2"),
    ],
)
def test_bad_input_names_its_cause(line, declare, error, cause):
    with pytest.raises(error, match=cause):
        declare(*line).fit()


@pytest.mark.parametrize("seed", range(8))
def test_a_third_of_moderate_outliers_is_found(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 200))
    with pytest.warns(rm.BudgetWarning):
        results = fit(x + noise + 6 * (np.arange(200) < 70), x)
    assert_allclose(results.params, [0, 1], atol=0.3)


def test_more_flipped_labels_than_the_budget(rng):
    x = rng.normal(size=20_000)
    y = (rng.random(len(x)) < expit(4 * x)) ^ (rng.random(len(x)) < 0.28)
    with pytest.warns(rm.BudgetWarning, match=r"2\d\.\d%"):
        results = fit(1.0 * y, x, family=F.Binomial())
    assert abs(results.params[1] - 4) < 3 * results.bse[1] < 2


def test_a_solve_that_does_not_minimise_is_not_called_converged(line):
    class Overshooting:
        nobs = N

        def loss(self, centre):
            return (line[1] - centre) ** 2

        def solve(self, weights, start):
            return 0.0 if start is None else start + 5

    with pytest.warns(rm.ConvergenceWarning, match="raised the weighted loss"):
        assert not rm.RobustModel(Overshooting()).fit(start="classical").converged


def surest_flipped(rng, n, share):
    X, truth = sm.add_constant(rng.normal(size=(n, 3))), np.array([0, 2, 2, 1])
    y = 1.0 * (rng.logistic(size=n) < X @ truth)
    surest = np.argsort(-np.abs(X @ truth))[: int(share * n)]
    y[surest] = 1 - y[surest]
    return sm.Logit(y, X), truth, surest


@pytest.mark.parametrize(("n", "share"), [(500, 0.04), (1000, 0.08), (5000, 0.02)])
def test_the_surest_labels_of_both_classes_are_flipped(n, share, rng):
    logit, truth, surest = surest_flipped(rng, n, share)
    results = rm.RobustModel(logit).fit()
    assert np.abs((results.params - truth) / results.bse).max() < 4
    assert np.mean(results.weights[surest] < 0.5) > 0.85


def test_a_wide_band_of_flipped_labels_bends_the_fit_less_than_the_ordinary_one(rng):
    logit, truth, _ = surest_flipped(rng, 5000, 0.12)
    ours, ordinary = (
        np.sum((results.params - truth) ** 2)
        for results in (rm.RobustModel(logit).fit(), logit.fit(disp=False))
    )
    assert ours < ordinary / 3


@pytest.mark.parametrize("declare", [sm.Logit, sm.Probit, sm.MNLogit])
@pytest.mark.parametrize("code", [999_999_999, -1e30, 1e140])
@pytest.mark.parametrize("n", [60, 3000])
def test_a_gross_covariate_leaves_a_classifier_its_standard_errors(declare, code, n, rng):
    X = sm.add_constant(rng.normal(size=(n, 2)))
    y = 1.0 * (rng.logistic(size=n) < X @ [-1, 2, 0])
    without = rm.RobustModel(declare(y[1:], X[1:])).fit()
    X[0, 1] = code
    results = rm.RobustModel(declare(y, X, check_rank=False)).fit()
    assert np.abs((results.params - without.params) / without.bse).max() < 0.3
    assert_allclose(results.bse, without.bse, rtol=0.2)


@pytest.mark.parametrize("code", [-999_999_999, -1e30, -1e200])
@pytest.mark.parametrize("kind", ["trials", "proportions", "counts", "amounts"])
def test_a_gross_covariate_with_a_response_of_zero_leaves_the_standard_errors(kind, code, rng):
    x, trials = rng.normal(size=N), np.full(N, 10)
    y, options = {
        "trials": (rng.binomial(trials, expit(x)) / trials, {"var_weights": trials}),
        "proportions": (rng.beta(10 * expit(x), 10 * expit(-x)), {}),
        "counts": (rng.poisson(np.exp(x)), {"family": F.Poisson()}),
        "amounts": (rng.gamma(rng.poisson(np.exp(x))), {"family": F.Tweedie(var_power=1.5)}),
    }[kind]
    x[0], y[0] = code, 0
    table, options = pd.DataFrame({"x": x, "y": y}), {"family": F.Binomial()} | options
    without, results = (
        rm.RobustModel.from_formula("y ~ x", table, subset=rows, **options).fit()
        for rows in (ROW > 0, ROW >= 0)
    )
    assert_allclose(results.params, without.params, atol=0.02)
    assert_allclose(results.bse, without.bse, rtol=0.1)
