"""Simulated ratings, shares and counts, and each model of them."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import robustmodels as rm

LINKS = sm.families.links
ZIP, ZINB = sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP


def table(n=400, seed=0):
    r = np.random.default_rng(seed)
    d = pd.DataFrame(r.normal(size=(n, 3)), columns=["a", "b", "z"]).assign(const=1.0)
    d["years"], d["shift"], eta = r.uniform(1, 2, n), r.normal(0, 0.1, n), 0.5 * d.a - 0.3 * d.b
    d["rating"] = 1 + np.digitize(3 * eta + r.logistic(size=n), [-2, -0.5, 0.5, 2])
    mean, precision = expit(eta - 0.5), np.exp(3.5 + 0.3 * d.z)
    d["share"] = r.beta(mean * precision, (1 - mean) * precision)
    mean, nonzero = d.years * np.exp(1 + eta), r.random(n) > expit(0.5 * d.z - 0.7)
    d["visits"] = r.poisson(r.gamma(2, mean / 2))
    d["events"], d["claims"] = r.poisson(mean) * nonzero, d.visits * nonzero
    d["trips"] = r.poisson(r.gamma(1, np.exp(3 * eta)))
    return d.set_axis([f"r{i}" for i in range(n)])


def main(d):
    return d[["const", "a", "b"]]


def second(d):
    return d[["const", "z", "a"]]


MODELS = {
    "ordered logit": lambda d: OrderedModel(d.rating, d[["a", "b"]], distr="logit"),
    "beta": lambda d: BetaModel(d.share, main(d), second(d)),
    "zip": lambda d: ZIP(d.events, main(d), second(d), exposure=d.years),
    "zinb": lambda d: ZINB(d.claims, main(d), second(d), exposure=d.years),
    "hurdle": lambda d: HurdleCountModel(d.claims, main(d), dist="negbin"),
    "nb1": lambda d: sm.NegativeBinomialP(d.visits, main(d), p=1, offset=d["shift"]),
}
VARIANTS = MODELS | {
    "ordered probit": lambda d: OrderedModel(d.rating, d[["a", "b"]], offset=d["shift"]),
    "ordered gumbel": lambda d: OrderedModel(d.rating, d[["a", "b"]], distr=stats.gumbel_l),
    "beta links": lambda d: BetaModel(
        d.share, main(d), link=LINKS.CLogLog(), link_precision=LINKS.Identity()
    ),
    "zinb1 probit": lambda d: ZINB(d.claims, main(d), inflation="probit", p=1, offset=d["shift"]),
    "hurdle poisson": lambda d: HurdleCountModel(d.events, main(d)),
    "hurdle negbin zeros": lambda d: HurdleCountModel(d.trips, main(d), zerodist="negbin"),
    "nb2": lambda d: sm.NegativeBinomialP(d.visits, main(d), exposure=d.years),
}
CODES = {"rating": 99, "share": 0.9999, "visits": 999, "events": 999, "claims": 999}


def fit(name, d, eps=0.2, **options):
    return rm.RobustModel(VARIANTS[name](d), eps).fit(**options)


def spoiled(d, rows, **values):
    d = d.copy()
    d.loc[d.index[:rows], list(values)] = list(values.values())
    return d
