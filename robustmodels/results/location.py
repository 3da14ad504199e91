"""The results of `Location`."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import diags_array

from robustmodels.arrays import Array, blocks, counted
from robustmodels.inference.estimates import Estimates, added
from robustmodels.inference.influence import RowInfluence
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.multivariate import MultivariateResults, shortened
from robustmodels.results.text.summary import Table


class LocationResults(MultivariateResults, CoefficientResults):
    """A robust mean, with standard errors, intervals and tests.

    `distances` are Mahalanobis distances, or Euclidean ones in standardised columns where the
    columns are too many for a covariance. Only `cov_params` and a ``cov_type`` form
    a p × p matrix.
    """

    _title = "Robust Location Results"
    _subject = "the mean"
    _data = None

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less one."""
        return self.fit_.shape.mass - 1

    @property
    def _own_cov_type(self) -> str | None:
        return "sandwich" if self.fit_.calibrated or self.settings.is_classical else None

    @property
    def _is_marginal(self) -> bool:
        """Whether only the variances are computed until more is asked for."""
        return self.cov_type == "sandwich" and self.settings.covariance.strata is None

    def _make_estimates(self) -> Estimates:
        if not self._is_marginal:
            return super()._make_estimates()
        data, location = self.problem.data, self.fit_.params
        squares = self._squared_pulls()
        variances = sum(squares[at] @ (data[at] - location) ** 2 for at in blocks(*data.shape))
        return Estimates.of(self._names, location, diags_array(np.sqrt(variances)), self._df)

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

    def _influence(self, jackknife: bool) -> RowInfluence:
        moves = (self.problem.data - self.fit_.params) * self._pulls[:, None]
        return RowInfluence(moves, np.eye(moves.shape[1]), self._pulls, used=1)

    def _joint(self) -> Estimates:
        if not self._is_marginal:
            return self._estimates
        self._require_unchanged()
        root = (self.problem.data - self.fit_.params).T * np.sqrt(self._squared_pulls())
        return replace(self._estimates, root=added(root))

    def _adapted(self, coefficients: Table) -> Table:
        return shortened(coefficients, "tidy()")
