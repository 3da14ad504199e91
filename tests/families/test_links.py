"""Links and variance functions as users spell or define them, against statsmodels."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import robustmodels as rm
from robustmodels.families import read_family

F, L = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


class Lapsing(L.Logit):
    """A probability between 0.1 and 0.9. Like most users' links, it inherits `inverse_deriv`."""

    def __call__(self, p):
        return special.logit((p - 0.1) / 0.8)

    def inverse(self, z):
        return 0.1 + 0.8 * special.expit(z)

    def deriv(self, p):
        return 0.8 / ((p - 0.1) * (0.9 - p))


class Log(L.Log):
    """Base ten, under its parent's name."""

    def __call__(self, p):
        return np.log10(self._clean(p))

    def inverse(self, z):
        return 10**z

    def deriv(self, p):
        return 1 / (p * np.log(10))


class Asinh(L.Identity):
    def __call__(self, p):
        return np.arcsinh(p)

    def inverse(self, z):
        return np.sinh(z)

    def deriv(self, p):
        return 1 / np.sqrt(1 + p**2)


class Renamed(L.Log):
    pass


def simulate(family, truth=(0.3, 0.8), n=400):
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.uniform(-1, 1, n))
    mean = family.link.inverse(X @ truth)
    if isinstance(family, F.Binomial):
        return 1.0 * (rng.random(n) < mean), X
    return rng.poisson(mean) if isinstance(family, F.Poisson) else rng.normal(mean, 0.05), X


def alias(name):
    with warnings.catch_warnings(action="ignore"):
        return getattr(L, name)()


OWN = {
    "subclass of Logit": F.Binomial(Lapsing()),
    "subclass of Log": F.Poisson(Log()),
    "subclass of Identity": F.Gaussian(Asinh()),
    "logistic Probit": F.Binomial(L.Probit(stats.logistic)),
    "shifted Probit": F.Binomial(L.Probit(stats.norm(1, 2))),
    "Student CDF": F.Binomial(L.CDFLink(stats.t(3))),
    "Gaussian with a logit": F.Gaussian(L.Logit(), check_link=False),
}


@pytest.mark.parametrize("backend", ["auto", "statsmodels"])
@pytest.mark.parametrize("name", OWN)
def test_a_link_of_the_user_s_own_gives_statsmodels_fit(name, backend):
    y, X = simulate(OWN[name])
    model = sm.GLM(y, X, OWN[name])
    ours = rm.RobustModel(model, eps=0, backend=backend).fit()
    theirs = model.fit(tol_criterion="params", atol=1e-12)
    assert_allclose(ours.params, theirs.params, atol=1e-6)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-5)
    assert_allclose(ours.predict(X[:5]), theirs.predict(X[:5]), atol=1e-6)
    assert np.all(np.abs(rm.RobustModel(model).fit().params - theirs.params) < theirs.bse / 2)


@pytest.mark.parametrize("name", ["subclass of Log", "subclass of Identity"])
def test_outliers_are_found_under_a_link_of_the_user_s_own(name):
    y, X = simulate(OWN[name])
    y[:20] += 200
    assert sorted(rm.RobustModel(sm.GLM(y, X, OWN[name])).fit().outliers.index) == [*range(20)]


@pytest.mark.parametrize("link", [L.Probit(stats.logistic), L.CDFLink(stats.t(3))])
def test_separation_is_reported_under_a_link_that_clips(link):
    x = np.linspace(-1, 1, 40)
    with pytest.warns(rm.EstimabilityWarning, match="(?i)separat"):
        rm.RobustModel(sm.GLM(1.0 * (x > 0), sm.add_constant(x), F.Binomial(link)), eps=0).fit()


@pytest.mark.parametrize(
    ("name", "ratios"), [("subclass of Log", "rate_ratios"), ("subclass of Logit", "odds_ratios")]
)
def test_a_subclass_does_not_get_its_parent_s_ratios(name, ratios):
    results = rm.RobustModel(sm.GLM(*simulate(OWN[name]), OWN[name]), eps=0).fit()
    with pytest.raises(ValueError, match="user-defined"):
        getattr(results, ratios)()


