"""The results of a regression."""

from functools import cached_property
from typing import Any

from robustmodels.arrays import Array
from robustmodels.families import Family
from robustmodels.inference.bootstrap import resample
from robustmodels.problems.negative_binomial import NegativeBinomialRegression
from robustmodels.problems.regression import Regression
from robustmodels.results.base import results_for
from robustmodels.results.checking import RegressionChecks
from robustmodels.results.coefficients import CoefficientResults


@results_for.register(Regression)
class RegressionResults(RegressionChecks, CoefficientResults):
    """A robust regression, with statsmodels' names for what statsmodels has too.

    Notes
    -----
    Beyond the hooks of `CoefficientResults`, a subclass may override `_extra_notes`, and
    `_new_rows` if new data does not go through ``data.encoder`` into a `Design`.
    """

    _title = "Robust Regression Results"

    @cached_property
    def fittedvalues(self) -> Any:
        """Each row's fitted mean, on the scale of the response."""
        return self._by_row(self._mean.copy())

    @cached_property
    def resid(self) -> Any:
        """The response less its fitted mean."""
        return self._by_row(self._regression.endog - self._mean)

    @property
    def _regression(self) -> Any:
        """The problem that holds the design and the response."""
        return self.problem

    @property
    def _family(self) -> Family:
        """The family at its estimated dispersion, if the fit has one."""
        return getattr(self.fit_, "family", self._regression.family)

    @property
    def _response_name(self) -> str:
        return self._regression.data.response_name

    @cached_property
    def _mean(self) -> Array:
        return self._family.mean(self._eta)

    def _prepare(self) -> None:
        self._eta = self._regression.predictor(self.fit_.params)
        super()._prepare()

    def _influence(self) -> tuple[Array, Array]:
        fit = self.fit_
        exog = self._regression.design_at(fit.params).exog
        return fit.influence.rows(exog), fit.weights * fit.leverage

    def _describe(self, rows: Array) -> dict[str, Any]:
        observed, fitted = self._regression.endog[rows], self._mean[rows]
        return {"observed": observed, "fitted": fitted, "residual": observed - fitted}

    def _extra_notes(self) -> list[str]:
        """Return a subclass's own notes for the summary."""
        return []

    def _notes(self) -> list[str]:
        return super()._notes() + self._extra_notes() + self._check_notes()


@results_for.register(NegativeBinomialRegression)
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
