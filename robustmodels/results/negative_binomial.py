"""The results of `NegativeBinomial`."""

from robustmodels.arrays import Array
from robustmodels.families import Family
from robustmodels.inference.bootstrap import resample
from robustmodels.models.negative_binomial import NegativeBinomialRegression
from robustmodels.models.regression import Regression
from robustmodels.results.regression import RegressionResults


class NegativeBinomialResults(RegressionResults):
    """A negative binomial regression, whose last parameter is the dispersion alpha."""

    @property
    def _regression(self) -> Regression:
        return self.problem.regression

    @property
    def _family(self) -> Family:
        return self._regression.family.with_dispersion(self.fit_.params[-1:])

    @property
    def _names(self) -> list[str]:
        return [*super()._names, "alpha"]

    def _resampled(self, times: Array) -> NegativeBinomialRegression:
        return NegativeBinomialRegression(resample(self._regression, times))
