"""Results of `Location`."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import diags_array

from robustmodels.arrays import Array, blocks, counted
from robustmodels.backends.design import Design
from robustmodels.inference.estimates import Estimates
from robustmodels.results.cloud import CloudResults, shortened
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.summary import Summary, Table


class LocationResults(CloudResults, CoefficientResults):
    """A robust mean, with standard errors, intervals and tests.

    `distances` are Mahalanobis distances, or Euclidean ones in standardised columns where the
    columns are too many for a covariance. Only `cov_params`, the tests of hypotheses and a
    ``cov_type`` form a p × p matrix.
    """

    _title = "Robust Location Results"

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less one."""
        return self.fit_.shape.mass - 1

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        return self.settings.covariance.kind or ("sandwich" if self._has_errors else "none")

    def cov_params(self) -> Any:
        """Return the covariance matrix of the estimated location."""
        return self._as_table(self._joint_covariance().copy(), self._names, self._names)

    @property
    def _has_errors(self) -> bool:
        return self.fit_.calibrated or self._is_classical

    @property
    def _is_marginal(self) -> bool:
        """Whether only the variances are computed until more is asked for."""
        kind = self.settings.covariance.kind
        return kind is None or (kind == "sandwich" and self._has_errors)

    @classmethod
    def _check_cov_type(cls, name: str, kind: str) -> None:
        if kind == "nonrobust":
            raise ValueError('Location has no cov_type="nonrobust"; its default is the sandwich')

    def _prepare_errors(self) -> None:
        if not self._is_marginal:
            super()._prepare_errors()
            return
        data, location = self.problem.data, self.fit_.params
        variances: Any = np.full(len(location), np.nan)
        if self._has_errors:
            squares = self._squared_pulls()
            variances = sum(squares[at] @ (data[at] - location) ** 2 for at in blocks(*data.shape))
        self._df, marginal = self.df_resid, cast(Array, diags_array(variances))
        self._estimates = Estimates(self._names, location, marginal, self._df)

    @cached_property
    def _pulls(self) -> Array:
        """What one copy of each row adds to the estimate, per unit of its offset."""
        cloud = self.problem.as_judged(self.problem.cloud)
        with np.errstate(all="ignore"):
            return self.fit_.weights / self.fit_.stiffness(cloud, self.problem.counts)

    def _squared_pulls(self) -> Array:
        return counted(self._pulls**2, self.problem.counts) * (1 + 1 / max(self.df_resid, 1))

    def _influence(self) -> tuple[Array, Array]:
        return (self.problem.data - self.fit_.params) * self._pulls[:, None], self._pulls

    def _own_covariance(self) -> Array | None:
        if not self._has_errors:
            return None
        return Design(self.problem.data - self.fit_.params).gram(self._squared_pulls())

    def _joint_covariance(self) -> Array:
        if not self._is_marginal:
            return self._estimates.covariance
        self._require_unchanged()
        own = self._own_covariance()
        return np.full((len(self._names),) * 2, np.nan) if own is None else own

    def _for_tests(self, use_t: bool | None) -> Estimates:
        return replace(super()._for_tests(use_t), covariance=self._joint_covariance())

    def _notes(self) -> list[str]:
        # The inherited note on missing errors would form the whole covariance to decide.
        plain = self._has_errors and self._is_marginal
        return super(CoefficientResults, self)._notes() if plain else super()._notes()

    def _summarise(self, tables: list[Table], title: str | None, most: int) -> Summary:
        return super()._summarise([shortened(tables[0], "tidy()")], title, most)

    def summary(self, *args: Any, **options: Any) -> Summary:
        """Summarise the fit. The options are ``xname``, ``title``, ``alpha``, ``max_outliers``."""
        summary = super().summary(*args, **options)
        del summary.facts["Dep. Variable"]
        return summary
