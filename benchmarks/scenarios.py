"""Simulated regressions with known truth, for every family and link."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import statsmodels.api as sm

F, L = sm.families, sm.families.links
COVARIATES = 3


@dataclass(frozen=True)
class Response:
    """A family, a way to draw from it, and the means at the ends of the covariates' range."""

    family: Callable
    draw: Callable
    means: tuple[float, float]
    spoil: Callable
    trials: bool = False
    model: type | None = None


def normal(rng, mean, trials):
    return mean + rng.normal(size=len(mean))


def student(rng, mean, trials):
    return mean + rng.standard_t(3, len(mean))


def fanning(rng, mean, trials):
    return mean + np.exp((mean - mean.mean()) / (2 * mean.std())) * rng.normal(size=len(mean))


def poisson(rng, mean, trials):
    return rng.poisson(mean)


def negative_binomial(alpha):
    return lambda rng, mean, trials: rng.poisson(mean * rng.gamma(1 / alpha, alpha, len(mean)))


def quasi_poisson(rng, mean, trials):
    return rng.poisson(rng.gamma(mean / 4, 4))


def gamma(shape):
    return lambda rng, mean, trials: rng.gamma(shape, mean / shape)


def wald(rng, mean, trials):
    return rng.wald(mean, 30)


def compound_poisson(scale):
    """Tweedie with power 1.5: a Poisson number of exponential jumps."""

    def draw(rng, mean, trials):
        return rng.gamma(rng.poisson(2 * np.sqrt(mean) / scale), scale * np.sqrt(mean) / 2)

    return draw


def binomial(rng, mean, trials):
    return rng.binomial(trials, mean) / trials


def beta(rng, mean, trials):
    return rng.beta(30 * mean, 30 * (1 - mean))


def beta_binomial(rng, mean, trials):
    return binomial(rng, rng.beta(9 * mean, 9 * (1 - mean)), trials)


def add(amount):
    return lambda y, mean: y + amount


def times(factor):
    return lambda y, mean: np.round(factor * np.maximum(y, mean))


def to_far_end(y, mean):
    return 1.0 * (mean < 0.5)


def flip(y, mean):
    return 1 - y


def glm(kind, link=None, **options):
    return lambda: kind(link=link and link(), **options)


def labels(link=None, model=None):
    return Response(glm(F.Binomial, link), binomial, (1e-3, 1 - 1e-3), flip, model=model)


def trials(link=None, draw=binomial, means=(0.05, 0.6)):
    return Response(glm(F.Binomial, link), draw, means, to_far_end, trials=True)


