"""A fit of each kind that can be saved, and the files that every later release must open.

``python tests/results/saved_sample.py`` writes the files that the current version of the format
lacks, each with the numbers that the fit gave before it was saved. It never replaces one.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import robustmodels as rm
from robustmodels.results.saved.archive import VERSION

FILES = Path(__file__).parent / "saved_files"
F, XZW = sm.families, ["x", "z", "w"]


def frame(n=400, seed=0):
    """Simulate responses of every kind. One row in twenty has wrong ones, and some a wrong z."""
    r, wrong = np.random.default_rng(seed), np.arange(n) % 20 == 0
    x, z, w, t = *r.normal(size=(3, n)), r.uniform(1, 3, n)
    unit, mean, noise = r.integers(12, size=n), np.exp(1 + x / 2), r.normal(size=n)
    data = pd.DataFrame({"x": x, "z": z, "w": w + x, "t": t, "g": r.choice(list("abc"), n)})
    data["unit"] = [f"u{j}" for j in unit]
    data["y"] = 1 + 2 * x + z + np.exp(x / 2) * noise + 30 * wrong
    data["panel"] = x + np.sin(unit) + noise + 30 * wrong
    data["k"] = r.poisson(t * mean) + 90 * wrong
    data["spread"] = r.poisson(mean * r.gamma(3, 1 / 3, n)) + 150 * wrong
    data["amount"] = mean * r.gamma(8, 1 / 8, n) * (1 + 30 * wrong)
    data["claim"] = r.gamma(3 * r.poisson(mean), 1 / 3) + 200 * wrong
    data["hits"] = np.where(wrong, 30, r.binomial(30, 1 / (1 + np.exp(1 - x / 2))))
    data["misses"] = 30 - data.hits
    data["share"] = r.beta(10 * mean / (1 + mean), 10 / (1 + mean))
    data["label"] = np.where((r.logistic(size=n) < 6 * x) != (r.random(n) < 0.1), "yes", "no")
    data["choice"] = np.argmax(np.outer(x, [-3, 0, 3]) + r.gumbel(size=(n, 3)), axis=1)
    data["time"] = np.ceil(20 * r.exponential(1 / mean)) * (1 + 50 * wrong)
    data["event"] = 1 * (r.random(n) < 0.8)
    data["rating"] = np.digitize(2 * x + r.logistic(size=n), [-2, 0, 2])
    data["visits"] = np.where(wrong, 200, data.spread * (r.logistic(size=n) < 1 + w))
    data["slipped"] = 4 * t * np.where(np.arange(n) % 10 == 1, 10, 1)
    data["capped"] = np.minimum(4 * t + noise, 11)
    data.loc[7::60, "z"] = 999
    return data.set_axis(pd.Index([f"row{i}" for i in range(n)], name="id"))


def formula(text, eps=0.2, options=None, **declared):
    return lambda d: rm.RobustModel.from_formula(text, d, eps, **declared).fit(**options or {})


def wrapped(build, eps=0.2):
    return lambda d: rm.RobustModel(build(d), eps).fit()


def columns(data):
    return sm.add_constant(data[XZW])


def wide(data):
    """Give sixty columns, too many for `Location` to estimate their covariance."""
    return np.sin(data[["x", "w"]].to_numpy() @ np.arange(120).reshape(2, 60)) + data[["z"]].values


def shifted(data):
    """Move a fifth of the rows together, by too little for any of them to stand out alone."""
    third = np.sin(50 * data.t) + np.cos(90 * data.t) + np.sin(170 * data.t)
    return data[["x", "w"]].assign(s=third) + np.outer(np.arange(len(data)) % 5 == 0, [3, -3, 0])


def aliased(data):
    """Fit with a column that is left out, and one that rests on two of the clusters."""
    with pytest.warns(rm.EstimabilityWarning):
        return formula("y ~ x + I(2 * x) + unit.isin(['u1', 'u2'])", options=CLUSTERED)(data)


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
MODELS = {
    "linear": formula("y ~ x * g + z"),
    "transforms": formula(
        "np.log(amount) ~ bs(t, df=4, lower_bound=0, upper_bound=4) + center(x) + C(g, Sum)"
        " + cr(w, df=3, constraints='center') + I(x > x.median()) + pd.cut(z, [-9, 0, 1000])"
    ),
    "clustered": formula("y ~ x + z", options=CLUSTERED, weights="t"),
    "slipped_decimals": formula("capped ~ slipped"),
    "aliased": aliased,
    "sampled": formula("y ~ x + z", sampling_weights="t"),
    "classical": formula("y ~ x + g", eps=0),
    "uncalibrated": formula("y ~ x + z", options={"calibrate": False}),
    "statsmodels_formula": wrapped(lambda d: smf.ols("y ~ standardize(x) + C(g) + z", d)),
    "arrays": wrapped(lambda d: sm.OLS(d.y.to_numpy(), columns(d).to_numpy())),
    "poisson": formula("k ~ x", family=F.Poisson(), exposure="t"),
    "negative_binomial": wrapped(lambda d: smf.negativebinomial("spread ~ x", d)),
    "gamma": formula("amount ~ x", family=F.Gamma(F.links.Log()), offset="t"),
    "tweedie": formula("claim ~ x", family=F.Tweedie(F.links.Log(), var_power=1.3)),
    "binomial": formula("hits + misses ~ x", family=F.Binomial(F.links.Probit())),
    "proportion": formula("share ~ x", family=F.Binomial()),
    "labels": formula("label ~ x + z", family=F.Binomial(), labels="noisy"),
    "penalized": wrapped(lambda d: rm.Penalized(sm.OLS(d.y, columns(d)), 0.1, 0.5)),
    "constrained": wrapped(
        lambda d: rm.Constrained(smf.ols("y ~ x + z", d), lambda b: [b["x"] <= 1.5])
    ),
    "multinomial": wrapped(lambda d: smf.mnlogit("choice ~ x + z", d)),
    "instrumented": formula("panel ~ t | w ~ x"),
    "absorbed": formula("panel ~ x | unit + g^event"),
    "absorbed_poisson": formula("k ~ x | unit", family=F.Poisson(), exposure="t"),
    "absorbed_instrumented": formula("panel ~ t | unit | w ~ x"),
    "mixed": formula("panel ~ x + (1 + center(t) | unit)"),
    "mixed_statsmodels": wrapped(lambda d: smf.mixedlm("panel ~ x", d, groups="unit")),
    "ordered": wrapped(lambda d: OrderedModel(d.rating, d[XZW], distr="logit")),
    "beta": wrapped(lambda d: BetaModel.from_formula("share ~ x", d)),
    "negative_binomial_p": wrapped(
        lambda d: sm.NegativeBinomialP.from_formula("spread ~ x", d, p=1)
    ),
    "zero_inflated": wrapped(
        lambda d: sm.ZeroInflatedNegativeBinomialP.from_formula(
            "visits ~ x", d, exog_infl=sm.add_constant(d.w)
        )
    ),
    "hurdle": wrapped(lambda d: HurdleCountModel.from_formula("visits ~ x", d, dist="negbin")),
    "cox": formula("Surv(time, event) ~ x + w"),
    "cox_strata": formula("Surv(time, event) ~ x + strata(g)", offset="t"),
    "location": wrapped(lambda d: rm.Location(d[XZW])),
    "location_wide": wrapped(lambda d: rm.Location(wide(d)[:40])),
    "covariance": wrapped(lambda d: rm.Covariance(d[[*XZW, "amount"]])),
    "covariance_cluster": wrapped(lambda d: rm.Covariance(shifted(d)), eps=0.3),
    "pca": wrapped(lambda d: rm.PCA(d[XZW], 1)),
}
# What a model without a formula takes as new rows, where that is not the frame itself.
NEW_ROWS = {"arrays": lambda d: columns(d).to_numpy(), "penalized": columns, "location_wide": wide}
NEW_ROWS |= {"covariance_cluster": shifted}
RESPONSES = {"arrays": "y", "penalized": "y", "ordered": "rating"}
STORED = """
    params bse tvalues pvalues outliers nobs contamination df_resid df_model scale dispersion
    rsquared fvalue location covariance components explained_variance cutoff score_cutoff
    rsquared_within outlying_groups first_stage_f cov_re df
