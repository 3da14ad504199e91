"""The results of `Penalized`."""

from functools import cached_property

import numpy as np

from robustmodels.results.base import MOST_PRINTED
from robustmodels.results.regression import RegressionResults
from robustmodels.results.text.summary import Table

NO_ERRORS = "a penalty biases the coefficients, so intervals around them would not cover"


class PenalizedResults(RegressionResults):
    """A penalised regression. It has no standard errors, so `bse` and `pvalues` are NaN."""

    _title = "Robust Penalized Regression Results"
    _why_no_errors = NO_ERRORS

    @property
    def df_model(self) -> float:  # type: ignore[override]
        """The effective number of penalised coefficients; NaN if the fit is not calibrated."""
        if not self.fit_.calibrated:
            return np.nan
        used = self._row_weights @ self.fit_.leverage
        return float(used - np.sum(~self.problem.design.penalized))

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less the effective number of coefficients."""
        return float(
            self._row_weights.sum() - self.df_model - np.sum(~self.problem.design.penalized)
        )

    @cached_property
    def rsquared(self) -> float:
        """The share of the deviance explained; NaN for a wide design, which explains anything."""
        return np.nan if self.problem.is_wide else super().rsquared

    @property
    def _subject(self) -> str:  # type: ignore[override]
        penalty = f"alpha = {self.problem.alpha:g}, l1_ratio = {self.problem.l1_ratio:g}"
        return f"{super()._subject}, under an elastic-net penalty ({penalty}),"

    def _facts(self) -> dict[str, str]:
        penalty = {"alpha": f"{self.problem.alpha:g}", "l1_ratio": f"{self.problem.l1_ratio:g}"}
        nonzero = f"{np.count_nonzero(self.fit_.params)} of {len(self._names)}"
        return super()._facts() | penalty | {"Nonzero coefficients": nonzero}

    def _adapted(self, coefficients: Table) -> Table:
        frame, sizes = coefficients.frame, np.abs(self.fit_.params)
        if len(frame) <= MOST_PRINTED:
            return coefficients
        shown = np.sort(np.argsort(-sizes)[: min(MOST_PRINTED, np.count_nonzero(sizes))])
        footer = f"The {len(shown)} largest coefficients; all {len(frame)} are in `params`."
        return Table(frame.iloc[shown], footer=footer)
