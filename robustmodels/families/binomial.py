"""Responses between 0 and 1: labels, successes out of trials, and bare proportions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaln, expit, gammaln, logit

from robustmodels.arrays import Array, PerRow
from robustmodels.families.counts import LEAST_EXCESS, count_grid
from robustmodels.families.family import PROBABILITY, Family, Support
from robustmodels.families.links import Link

# A beta-binomial needs its trials' correlation to stay under one.
MAX_CORRELATION = 0.95


def binomial(link: Link, endog: Array, size: PerRow) -> Family:
    """Choose the class that suits the response."""
    if np.all((endog == 0) | (endog == 1)):
        return Binary(link)
    # Proportions are often rounded, so only a lack of trials marks them as continuous.
    has_trials = np.median(size) > 1 or np.allclose(endog * size, np.round(endog * size))
    return Binomial(link) if has_trials else Proportion(link)


@dataclass(frozen=True)
class Proportion(Family):
    """A continuous share with variance dispersion · mean · (1 - mean) / size, taken to be beta."""

    name: str = "Binomial"

    @property
    def support(self) -> Support:
        return PROBABILITY

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return (endog < 0) | (endog > 1), "between 0 and 1"

    def deviance(self, endog: Array, mean: Array, size: PerRow) -> Array:
        return size * _divergence(endog, np.log(mean), np.log1p(-mean))

    def variance(self, mean: Array, size: PerRow) -> PerRow:
        return mean * (1 - mean) / size

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        relative = np.minimum(dispersion / size, MAX_CORRELATION)
        # The arcsine of the root has a nearly constant standard deviation.
        angles = np.arcsin(np.sqrt(mean)) + np.sqrt(relative) * np.linspace(-4, 4, 81)
        edges = np.sin(angles.clip(0, np.pi / 2)) ** 2
        precision = 1 / relative - 1
        masses = np.diff(betainc(mean * precision, (1 - mean) * precision, edges))
        return (edges[:, 1:] + edges[:, :-1]) / 2, masses

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return self.link.predictor(endog.clip(1e-3, 1 - 1e-3))

    def grid_position(self, mean: Array) -> Array:
        return logit(mean).clip(-14, 14)

    def grid_mean(self, position: Array) -> Array:
        return expit(position)

    def _deviance_at(self, endog: Array, eta: Array, size: PerRow) -> Array:
        return size * _divergence(endog, *self.link.log_tails(eta))


@dataclass(frozen=True)
class Binomial(Proportion):
    """The share of successes in `size` trials; with a dispersion above one, beta-binomial."""

    has_scale: ClassVar[bool] = False

    def outcomes(self, mean: Array, size: Array, dispersion: PerRow) -> tuple[Array, Array]:
        trials, rarer = np.maximum(size.round(), 1), np.minimum(mean, 1 - mean)
        correlation = (dispersion - 1) / np.maximum(trials - 1, 1)
        correlation = np.clip(correlation, LEAST_EXCESS / trials, MAX_CORRELATION)
        count, inflation = trials * rarer, 1 + (trials - 1) * correlation
        sd = np.sqrt(count * (1 - rarer) * inflation)
        high = np.minimum(count + 7 * sd + 20 * inflation, trials + 1)
        values, widths = count_grid(count - 7 * sd, high)
        widths, values = widths * (values <= trials), np.minimum(values, trials)
        precision = np.minimum(1 / correlation - 1, 1e10)
        log_probabilities = betaln(
            values + rarer * precision, trials - values + (1 - rarer) * precision
        )
        log_probabilities -= gammaln(values + 1) + gammaln(trials - values + 1)
        masses = widths * np.exp(log_probabilities - log_probabilities.max(axis=1, keepdims=True))
        return np.where(mean > 0.5, trials - values, values) / trials, masses

    def observed_predictor(self, endog: Array, size: PerRow) -> Array:
        return self.link.predictor((size * endog + 0.5) / (size + 1))


@dataclass(frozen=True)
class Binary(Binomial):
    """A label of 0 or 1."""

    is_binary: ClassVar[bool] = True

    def _deviance_at(self, endog: Array, eta: Array, size: PerRow) -> Array:
        return -2 * size * np.where(endog, *self.link.log_tails(eta))


def _divergence(endog: Array, log_mean: Array, log_complement: Array) -> Array:
    successes = endog * (np.log(np.maximum(endog, 1e-300)) - log_mean)
    failures = (1 - endog) * (np.log(np.maximum(1 - endog, 1e-300)) - log_complement)
    return 2 * np.maximum(successes + failures, 0)
