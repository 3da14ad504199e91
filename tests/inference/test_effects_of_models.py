"""Effects in panels and in mixed, survival and likelihood models, by independent computations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from panel_sample import F, fit, frame
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime

import robustmodels as rm

NUMBERS = ["estimate", "std_error"]
RIGHT = "x * g + z"


def table():
    data, rng = frame(n=480), np.random.default_rng(1)
    data["share"] = rng.beta(np.exp(2 + data.x / 3), 7)
    data["rating"] = np.digitize(data.x + rng.logistic(size=480), [-1, 0.5, 2])
    data["claims"] = rng.poisson(rng.gamma(2, np.exp(0.5 + data.x / 3))) * data.event
    data["time"] = rng.exponential(np.exp(-data.x / 2))
    data["s"] = data.x + rng.normal(size=480)
    return data.assign(const=1.0)


def columns(data):
    dummies = [1.0 * (data.g == level) for level in "bc"]
    return np.column_stack([data.const, *dummies, data.x, *(data.x * d for d in dummies), data.z])


def expected(results, mean, data):
    """Differentiate average predictions in x and g, and those in the parameters."""
    up, down, a, b = (
        data.assign(**change)
        for change in ({"x": data.x + 1e-3}, {"x": data.x - 1e-3}, {"g": "a"}, {"g": "b"})
    )

    def effects(params):
        ends = [np.mean(mean(params, rows), axis=0) for rows in (up, down, a, b)]
        return np.ravel([(ends[0] - ends[1]) / 2e-3, ends[3] - ends[2]], "F")

    params = results.params.to_numpy()
    slopes = approx_fprime(params, effects, 1e-4, centered=True)
    return np.c_[effects(params), np.sqrt(np.diag(slopes @ results.cov_params() @ slopes.T))]


def found(results):
    return results.effects(["x", "g"]).query("contrast != 'c - a'")[NUMBERS]


@pytest.mark.parametrize(
    "declare",
    [
        lambda d: OrderedModel.from_formula(f"rating ~ {RIGHT}", d, distr="logit"),
        lambda d: BetaModel.from_formula(f"share ~ {RIGHT}", d, exog_precision_formula="z"),
        lambda d: sm.NegativeBinomialP.from_formula(f"claims ~ {RIGHT}", d, p=1),
        lambda d: HurdleCountModel.from_formula(f"claims ~ {RIGHT}", d, dist="negbin"),
    ],
)
def test_a_likelihood_gives_differences_of_statsmodels_predictions(declare):
    data = table()
    model, results = declare(data), rm.RobustModel(declare(data), 0).fit()
    skipped = int(isinstance(model, OrderedModel))
    others = {"exog_precision": model.exog_precision} if isinstance(model, BetaModel) else {}
    if isinstance(model, HurdleCountModel):
        model.k_extra1, model.k_extra2 = 0, 1  # Only its own fit would set these.

    def mean(params, rows):
        return model.predict(params, columns(rows)[:, skipped:], **others)

    assert_allclose(found(results), expected(results, mean, data), rtol=1e-4)


@pytest.mark.parametrize("kind", [sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP])
def test_a_variable_acts_through_both_parts_of_a_zero_inflated_model(kind):
    data, second = table(), ["const", "x", "s"]
    model = kind.from_formula(f"claims ~ {RIGHT}", data, exog_infl=data[second])
    results = rm.RobustModel(model, 0).fit()

    def mean(params, rows):
        return model.predict(params, columns(rows), exog_infl=rows[second].to_numpy())

    assert_allclose(found(results), expected(results, mean, data), rtol=1e-4)
    ends = [mean(results.params.to_numpy(), data.assign(s=data.s + h)) for h in (1e-3, -1e-3)]
    assert results.effects("s").estimate[0] == pytest.approx(
        np.mean(np.subtract(*ends)) / 2e-3, 1e-4
    )


@pytest.mark.parametrize(
    "formula",
    [
        f"y ~ {RIGHT} + (1 | firm)",
        f"Surv(time, event) ~ {RIGHT}",
        f"y ~ {RIGHT} | firm + year",
        "y ~ x * g | z ~ s + d",
    ],
)
@pytest.mark.filterwarnings("ignore:Weak instruments")
def test_a_linear_predictor_gives_differences_of_itself(formula):
    data = table()
    results = fit(data, formula, eps=0)
    names = ["Intercept", "g[T.b]", "g[T.c]", "x", "x:g[T.b]", "x:g[T.c]", "z"]

    def mean(params, rows):
        return pd.DataFrame(columns(rows), columns=names)[results.params.index] @ params

    assert_allclose(found(results), expected(results, mean, data), rtol=1e-5)


def test_absorbed_poisson_effects_are_those_of_dummies():
    data, declared = table(), {"family": F.Poisson()}
    absorbed, dummies = (
        fit(data, f"k ~ {RIGHT} {rest}", eps=0, declared=declared)
        for rest in ("| firm", "+ C(firm)")
    )
    assert_allclose(found(absorbed).estimate, found(dummies).estimate, rtol=1e-6)
    # The effects' own noise is left out, and fixest's count of parameters is in.
    assert_allclose(found(absorbed).std_error, found(dummies).std_error, rtol=0.1)
    with pytest.raises(ValueError, match="no means"):
        absorbed.means("g")


WEIGHTED = {
    "absorbed": lambda d, **o: rm.RobustModel.from_formula("y ~ x + z | firm", d, **o),
    "instruments": lambda d, **o: rm.RobustModel.from_formula("y ~ z | x ~ s", d, **o),
    "Cox": lambda d, **o: rm.RobustModel.from_formula(
        "Surv(time, event) ~ x + z", d, ties="breslow", **o
    ),
    "beta": lambda d, **o: rm.RobustModel(BetaModel.from_formula("share ~ x + z", d), **o),
    "ordered": lambda d, **o: rm.RobustModel(OrderedModel.from_formula("rating ~ x + z", d), **o),
}


@pytest.mark.parametrize("name", WEIGHTED)
def test_sampling_weights_give_the_estimates_and_clustered_errors_of_copies(name):
    data = table().assign(w=lambda d: d.copies + 1, row=np.arange(480))
    copies = data.loc[data.index.repeat(data.w)].reset_index()
    weighted = WEIGHTED[name](data, eps=0, sampling_weights="w").fit()
    options = {"groups": "row", "use_correction": False}
    copied = WEIGHTED[name](copies, eps=0).fit(cov_type="cluster", cov_kwds=options)
    assert_allclose(weighted.params, copied.params, atol=1e-4)
    assert_allclose(weighted.bse, copied.bse, rtol=0.05)
    assert_allclose(weighted.effects("x").estimate, copied.effects("x").estimate, atol=1e-4)

    spoiled = data.assign(z=data.z.mask(data.row < 10, 999))
    robust = WEIGHTED[name](spoiled, sampling_weights="w").fit()
    oracle = WEIGHTED[name](data[10:], eps=0, sampling_weights="w").fit()
    assert np.all(np.abs(robust.params - oracle.params) < 0.5 * oracle.bse)
    assert_allclose(robust.bse, oracle.bse, rtol=0.15)
    assert "sampling weights" in str(robust.summary())


def inflated(data, right, second):
    model = sm.ZeroInflatedPoisson.from_formula(f"claims ~ {right}", data, exog_infl=second)
    return rm.RobustModel(model, 0).fit()


def test_an_inflation_column_is_known_by_its_values():
    data = table()
    second = data[["const", "x"]]
    named, bare = (inflated(data, "np.exp(x / 3)", s).effects() for s in (second, second.values))
    pd.testing.assert_frame_equal(named, bare)


@pytest.mark.parametrize("title", ["np.tanh(x)", "x"])
def test_a_variable_is_refused_if_an_inflation_column_would_not_follow_it(title):
    data = table()
    second = pd.DataFrame({"const": 1.0, title: np.tanh(data.x)})
    results = inflated(data, "x + z", second)
    for method in (results.effects, results.means, results.pairwise, results.plot_means):
        with pytest.raises(ValueError, match="seems to be made from 'x'"):
            method("x")
    assert len(results.effects("z")) == 1

    mended = inflated(data, "x + np.tanh(x)", second)
    up, down = (mended.predict(data.assign(x=data.x + h)).mean() for h in (1e-4, -1e-4))
    assert mended.effects("x").estimate[0] == pytest.approx((up - down) / 2e-4, 1e-4)


def test_a_precision_has_no_effect_on_the_mean():
    model = BetaModel.from_formula("share ~ x", table(), exog_precision_formula="z")
    assert rm.RobustModel(model, 0).fit().effects().term.tolist() == ["x"]
