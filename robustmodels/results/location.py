"""The results of `Location`."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import diags_array

from robustmodels.arrays import Array, blocks, counted
from robustmodels.backends.design import Design
from robustmodels.core.problem import BaseProblem
from robustmodels.inference.estimates import Estimates
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.multivariate import MultivariateResults, shortened
from robustmodels.results.text.summary import Table


class LocationResults(MultivariateResults, CoefficientResults):
    """A robust mean, with standard errors, intervals and tests.

    `distances` are Mahalanobis distances, or Euclidean ones in standardised columns where the
    columns are too many for a covariance. Only `cov_params`, the tests of hypotheses and a
    ``cov_type`` form a p × p matrix.
    """

    _title = "Robust Location Results"
    _subject = "the mean"

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less one."""
        return self.fit_.shape.mass - 1

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        default = "sandwich" if self._has_own_covariance else "none"
        return self.settings.covariance.kind or default

    def cov_params(self) -> Any:
        """Return the covariance matrix of the estimated location."""
        return self._as_table(self._joint_covariance().copy(), self._names, self._names)

    @property
    def _has_own_covariance(self) -> bool:
        return self.fit_.calibrated or self.settings.is_classical

    @property
    def _is_marginal(self) -> bool:
        """Whether only the variances are computed until more is asked for."""
        return self.settings.covariance.kind in (None, "sandwich")

    @classmethod
    def _check_cov_type(cls, problem: BaseProblem, kind: str) -> None:
        if kind == "nonrobust":
            raise ValueError('Location has no cov_type="nonrobust"; its default is the sandwich')

    def _make_estimates(self) -> Estimates:
        if not self._is_marginal:
            return super()._make_estimates()
        data, location = self.problem.data, self.fit_.params
        variances: Any = np.full(len(location), np.nan)
        if self._has_own_covariance:
            squares = self._squared_pulls()
            variances = sum(squares[at] @ (data[at] - location) ** 2 for at in blocks(*data.shape))
        return Estimates(self._names, location, cast(Array, diags_array(variances)), self._df())

    @cached_property
    def _pulls(self) -> Array:
        """What one copy of each row adds to the estimate, per unit of its offset."""
        fit, counts = self.fit_, self.problem.counts
        if not fit.calibration:
            return fit.weights / counted(fit.weights, counts).sum()
        with np.errstate(all="ignore"):
            matrix = self.problem.as_judged(self.problem.matrix)
            return fit.weights / fit.calibration.bread(matrix, fit.weights, counts)

    def _squared_pulls(self) -> Array:
        return counted(self._pulls**2, self.problem.counts) * (1 + 1 / max(self.df_resid, 1))

    def _influence(self) -> tuple[Array, Array]:
        return (self.problem.data - self.fit_.params) * self._pulls[:, None], self._pulls

    def _joint_covariance(self) -> Array:
        if not self._is_marginal:
            return self._estimates.covariance
        if not self._has_own_covariance:
            return np.full((len(self._names),) * 2, np.nan)
        self._require_unchanged()
        return Design(self.problem.data - self.fit_.params).gram(self._squared_pulls())

    def _for_tests(self, use_t: bool | None) -> Estimates:
        return replace(super()._for_tests(use_t), covariance=self._joint_covariance())

    def _abridged(self, coefficients: Table) -> Table:
        return shortened(coefficients, "tidy()")
