"""Every family and link, against statsmodels and against simulation with known truth."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import robustmodels as rm
from robustmodels.calibration.studentise import student_to_normal
from robustmodels.families import read_family

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from scenarios import RESPONSES, draw  # noqa: E402
from simulation import measure, oracle  # noqa: E402

F = sm.families
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
LABELS = [name for name in RESPONSES if name.startswith("Labels")]
HEAVY_TAILS = "Gaussian, t(3) noise"


def classical(sample):
    model = sample.model()
    if sample.response.model:
        start = np.append(sample.truth, [0.5] * model.k_extra)
        return model.fit(start_params=start, method="newton", disp=0)
    # Bare proportions have no trials to fix their variance, so their scale is estimated.
    scale = "X2" if sample.response is RESPONSES["Proportions"] else None
    return model.fit(start_params=sample.truth, scale=scale, tol_criterion="params", atol=1e-12)


@pytest.mark.parametrize("name", RESPONSES)
def test_eps_zero_is_the_classical_fit(name):
    sample = draw(name, 400, "none", 0)
    ours, theirs = rm.RobustModel(sample.model(), eps=0).fit(), classical(sample)
    assert_allclose((ours.params - theirs.params) / theirs.bse, 0, atol=1e-4)
    # The discrete models use the observed information, and GLM and we the expected.
    assert_allclose(ours.bse, theirs.bse, rtol=0.08 if sample.response.model else 1e-5)


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize("name", [name for name in RESPONSES if name != HEAVY_TAILS])
def test_clean_data_gives_the_classical_fit(name, n):
    sample = draw(name, n, "none", 1)
    results = rm.RobustModel(sample.model()).fit()
    assert_allclose((results.params - classical(sample).params) / results.bse, 0, atol=0.5)
    assert len(results.outliers) <= 0.01 * n


@pytest.mark.parametrize("name", [name for name in RESPONSES if name not in LABELS])
def test_bad_responses_do_not_move_the_fit(name):
    sample = draw(name, 3000, "response", 2)
    results = rm.RobustModel(sample.model()).fit()
    target = sample.truth if name == HEAVY_TAILS else oracle(sample)[:4]
    assert np.abs((results.params[:4] - target) / results.bse[:4]).max() < (
        3 if name == HEAVY_TAILS else 1
    )
    assert results.contamination == pytest.approx(0.1, abs=0.035)


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("contamination", ["response", "leverage"])
def test_flipped_labels_do_not_bend_the_fit(name, contamination):
    sample = draw(name, 5000, contamination, 3)
    results = rm.RobustModel(sample.model()).fit()
    assert np.abs((results.params - sample.truth) / results.bse).max() < 3
    assert sample.error(results.params) < sample.error(results.classical.params) / 10


@pytest.mark.parametrize(
    ("name", "n", "contamination"),
    [
        ("Gaussian", 15, "none"),
        ("Gaussian, fanning noise", 200, "response"),
        (HEAVY_TAILS, 200, "none"),
        ("Poisson, variance 5 × mean", 200, "response"),
        ("Gamma, log", 200, "leverage"),
        ("Trials, overdispersed", 100, "none"),
    ],
)
def test_intervals_cover(name, n, contamination):
    with warnings.catch_warnings(action="ignore"):
        error, covered, _ = measure(name, n, contamination, repeats=50)
    assert error < 1.3
    assert 0.89 < covered < 0.995


@pytest.mark.parametrize("calibrate", [True, False])
@pytest.mark.parametrize(
    "name", ["Gaussian", "Poisson", "Gamma, inverse", "Trials, probit", "NegativeBinomial class"]
)
def test_backends_agree(name, calibrate):
    model = draw(name, 150, "response", 4).model()
    ours, theirs = (
        rm.RobustModel(model, backend=backend).fit(calibrate=calibrate)
        for backend in ("auto", "statsmodels")
    )
    # A calibration stops within a small share of a standard error, from wherever it began.
    assert_allclose(ours.params, theirs.params, atol=0.01 * ours.bse.min() if calibrate else 1e-6)
    assert_allclose(ours.weights, theirs.weights, atol=1e-5)


def test_literal_method_is_the_papers_loop():
    sample = draw("Poisson", 200, "response", 5)
    results = rm.RobustModel(sample.model()).fit(calibrate=False, start="classical")
    weights = np.ones(200)
    for _ in results.history.index:
        step = sm.GLM(sample.y, sample.X, family=F.Poisson(), var_weights=weights + 1e-300).fit()
        deviance = step.family.resid_dev(sample.y, step.mu) ** 2
        weights = rm.Entropy(0.2).weights(deviance)
    assert_allclose(results.params, step.params, atol=1e-5)
    assert_allclose(results.weights, np.minimum(weights, 1), atol=1e-4)


def test_overdispersion_is_reported_and_widens_the_intervals():
    results = rm.RobustModel(draw("Poisson, variance 5 × mean", 2000, "none", 6).model()).fit()
    assert results.dispersion == pytest.approx(5, rel=0.1)
    assert_allclose(results.bse / results.classical.bse, np.sqrt(5), rtol=0.15)


def test_alpha_withstands_outliers():
    results = rm.RobustModel(draw("NegativeBinomial class", 2000, "response", 7).model()).fit()
    assert abs(results.params[-1] - 0.5) < 3 * results.bse[-1] < 0.1


@pytest.mark.parametrize(
    ("family", "dispersion", "mean", "size"),
    [
        (F.Gaussian(), 2.0, 3.0, 4.0),
        (F.Poisson(), 1.0, 0.05, 1.0),
        (F.Poisson(), 39.0, 40.0, 3.0),
        (F.Poisson(), 1.0, 1e11, 1.0),
        (F.NegativeBinomial(alpha=2), 1.0, 5.0, 1.0),
        (F.Gamma(), 3.0, 5.0, 1.0),
        (F.InverseGaussian(), 0.5, 4.0, 2.0),
        (F.Tweedie(var_power=1.5), 10.0, 2.0, 1.0),
        (F.Tweedie(var_power=1.2), 0.5, 30.0, 1.0),
        (F.Binomial(), 1.0, 0.9, 12.0),
        (F.Binomial(), 34.0, 0.2, 500.0),
        (F.Binomial(), 0.05, 0.3, 1.0),
    ],
)
def test_tabulated_outcomes_have_the_familys_moments(family, dispersion, mean, size):
    family = read_family(family, np.array([0.25]), size)
    values, probabilities = family.outcomes(np.array([[mean]]), np.array([[size]]), dispersion)
    variance = dispersion * np.ravel(family.variance(np.array([mean]), size))[0]
    assert np.average(values, weights=probabilities) == pytest.approx(
        mean, abs=0.01 * variance**0.5
    )
    assert np.average((values - mean) ** 2, weights=probabilities) == pytest.approx(
        variance, rel=0.02
    )


@pytest.mark.parametrize("df", [1, 2, 5, 30, 1000])
def test_normal_scores_of_student_residuals(df):
    t = np.geomspace(0.1, 30, 30)
    assert_allclose(student_to_normal(t**2, df), stats.norm.isf(stats.t.sf(t, df)), atol=0.03)
