"""statsmodels' ``HurdleCountModel``.

One count distribution g decides whether a row is zero, and another, f, how large it is if not:
P(0) = g(0), and P(y) = (1 - g(0))·f(y) / (1 - f(0)).
"""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.counts import Counts, read_count
from robustmodels.models.likelihoods.outcome import Jet


class Hurdle(Counts):
    """The predictors are those of f, and then those of g."""

    predictions = Counts.predictions | {"prob-trunc": "logit"}

    def __init__(self, model: Any, data: RegressionData) -> None:
        super().__init__(model.model2.model_main, data, needs_zeros=True)
        self.hurdle, columns = read_count(model.model1.model_main), slice(data.exog.shape[1])
        zero_names = [f"zm_{name}" for name in data.labels.columns + self.hurdle.extra]
        self.names = zero_names + data.labels.columns + self.count.extra
        self.parts = self.count.parts(len(zero_names), columns, self.typical)
        self.parts += self.hurdle.parts(0, columns, np.log(-np.log(np.mean(data.endog == 0))))
        self.facts = {"Distribution": self.count.name, "Zero model": self.hurdle.name}

    def loglike(self, y: Array, *eta: Any) -> Array:
        main, hurdle = self._split(eta)
        zero = self.hurdle.log_zero(*hurdle)
        truncated = self.count.loglike(y, *main) - _log_rest(self.count.log_zero(*main))
        return np.where(y == 0, zero, _log_rest(zero) + truncated)

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        (main, hurdle), zeros = self._split(eta), np.zeros(len(y))
        zero, nonzero = self.hurdle.derivatives(zeros, *hurdle), self.count.derivatives(y, *main)
        truncated = nonzero.plus(_rest(self.count.derivatives(zeros, *main)), -1)
        nothing = Jet(zeros, zeros, zeros)
        return truncated.where(y > 0, nothing).beside(_rest(zero).where(y > 0, zero))

    def share(self, *eta: Any) -> Array:
        main, hurdle = self._split(eta)
        return np.expm1(self.hurdle.log_zero(*hurdle)) / np.expm1(self.count.log_zero(*main))

    def predict(self, which: str, values: Array, *eta: Any) -> Array:
        if which == "prob-main":  # That of passing the hurdle.
            return -np.expm1(self.hurdle.log_zero(*self._split(eta)[1]))
        return super().predict(which, values, *eta)


def _log_rest(log_zero: Array) -> Array:
    return np.log(-np.expm1(log_zero))


def _rest(zero: Jet) -> Jet:
    """Turn log P into log(1 - P)."""
    odds = 1 / np.expm1(-zero.value)
    first = -odds * zero.first
    second = first * (zero.first - first)[:, None] - odds * zero.second
    return Jet(_log_rest(zero.value), first, second)
