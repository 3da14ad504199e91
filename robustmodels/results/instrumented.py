"""The results of two-stage least squares."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import counted
from robustmodels.data.columns import abridged
from robustmodels.exceptions import EstimabilityWarning
from robustmodels.fitting.settings import Settings
from robustmodels.inference.influence import RowInfluence
from robustmodels.models.absorbed import Absorbed
from robustmodels.results.absorbed import AbsorbedResults
from robustmodels.results.base import Unavailable
from robustmodels.results.regression import RegressionResults
from robustmodels.results.text.summary import Table

# Staiger and Stock's rule of thumb for a first stage's F.
WEAK = 10


class InstrumentedResults(RegressionResults):
    """Two-stage least squares. Residuals and predictions use the regressors as observed.

    Attributes
    ----------
    first_stage : dict
        The results of each instrumented column's regression on the instruments, under this fit's
        weights and ``cov_type``.
    first_stage_f : DataFrame
        For each, the Wald test that the excluded instruments add nothing: ``F``, ``df_num``,
        ``df_denom`` and ``p_value``. With several there is also a ``conditional F``, of what the
        instruments say of each that they do not say of the others.
    """

    _title = "Robust Instrumental Variables Results"
    _weighs_new_rows = False
    _first_stage_results: type[RegressionResults] = RegressionResults

    # A row is judged by every stage.
    weights_for: Any = Unavailable(
        "weights_for does not apply to instruments; refit with the new rows"
    )

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        stages = problem.stages[:-1]
        fits = fit.calibration.first if fit.calibration else map(settings.estimate, stages)
        # A bootstrap would refit a stage under weights of its own.
        request = settings.covariance
        if request.kind == "bootstrap":
            request = replace(request, kind="cluster" if request.groups else None)
        self.first_stage = {
            stage.data.response_name: self._first_stage_results(
                stage, first, replace(settings, covariance=request, columns={})
            )
            for stage, first in zip(stages, fits, strict=True)
        }
        tests = [self._test_instruments(results) for results in self.first_stage.values()]
        columns = ["F", "df_num", "df_denom", "p_value"]
        self.first_stage_f = pd.DataFrame(tests, list(self.first_stage), columns)
        if len(stages) > 1:
            self.first_stage_f["conditional F"] = self._conditional_f()
        self.fit_ = replace(fit, warnings=(*fit.warnings, *self._weak_instruments()))
        if fit.calibration:
            blamed = pd.Series(fit.calibration.blamed, dtype=object)
            self._suspects = blamed.reindex(self._suspects.index).fillna("")

    @cached_property
    def _regression(self) -> Any:
        return self.problem.structural

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return f"{super()._subject}, by two-stage least squares,"

    def _test_instruments(self, first: RegressionResults) -> list[float]:
        if first.fit_.is_exact:
            return [np.inf, len(self.problem.excluded), first.df_resid, 0.0]
        tested = [j for j in self.problem.excluded if np.asarray(first.bse)[j] > 0]
        try:
            test = first.f_test(np.eye(len(first.params))[tested])
        except ValueError:  # The instruments outnumber the clusters, or their rows were rejected.
            return [np.nan, len(tested), np.nan, np.nan]
        return [float(test.fvalue), int(test.df_num), float(test.df_denom), float(test.pvalue)]

    def _conditional_f(self) -> list[float]:
        """Compute Sanderson and Windmeijer's statistic, which takes the noise to be even."""
        firsts, problem = list(self.first_stage.values()), self.problem
        slopes = np.column_stack([first.fit_.params for first in firsts])
        errors = np.column_stack([first.resid for first in firsts])
        basis = firsts[0].fit_.influence.basis  # A root of the inverse information.
        used = [j for j in problem.excluded if basis[j].any()]
        information = np.linalg.pinv(basis[used] @ basis[used].T)
        explained = slopes[used].T @ information @ slopes[used]
        mass = counted(firsts[0].fit_.weights * problem.structural.size, problem.counts)
        noise = (errors.T * mass) @ errors / firsts[0].df_resid
        # Each row of the inverse is one column less its best prediction from the others.
        df = max(len(used) - len(firsts) + 1, 1)
        return [
            row @ explained @ row / (row @ noise @ row) / df for row in np.linalg.pinv(explained)
        ]

    def _weak_instruments(self) -> list[Warning]:
        names = self.problem.stages[0].labels.columns
        instruments = abridged(names[j] for j in self.problem.excluded)
        return [
            EstimabilityWarning(
                f"Weak instruments for {name!r}: the first-stage F of {instruments} is "
                f"{'not defined' if np.isnan(value) else f'{value:.3g}, under {WEAK}'}. The "
                "estimate may lean toward least squares, and its interval cover too seldom."
            )
            for name, value in self.first_stage_f.filter(like="F").min(axis=1, skipna=False).items()
            if not value >= WEAK
        ]

    def _influence(self, jackknife: bool) -> RowInfluence:
        return super()._influence(jackknife)._replace(effects=0)

    def _tables(self) -> list[Table]:
        title = "First stage: test of the excluded instruments"
        formats = {"F": ".2f", "conditional F": ".2f", "df_denom": ".0f", "p_value": ".3f"}
        return [Table(self.first_stage_f, title, formats)]

    def _model_facts(self) -> dict[str, str]:
        return super()._model_facts() | {"Model": "2SLS"}


class AbsorbedInstrumentedResults(AbsorbedResults, InstrumentedResults):
    """Two-stage least squares with absorbed effects."""

    _title = "Robust Instrumental Variables Results, with Absorbed Effects"
    _first_stage_results = AbsorbedResults

    @property
    def _absorbed(self) -> Absorbed:
        return self.problem.structural
