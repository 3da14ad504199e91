"""A user's subclass of statsmodels' GenericLikelihoodModel."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from outcome_samples import main, spoiled, table
from scipy.special import ndtr
from statsmodels.base.model import GenericLikelihoodModel

import robustmodels as rm


class Normal(GenericLikelihoodModel):
    """A normal response, with an offset that is an attribute."""

    start_params, shift = np.zeros(4), 0.0

    def z(self, params):
        return (self.endog - self.shift - self.exog @ params[:-1]) / np.exp(params[-1])

    def loglikeobs(self, params):
        return -(self.z(params) ** 2) / 2 - params[-1]


class WithCDF(Normal):
    def cdfobs(self, params):
        return ndtr(self.z(params))


def sample(unit=1):
    d = table(250)
    return d.assign(y=unit * (1 + d.a - d.b + d.z))


def fit(kind, d, eps=0.2):
    return rm.RobustModel(kind(d.y, main(d), shift=d["shift"].to_numpy()), eps).fit()


@pytest.mark.filterwarnings("ignore:df_")  # statsmodels' own, of an unnamed parameter.
def test_the_ordinary_fit_is_that_of_statsmodels():
    d = sample()
    model = Normal(d.y, main(d), shift=d["shift"].to_numpy())
    ours, theirs = rm.RobustModel(model, 0).fit(), model.fit([1, 1, -1, 0], "newton", disp=0)
    assert list(ours.params.index) == model.exog_names == ["const", "a", "b", "par0"]
    assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-4)


@pytest.mark.parametrize("kind", [Normal, WithCDF])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize("column", ["y", "a"])
def test_codes_are_left_out_in_any_unit(kind, unit, column):
    d = sample(unit).assign(shift=0.0)
    results = fit(kind, spoiled(d, 10, **{column: 99 * unit if column == "y" else 99}))
    oracle = fit(kind, d[10:], 0)
    assert set(results.outliers.index) == set(d.index[:10])
    assert np.abs((results.params - oracle.params) / oracle.bse).max() < 0.3
    assert set(results.outliers.column) == {"" if column == "y" else "a"}


class EitherSign(GenericLikelihoodModel):
    start_params = np.array([1.0, 1, -1, 5])

    def loglikeobs(self, params):
        variance = params[-1] ** 2
        return -((self.endog - self.exog @ params[:-1]) ** 2 / variance + np.log(variance)) / 2


def test_a_scale_that_may_have_either_sign_keeps_that_of_its_start():
    for unit in np.geomspace(0.01, 1, 5):
        results = fit(EitherSign, sample(unit))
        assert_allclose([results.params.iloc[-1], results.classical.params.iloc[-1]], unit, 0.2)


def test_a_model_from_a_formula_is_not_changed_and_its_results_pickle():
    d = sample()
    d.loc["r3", "a"] = np.nan
    model = Normal.from_formula("y ~ a + b", d)
    results = rm.RobustModel(model).fit(cov_type="cluster", cov_kwds={"groups": "rating"})
    assert model.exog_names == ["Intercept", "a", "b"] and len(model.endog) == 249
    assert "Model: Normal" in " ".join(str(pickle.loads(pickle.dumps(results)).summary()).split())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"loglikeobs": GenericLikelihoodModel.loglikeobs}, "must define loglikeobs"),
        ({"start_params": None}, "give the model start_params"),
        ({"loglikeobs": lambda self, b: self.z(b).sum()}, r"must return shape \(250,\)"),
        ({"loglikeobs": lambda self, b: self.z(b).cumsum()}, "from that row alone"),
    ],
)
def test_a_model_that_cannot_serve_is_named(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(type("Faulty", (Normal,), members), sample())
