"""statsmodels' ``ZeroInflatedPoisson`` and ``ZeroInflatedNegativeBinomialP``.

A row is zero with probability π = F(γ), and is otherwise a count: P(y) = π·[y = 0] + (1 - π)·f(y).
"""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.counts import Counts
from robustmodels.models.likelihoods.latent import read_latent
from robustmodels.models.likelihoods.outcome import Jet, Part, read_second


class ZeroInflated(Counts):
    """The predictors are the count's, and then γ."""

    takes = ("offset", "exposure")

    def __init__(self, model: Any, data: RegressionData) -> None:
        super().__init__(model.model_main, data, needs_zeros=True)
        self.latent = read_latent(model.inflation)
        self.names, ninflate = list(map(str, model.exog_names)), model.k_inflate
        names = [name.removeprefix("inflate_") for name in self.names[:ninflate]]
        self.second = read_second(data, "exog_infl", model.exog_infl, names)
        inflation = self.latent.distr.ppf(np.mean(data.endog == 0) / 2)
        self.parts = self.count.parts(ninflate, slice(data.exog.shape[1]), self.typical)
        self.parts.append(Part(slice(ninflate), self.second.columns, inflation))
        self.facts = {"Distribution": self.count.name, "Inflation": self.latent.name}

    def loglike(self, y: Array, *eta: Any) -> Array:
        ones, zero = np.ones(len(y)), y == 0
        values = self.count.loglike(y, *eta[:-1]) + self.latent.log_tail(eta[-1], -ones)
        values[zero] = np.logaddexp(values[zero], self.latent.log_tail(eta[-1][zero], ones[zero]))
        return values

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        jet = self.count.derivatives(y, *eta[:-1]).beside(self._log_share(eta[-1], -1))
        # A zero has two sources. Its derivatives are theirs, averaged by their posterior
        # probabilities, and the second also gains the variance of the first.
        zero = np.flatnonzero(y == 0)
        counted, inflated = Jet(*(a[..., zero] for a in jet)), self._log_share(eta[-1][zero], 1)
        jet.value[zero] = total = np.logaddexp(counted.value, inflated.value)
        share, rest = np.exp(counted.value - total), np.exp(inflated.value - total)
        first, second, gap = share * counted.first, share * counted.second, counted.first
        first[-1] += rest * inflated.first[0]
        second[-1, -1] += rest * inflated.second[0, 0]
        gap[-1] -= inflated.first[0]
        jet.first[:, zero] = first
        jet.second[..., zero] = second + share * rest * gap * gap[:, None]
        return jet

    def share(self, *eta: Any) -> Array:
        return np.exp(self.latent.log_tail(eta[-1], -np.ones(len(eta[0]))))

    def _log_share(self, gamma: Array, sign: int) -> Jet:
        """Return log π if `sign` is 1, and log(1 - π) if it is -1."""
        signs = np.full(len(gamma), sign)
        value = self.latent.log_tail(gamma, signs)
        first, second = self.latent.log_tail_slopes(gamma, signs, value)
        return Jet(value, first[None], second[None, None])
