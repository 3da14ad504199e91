"""statsmodels' ``NegativeBinomialP``: a count of mean μ = exp(η) and variance μ + α·μᵖ."""

from typing import Any

from robustmodels.arrays import Array
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.counts import Counts
from robustmodels.models.likelihoods.outcome import Jet


class NegativeBinomialP(Counts):
    """The predictors are η and log α."""

    predictions = {"mean": "log", "linear": "identity", "var": "log", "prob": "logit"}
    takes = ("offset", "exposure")

    def __init__(self, model: Any, data: RegressionData) -> None:
        super().__init__(model, data, needs_zeros=False)
        self.names = [*data.labels.columns, *self.count.extra]
        self.parts = self.count.parts(0, slice(data.exog.shape[1]), self.typical)
        self.facts = {"Distribution": self.count.name}

    def loglike(self, y: Array, *eta: Any) -> Array:
        return self.count.loglike(y, *eta)

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        return self.count.derivatives(y, *eta)