""".split()  # noqa: SIM905


def answers(name, results, data):
    """Return all that a fit says without its data, of itself and of new rows."""
    new = NEW_ROWS.get(name, lambda d: d)(data)
    response = [data[RESPONSES[name]]] if name in RESPONSES else []
    questions = {key: lambda value: value for key in STORED} | {
        "summary": lambda method: method().as_text(),
        "tidy": lambda method: method(0.1),
        "cov_params": lambda method: method(),
        "wald_test_terms": lambda method: method().table,
        "fixef": lambda method: pd.concat(
            effects.reset_index(drop=True) for effects in method().values()
        ),
        "random_effects": pd.DataFrame,
        "predict": lambda method: method(new),
        "get_prediction": lambda method: method(new).summary_frame(),
        "weights_for": lambda method: method(new, *response),
        "hazard_ratios": lambda _: results.predict(new, which="survival", time="time"),
    }
    questions |= dict.fromkeys(["distances_of", "weights_of", "transform"], lambda f: f(new))
    found = {}
    for key, ask in questions.items():
        try:
            found |= {key: ask(getattr(results, key))} if hasattr(results, key) else {}
        except ValueError as refusal:  # A penalised fit has no tests, for one.
            found[key] = refusal
    return found


def numbers(found):
    """Keep the answers' numbers, as lists. The wording and layout of the rest may change."""
    kept = {k: v for k, v in found.items() if not isinstance(v, str | ValueError)}
    kept = {k: v.select_dtypes("number") if hasattr(v, "columns") else v for k, v in kept.items()}
    # The first rows of a large matrix are enough.
    return {key: np.ravel(value).astype(float)[:200].tolist() for key, value in kept.items()}


def stored_rows():
    return pd.read_csv(FILES / "new_rows.csv", index_col="id")


if __name__ == "__main__":
    folder = FILES / f"version_{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    if not (FILES / "new_rows.csv").exists():
        frame(12, seed=1).round(3).to_csv(FILES / "new_rows.csv")
    for name, fit in MODELS.items():
        if not (path := folder / f"{name}.zip").exists():
            results = fit(frame())
            results.save(path)
            expected = numbers(answers(name, results, stored_rows()))
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
