"""The results of a `Likelihood`."""

from functools import cached_property
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import column_bunches
from robustmodels.results.coefficients import CoefficientResults, suspect_columns
from robustmodels.results.plots.diagnostics import quantiles, standardised


class LikelihoodResults(CoefficientResults):
    """A robust fit of your own likelihood, with standard errors, intervals and tests."""

    _title = "Robust Likelihood Results"
    _data = None

    @cached_property
    def resid(self) -> Any:
        """The model's own residuals, at the estimate."""
        return self._by_row(self._residuals.copy())

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        return quantiles(self, ax, standardised(self._residuals, self.problem, self.fit_))

    _panels: Any = (plot_qq,)

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return f"a {self.problem.name} model of {self._response_name}"

    @cached_property
    def _response_name(self) -> str:
        return self.problem.response_name

    @cached_property
    def _residuals(self) -> Array:
        with np.errstate(all="ignore"):
            return self.problem.residuals(self.fit_.params)[0]

    def _describe(self, rows: Array) -> dict[str, Any]:
        suspects = suspect_columns(self.problem, self.fit_)
        return {
            "observed": self.problem.endog[rows],
            "residual": self._residuals[rows],
            "weight": self.fit_.weights[rows],
            "column": suspects[rows].to_numpy(),
        }

    def _model_facts(self) -> dict[str, str]:
        return {"Dep. Variable": self._response_name, "Model": self.problem.name}

    def _notes(self) -> list[str]:
        return super()._notes() + self._checks

    def _row_notes(self) -> list[str]:
        found = column_bunches(self.problem, self.fit_, self.problem.covariate_names)
        return found + self._response_notes() + self._influential_rows()

    def _response_notes(self) -> list[str]:
        spread = notes.variance(self.problem, self.fit_, self.problem.covariate_names)
        return spread + notes.rejected_mass(self._regression, self.fit_, self._residuals)