RESPONSES = {
    "Gaussian": Response(F.Gaussian, normal, (5, 15), add(7)),
    "Gaussian, log": Response(glm(F.Gaussian, L.Log), normal, (5, 15), add(7)),
    "Gaussian, inverse": Response(glm(F.Gaussian, L.InversePower), normal, (5, 12), add(7)),
    "Gaussian, t(3) noise": Response(F.Gaussian, student, (5, 15), add(15)),
    "Gaussian, fanning noise": Response(F.Gaussian, fanning, (5, 15), add(15)),
    "Poisson": Response(F.Poisson, poisson, (2, 20), times(6)),
    "Poisson, identity": Response(glm(F.Poisson, L.Identity), poisson, (5, 15), times(6)),
    "Poisson, sqrt": Response(glm(F.Poisson, L.Sqrt), poisson, (4, 20), times(6)),
    "Poisson, mostly zeros": Response(F.Poisson, poisson, (0.05, 0.8), add(12)),
    "Poisson, variance 5 × mean": Response(F.Poisson, quasi_poisson, (3, 60), add(300)),
    "Poisson, alpha 2": Response(F.Poisson, negative_binomial(2), (1, 10), times(60)),
    "Negative binomial": Response(
        glm(F.NegativeBinomial, alpha=0.5), negative_binomial(0.5), (2, 20), times(20)
    ),
    "NegativeBinomial class": Response(
        F.Poisson, negative_binomial(0.5), (2, 20), times(20), model=sm.NegativeBinomial
    ),
    "Gamma, log": Response(glm(F.Gamma, L.Log), gamma(5), (2, 20), times(12)),
    "Gamma, inverse": Response(F.Gamma, gamma(5), (4, 10), times(12)),
    "Gamma, identity": Response(glm(F.Gamma, L.Identity), gamma(5), (5, 15), times(12)),
    "Gamma, shape 0.5": Response(glm(F.Gamma, L.Log), gamma(0.5), (2, 20), times(100)),
    "Inverse Gaussian": Response(F.InverseGaussian, wald, (4, 5.5), times(15)),
    "Inverse Gaussian, log": Response(glm(F.InverseGaussian, L.Log), wald, (2, 10), times(15)),
    "Tweedie 1.5": Response(glm(F.Tweedie, var_power=1.5), compound_poisson(1), (2, 20), times(15)),
    "Tweedie 1.5, 80% zeros": Response(
        glm(F.Tweedie, var_power=1.5), compound_poisson(20), (2, 12), add(2000)
    ),
    "Trials, logit": trials(),
    "Trials, probit": trials(L.Probit),
    "Trials, cloglog": trials(L.CLogLog),
    "Trials, log": trials(L.Log, means=(0.08, 0.4)),
    "Trials, overdispersed": trials(draw=beta_binomial, means=(0.05, 0.4)),
    "Proportions": Response(F.Binomial, beta, (0.1, 0.6), to_far_end),
    "Labels, logit": labels(model=sm.Logit),
    "Labels, probit": labels(L.Probit, model=sm.Probit),
    "Labels, cloglog": labels(L.CLogLog),
}


@dataclass(frozen=True)
class Sample:
    response: Response
    X: np.ndarray
    y: np.ndarray
    trials: np.ndarray
    truth: np.ndarray
    bad: np.ndarray

    def model(self):
        """Declare the statsmodels model."""
        if self.response.model:
            return self.response.model(self.y, self.X)
        return sm.GLM(self.y, self.X, family=self.response.family(), var_weights=self.trials)

    def clean(self):
        rows = ~self.bad
        return replace(self, X=self.X[rows], y=self.y[rows], trials=self.trials[rows])

    def error(self, params):
        """Squared error of the coefficients, in the Fisher metric of the clean rows."""
        X, family = self.X[~self.bad], self.response.family()
        weights = self.trials[~self.bad] * family.weights(family.fitted(X @ self.truth))
        return weights @ (X @ (np.asarray(params)[: len(self.truth)] - self.truth)) ** 2


def draw(name, n, contamination, seed):
    """Draw n rows. `contamination` is "none", "response" (10%) or "leverage" (8%)."""
    response, rng = RESPONSES[name], np.random.default_rng(seed)
    link = response.family().link
    X = np.column_stack([np.ones(n), rng.uniform(-1, 1, (n, COVARIATES))])
    # The sum of the covariates has standard deviation 1; the stated means are at two of those.
    low, high = link(np.array(response.means, dtype=float))
    truth = np.r_[(low + high) / 2, np.full(COVARIATES, (high - low) / 4)]
    mean = link.inverse(X @ truth)
    counts = rng.integers(15, 60, n) if response.trials else np.ones(n, int)
    y = response.draw(rng, mean, counts).astype(float)

    share = {"none": 0, "response": 0.1, "leverage": 0.08}[contamination]
    bad = rng.permutation(n) < round(share * n)
    if contamination == "response":
        y[bad] = response.spoil(y[bad], mean[bad])
    elif contamination == "leverage":
        # A remote cluster where the mean should be high, with the responses of the lowest means.
        X[bad, 1:] = 4 + 0.2 * rng.normal(size=(bad.sum(), COVARIATES))
        y[bad] = response.draw(rng, np.sort(mean), counts)[: bad.sum()]
        y[bad] = np.round(y[bad] * counts[bad]) / counts[bad] if response.trials else y[bad]
    return Sample(response, X, y, counts.astype(float), truth, bad)
