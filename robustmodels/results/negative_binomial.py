"""The results of `NegativeBinomial`."""

from functools import cached_property

import numpy as np

from robustmodels.arrays import Array
from robustmodels.inference.bootstrap import resample
from robustmodels.models.negative_binomial import NegativeBinomialRegression, WithAlpha
from robustmodels.results.regression import RegressionResults


class NegativeBinomialResults(RegressionResults):
    """A negative binomial regression, whose last parameter is the dispersion alpha."""

    @cached_property
    def _regression(self) -> WithAlpha:
        return self.problem.calibratable()

    @property
    def _names(self) -> list[str]:
        return [*super()._names, "alpha"]

    def _design_of_scores(self) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(self._regression.scores(self.fit_.params))

    def _resampled(self, times: Array) -> NegativeBinomialRegression:
        return NegativeBinomialRegression(resample(self.problem.regression, times))