@pytest.mark.parametrize("link", [alias("log"), Renamed()])
def test_the_log_link_is_known_by_any_name(link):
    (y, X), exposure = simulate(F.Poisson()), np.linspace(1, 2, 400)
    ours, plain = (
        rm.RobustModel(sm.GLM(y, X, F.Poisson(one), exposure=exposure)).fit()
        for one in (link, L.Log())
    )
    assert_allclose(ours.rate_ratios(), plain.rate_ratios())
    assert_allclose(ours.predict(X[:2], exposure=[3, 4]), plain.predict(X[:2], exposure=[3, 4]))


@pytest.mark.parametrize(
    "name", [name for name, kind in vars(L).items() if name.islower() and isinstance(kind, type)]
)
def test_every_lower_case_link_is_read_as_its_parent(name):
    links = [alias(name), getattr(L, name).__base__()]
    ours, parent = (read_family(F.Gamma(one, check_link=False), None, 1.0).link for one in links)
    assert (type(ours), ours.name) == (type(parent), type(links[1]).__name__)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"inverse": Log.inverse}, "inverse does not invert"),
        ({"inverse": Log.inverse, "__call__": Log.__call__}, "deriv is not its derivative"),
        ({"inverse": lambda self, z: np.exp(z) * np.linspace(1, 2, 400)}, "same function"),
    ],
)
def test_a_link_that_cannot_be_fitted_is_refused(methods, message):
    family = F.Poisson(type("Mine", (L.Log,), methods)())
    with pytest.raises(ValueError, match=f"Mine.*{message}"):
        rm.RobustModel(sm.GLM(*simulate(F.Poisson()), family))


@pytest.mark.parametrize(
    ("family", "change"),
    [
        (F.Poisson(), {"variance": F.varfuncs.Power(2)}),
        (F.Gaussian(), {"variance": F.varfuncs.mu}),
        (F.Binomial(), {"variance": lambda mu: (mu * (1 - mu)) ** 2}),
        (F.NegativeBinomial(alpha=1), {"alpha": 2.0}),
        (F.Tweedie(var_power=1.5), {"var_power": 1.2}),
    ],
)
def test_a_variance_that_is_not_the_family_s_is_refused(family, change):
    vars(family).update(change)
    with pytest.raises(ValueError, match="variance function"):
        rm.RobustModel(sm.GLM(*simulate(F.Binomial()), family))


def test_a_subclass_of_a_family_is_refused_only_if_it_changes_the_fit():
    y, X = simulate(F.Poisson())
    same = sm.GLM(y, X, type("Same", (F.Poisson,), {})())
    assert_allclose(rm.RobustModel(same, eps=0).fit().params, same.fit().params)
    other = type("Other", (F.Poisson,), {"weights": lambda self, mu: mu**0})()
    with pytest.raises(TypeError, match="Other redefines"):
        rm.RobustModel(sm.GLM(y, X, other))


@pytest.mark.parametrize("link", [L.Logit, L.Probit, L.CLogLog, L.LogLog, L.Cauchy, L.Log, L.LogC])
def test_binomial_loss_is_the_deviance(link):
    family, mean, y = F.Binomial(link()), np.array([0.01, 0.3, 0.9]), np.array([1, 0.5, 0])
    loss = read_family(family, y, 2.0).loss(y, family.link(mean), 2.0)
    assert_allclose(loss, family.resid_dev(y, mean, var_weights=2) ** 2)


@pytest.mark.parametrize("link", [L.Logit, L.Probit, L.CLogLog, L.LogLog])
def test_binomial_loss_does_not_saturate(link):
    loss = read_family(F.Binomial(link()), np.ones(2), 1.0).loss(
        np.ones(2), np.array([-60, -90.0]), 1
    )
    assert 100 < loss[0] < loss[1] < np.inf


def test_a_gross_covariate_that_fits_its_label_carries_no_information():
    y, X = simulate(F.Binomial())
    X[0, 1], y[0] = 1e9, 1
    ours, rest = rm.RobustModel(sm.Logit(y, X), eps=0).fit(), sm.Logit(y[1:], X[1:]).fit(disp=0)
    assert_allclose(ours.params, rest.params, rtol=1e-4)
    assert_allclose(ours.bse, rest.bse, rtol=1e-4)
