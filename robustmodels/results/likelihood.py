"""The results of a `Likelihood`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.covariates import blamed_columns
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import bunching_notes
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.plots import diagnostics
from robustmodels.results.plots.drawing import draw


class LikelihoodResults(CoefficientResults):
    """A robust fit of your own likelihood, with standard errors, intervals and tests."""

    _title = "Robust Likelihood Results"

    @cached_property
    def resid(self) -> Any:
        """The model's own residuals, at the estimate."""
        return self._by_row(self._residuals.copy())

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        values = self._residuals / diagnostics.learned_scales(self.problem, self.fit_)
        return draw(diagnostics.quantiles, self, ax, values)

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return f"a {self.problem.name} model of {self._response_name}"

    @property
    def _response_name(self) -> str:
        return self.problem.response_name

    @property
    def _regression(self) -> Any:
        """The problem that holds the response."""
        return self.problem

    @cached_property
    def _residuals(self) -> Array:
        with np.errstate(all="ignore"):
            return self.problem.residuals(self.fit_.params)[0]

    def _panels(self) -> list[Callable[[Any], Any]]:
        return [self.plot_qq]

    def _describe(self, rows: Array) -> dict[str, Any]:
        return {
            "observed": self.problem.endog[rows],
            "residual": self._residuals[rows],
            "weight": self.fit_.weights[rows],
            "column": self._blamed(rows),
        }

    def _blamed(self, rows: Array) -> Array:
        """Name the column in which each row stands apart, or ""."""
        found, columns = self.fit_.calibration, np.full(len(rows), -1)
        if found:
            columns = blamed_columns(found.suspects, found.wrong, self.problem.covariates[rows])
        return np.array([*self.problem.covariate_names, ""], dtype=object)[columns]

    def _facts(self) -> dict[str, str]:
        return {"Dep. Variable": self._response_name, "Model": self.problem.name} | super()._facts()

    def _notes(self) -> list[str]:
        problem, fit, found = self.problem, self.fit_, super()._notes()
        found += notes.disagreement(problem, fit, self._estimates, self._terms())
        if fit.calibration:
            columns = dict(zip(problem.covariate_names, problem.covariates.T, strict=True))
            found += bunching_notes(columns, fit.kept, ~fit.high_leverage)
            found += self._response_notes() + self._influential_rows()
        return found

    def _response_notes(self) -> list[str]:
        problem, fit = self.problem, self.fit_
        spread = notes.variance(problem, fit, problem.covariate_names)
        return spread + notes.rejected_mass(self._regression, fit, self._residuals)
